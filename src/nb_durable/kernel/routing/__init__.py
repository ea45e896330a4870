"""The way of a cell from IPython to the engine and back."""
