"""What a running cell touches outside the process."""
