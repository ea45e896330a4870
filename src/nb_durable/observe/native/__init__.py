"""Files that native code and child processes use, which no hook on Python sees. Start at `access.py`."""
