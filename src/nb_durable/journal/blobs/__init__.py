"""A run's blobs/ folder: the encrypted side log, and the packs that hold large values."""
