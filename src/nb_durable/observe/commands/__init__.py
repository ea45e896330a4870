"""Commands that a cell starts: seeing them, working out what they do, and the sandbox."""
