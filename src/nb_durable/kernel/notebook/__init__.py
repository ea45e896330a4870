"""The kernel's notebook: which it is, and the text of its cells."""
