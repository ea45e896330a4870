"""The life of one cell. `lifecycle.py` has the table, and `shell.py` all that it needs from IPython."""
