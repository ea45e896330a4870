"""The head of a record's manifest: which names, objects and settings its rows are for."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from nb_durable.inputs import InputKey
from nb_durable.state.graph.node import Ref
from nb_durable.state.graph.paths import NodePlace


@dataclass
class ManifestHead:
    """The head of a manifest. Values are encoded as in a row. The names of the fields are stored."""

    bound: dict[str, Any] = field(default_factory=dict)
    deleted: list[str] = field(default_factory=list)
    missing: dict[str, str] = field(default_factory=dict)
    """Why each of these names has no value in the record."""
    refilled: list[tuple[Ref, int]] = field(default_factory=list)
    """An older object's place, and the row that fills it."""
    rebuilt: list[tuple[Ref, int]] = field(default_factory=list)
    """An older object's place, and the row of the new object that it takes over from."""
    settings: dict[InputKey, Any] = field(default_factory=dict)
    outside: dict[InputKey, Any] = field(default_factory=dict)
    """Values that libraries keep, and the globals of local modules."""
    setup: dict[str, Any] = field(default_factory=dict)
    """What it set in libraries, by the parts of `LedgerStart.changes`."""
    extra: dict[str, Any] = field(default_factory=dict)
    imports: list[str] = field(default_factory=list)
    imported: list[tuple[list[str], dict[InputKey, tuple[str, int]]]] = field(default_factory=list)
    """For each import of local modules: their names, and the token and count of objects of each root it added."""
    layouts: dict[str, str] = field(default_factory=dict)
    """The layout of each older segment that it refers to. In another layout a place may be another object."""
    definitions: dict[NodePlace, str] = field(default_factory=dict)
    """Older functions and classes that it refers to, which can be found by name once their places have shifted."""
    sharing: list[Any] | None = None
    """How the variables read shared memory, if the step changed anything in place."""
    tokens: dict[str, str] = field(default_factory=dict)
    """The fingerprints of values that do not come back quite alike, or at all, and are to count as the same."""
    stamp: str = ""
    touched: list[str] = field(default_factory=list)

    def rebound(self) -> set[str]:
        return {*self.bound, *self.deleted, *self.missing}
