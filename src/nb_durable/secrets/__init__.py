"""What a secret is, what this process was seen to do with each, and when a changed one is the same input."""
