"""SciPy. A sparse matrix notes what it has found out about itself when it is merely looked at."""

from __future__ import annotations

from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.describers import objects

_FINDINGS = frozenset({"_has_canonical_format", "_has_sorted_indices"})

ADAPTER = Adapter(values={"_cs_matrix": lambda matrix: objects.as_attributes(matrix, _FINDINGS)})
