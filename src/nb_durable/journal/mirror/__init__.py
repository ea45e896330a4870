"""Runs outside the state dir: on a mirror, or in an exported file. Both hold the same encrypted objects."""
