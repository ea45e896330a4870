"""What recording and resuming cost in real kernels. Run `python -m benchmarks --help`."""
