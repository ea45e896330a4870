"""Hooks on files, the environment, the network and worker processes. Each reports to the `EventHub`."""
