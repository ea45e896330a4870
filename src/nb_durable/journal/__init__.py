"""Bytes on disk. Knows no Python objects."""
