"""Durable execution for Jupyter notebooks."""
