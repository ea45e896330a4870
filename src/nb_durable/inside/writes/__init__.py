"""Declared writes."""

from nb_durable.inside.writes.declare import marker, write, write_key, write_started

__all__ = ["marker", "write", "write_key", "write_started"]
