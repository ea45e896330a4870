"""What a cell calls while it executes: recorded calls, checkpointed loops, declared writes and spend."""
