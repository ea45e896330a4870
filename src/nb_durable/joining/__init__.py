"""Which run a kernel or a batch command joins: whose notebook this is, and which of its runs is next."""
