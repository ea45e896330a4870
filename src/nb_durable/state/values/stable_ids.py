"""The ids by which records and fingerprints name nb_durable's own functions and classes.

An id is the `module` and `name` that the thing had when it was first stored, and it never changes. When you move a file
or rename something that is stored, change or add a right-hand side here. `tests/state/stable_ids.txt` lists the ids.
"""

from __future__ import annotations

# Modules that have moved whole.
_MODULES = {
    "nb_durable.engine.api": "nb_durable.inside.api",
    "nb_durable.engine.calls.mapping": "nb_durable.inside.calls.mapping",
    "nb_durable.engine.calls.policy": "nb_durable.inside.calls.policy",
    "nb_durable.engine.calls.step": "nb_durable.inside.calls.decorator",
    "nb_durable.engine.loops.loop": "nb_durable.inside.checkpoints.loop",
    "nb_durable.engine.spend": "nb_durable.inside.spend",
    "nb_durable.engine.writes.declare": "nb_durable.inside.writes.declare",
    "nb_durable.engine.writes.parcels": "nb_durable.inside.writes.deferred_payload",
    "nb_durable.engine.writes.sending": "nb_durable.inside.writes.sending",
    "nb_durable.state.adapters.PIL": "nb_durable.state.adapters.display.PIL",
    "nb_durable.state.adapters._arrays": "nb_durable.state.adapters.arrays._arrays",
    "nb_durable.state.adapters._columns": "nb_durable.state.adapters.tables._columns",
    "nb_durable.state.adapters._figures": "nb_durable.state.adapters.display._figures",
    "nb_durable.state.adapters._frames": "nb_durable.state.adapters.tables._frames",
    "nb_durable.state.adapters._tensors": "nb_durable.state.adapters.learning._tensors",
    "nb_durable.state.adapters.logging": "nb_durable.state.adapters.stdlib.logging",
    "nb_durable.state.adapters.pyarrow": "nb_durable.state.adapters.tables.pyarrow",
    "nb_durable.state.adapters.pydantic": "nb_durable.state.adapters.web.pydantic",
    "nb_durable.state.adapters.sqlite3": "nb_durable.state.adapters.stdlib.sqlite3",
    "nb_durable.state.adapters.tqdm": "nb_durable.state.adapters.display.tqdm",
    "nb_durable.state.kinds.caches": "nb_durable.state.describers.caches",
    "nb_durable.state.kinds.containers": "nb_durable.state.describers.containers",
    "nb_durable.state.kinds.definitions": "nb_durable.state.describers.definitions",
    "nb_durable.state.kinds.handles": "nb_durable.state.describers.handles",
    "nb_durable.state.kinds.objects": "nb_durable.state.describers.objects",
    "nb_durable.state.kinds.standard": "nb_durable.state.describers.standard",
    "nb_durable.state.library": "nb_durable.state.values.library",
    "nb_durable.state.placeholder": "nb_durable.state.values.placeholder",
    "nb_durable.state.records": "nb_durable.state.values.forms",
    "nb_durable.state.setting": "nb_durable.state.adapters.setting",
    "nb_durable.state.shape": "nb_durable.state.values.shape",
}
# Single things that have been renamed, or have left their module.
_NAMES = {
    ("nb_durable.state.records", "Records"): ("nb_durable.state.values.forms", "InstanceForm"),
    ("nb_durable.state.records", "Tuples"): ("nb_durable.state.values.forms", "TupleForm"),
}
_MODULE_IDS = {now: stable for stable, now in _MODULES.items()}
_NAME_IDS = {now: stable for stable, now in _NAMES.items()}


def stable_id(module: str, name: str = "") -> tuple[str, str]:
    """The id of what has this name today. Anything that is not ours is its own id."""
    return _NAME_IDS.get((module, name)) or (_MODULE_IDS.get(module, module), name)


def present_name(module: str, name: str = "") -> tuple[str, str]:
    """Where the thing with this id is today."""
    return _NAMES.get((module, name)) or (_MODULES.get(module, module), name)
