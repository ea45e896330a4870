"""A run as its journal tells it: typed records, the history that they fold into, and the attempt that appends them."""
