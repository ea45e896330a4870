"""The one clock that times a step's work and the cost of its checkpoints. A test may replace `now`."""

from time import perf_counter

now = perf_counter
