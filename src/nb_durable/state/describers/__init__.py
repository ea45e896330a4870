"""How each type of Python object is taken apart, and made again."""
