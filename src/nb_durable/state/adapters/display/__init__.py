"""Adapters for plots, images and progress bars."""
