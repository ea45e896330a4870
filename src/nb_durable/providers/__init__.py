"""Ready writes, with lookups, for GitHub and Linear."""
