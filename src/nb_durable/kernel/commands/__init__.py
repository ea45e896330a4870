"""`%durable`, and the live plan with its buttons."""
