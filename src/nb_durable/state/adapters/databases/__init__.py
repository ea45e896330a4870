"""Adapters for database clients."""
