"""What code can read inside the process: variables, local modules, and values that libraries keep."""
