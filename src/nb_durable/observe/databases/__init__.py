"""Databases: hooks on their drivers, and which statements may change one."""
