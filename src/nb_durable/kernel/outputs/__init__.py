"""A cell's outputs: overhearing them, and showing recorded ones."""
