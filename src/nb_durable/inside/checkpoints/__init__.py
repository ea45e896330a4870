"""Checkpoints between a step's statements and iterations. Start at `progress.py`.

A checkpoint is the step's change from its start to a point (`analysis/points.py`). To go on from it, an execution
restores it and skips to that point. What cannot be saved must first be made again, by executing the code as far as the
checkpoint's own `start`; earlier checkpoints, its `route`, skip the slow parts of that.
"""
