"""What the other folders are built from: shapes, atoms, large leaves, masked secrets and stored names."""
