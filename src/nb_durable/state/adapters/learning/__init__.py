"""Adapters for machine learning libraries."""
