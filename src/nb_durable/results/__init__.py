"""Reads a run's results in any Python, with no kernel and no lock. Start at `opening.py`, then `views.py`."""
