"""CatBoost. A pool will not say what is in it, but only its own setters change it."""

from __future__ import annotations

from collections.abc import Set

from catboost import Pool

from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.values.shape import Handle, Origin

_SETTERS = {"quantize", *(name for name in dir(Pool) if name.lstrip("_").startswith("set_"))}


def _sets(mentioned: Set[str]) -> bool:
    return not _SETTERS.isdisjoint(mentioned)


ADAPTER = Adapter(
    values={"Pool": lambda pool: Handle("a Pool", probe=pool.is_quantized(), origin=Origin.DATA, moved_by=_sets)}
)
