"""What the engine keeps in one kernel between cells, and its means of watching a cell execute."""
