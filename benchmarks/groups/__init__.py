"""One module a group. Each has `run(options)`, which yields Markdown tables."""
