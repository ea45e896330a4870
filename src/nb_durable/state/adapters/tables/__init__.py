"""Adapters for data frames, and the engines that compute them."""
