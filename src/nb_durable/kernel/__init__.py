"""All that touches IPython."""
