"""Whether something recorded still holds, and which version of a file a step should see."""
