"""Declared writes."""

from nb_durable.inside.writes.declare import deliver, marker, write, write_key, write_started

__all__ = ["deliver", "marker", "write", "write_key", "write_started"]
