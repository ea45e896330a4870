"""Python objects: what a cell reads, fingerprints, capture and restore."""
