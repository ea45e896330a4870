"""Special handling for particular libraries. `interface.py` says what an adapter can do."""
