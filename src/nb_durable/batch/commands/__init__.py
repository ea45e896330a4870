"""What the commands of `nb-durable` do, and what they print."""
