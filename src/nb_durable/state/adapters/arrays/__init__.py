"""Adapters for libraries of numerical arrays."""
