"""Dask. A lazy collection is its graph, which is never computed for a fingerprint."""

from __future__ import annotations

from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.shape import Shape, call

# An expression is its operands. The rest is cached, and is shared with any equal expression that is alive.
ADAPTER = Adapter(values={"Expr": lambda expr: Shape(call, (type(expr), *expr.operands))})
