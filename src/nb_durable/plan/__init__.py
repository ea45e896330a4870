"""The plan: what a resume will do with each step, and its views."""
