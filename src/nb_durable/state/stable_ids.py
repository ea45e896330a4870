"""The ids by which records and fingerprints name nb_durable's own functions and classes.

An id never changes, so it is not where the thing lives now: when a file moves, only the right-hand side does.
"""

from __future__ import annotations

_HOMES = {
    "nb_durable.engine.api": "nb_durable.inside.api",
    "nb_durable.engine.calls.mapping": "nb_durable.inside.calls.mapping",
    "nb_durable.engine.calls.policy": "nb_durable.inside.calls.policy",
    "nb_durable.engine.calls.step": "nb_durable.inside.calls.decorator",
    "nb_durable.engine.loops.loop": "nb_durable.inside.checkpoints.loop",
    "nb_durable.engine.spend": "nb_durable.inside.spend",
    "nb_durable.engine.writes.declare": "nb_durable.inside.writes.declare",
    "nb_durable.engine.writes.parcels": "nb_durable.inside.writes.deferred_payload",
    "nb_durable.engine.writes.sending": "nb_durable.inside.writes.sending",
}
_IDS = {home: stable for stable, home in _HOMES.items()}


def stable_id(module: str) -> str:
    return _IDS.get(module, module)


def home_of(stable: str) -> str:
    return _HOMES.get(stable, stable)
