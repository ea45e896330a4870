"""Runs and steps: replay or run, the plan, calls, loops, writes and spend."""
