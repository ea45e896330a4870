"""The walk of an object graph, which gives each object a place and each variable a fingerprint."""
