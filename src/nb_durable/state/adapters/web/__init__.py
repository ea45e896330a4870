"""Adapters for HTTP clients, and the libraries that parse what they fetch."""
