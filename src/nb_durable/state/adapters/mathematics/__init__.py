"""Adapters for symbolic mathematics and geometry."""
