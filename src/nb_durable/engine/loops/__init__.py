"""Checkpointed loops: `durable.loop`."""
