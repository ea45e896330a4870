"""Recorded calls: `durable.step` and `durable.map`."""
