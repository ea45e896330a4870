"""How a walk is written to a manifest and blobs, and how its objects are built from those."""
