"""What a step changed, and its record: new objects, the new contents of older ones, names and settings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import FunctionType
from typing import Any

from nb_durable.state import atoms, table
from nb_durable.state.drift import Drift
from nb_durable.state.kinds import handles
from nb_durable.state.load import no_collection
from nb_durable.state.shape import Handle, Shape, existing
from nb_durable.state.table import NEW, Sink
from nb_durable.state.walk import BEHIND, Node, Ref, Walk

Place = tuple[str, int]


@dataclass(frozen=True)
class Saved:
    manifest: bytes
    live: dict[str, str]
    """What each name holds that could not be saved. The key "" says why the step cannot be replayed at all."""


@dataclass
class Record:
    """The head of a manifest. Values are as they stand in a row."""

    bound: dict[str, Any] = field(default_factory=dict)
    deleted: list[str] = field(default_factory=list)
    missing: dict[str, str] = field(default_factory=dict)
    """Why each of these names has no value in the record."""
    refilled: list[tuple[Ref, int]] = field(default_factory=list)
    """An older object's place, and the row that fills it."""
    rebuilt: list[tuple[Ref, int]] = field(default_factory=list)
    """An older object's place, and the row of the new object that it takes over from."""
    settings: dict[str, Any] = field(default_factory=dict)
    extra: dict[str, Any] = field(default_factory=dict)
    imports: list[str] = field(default_factory=list)
    imported: dict[str, tuple[str, int]] = field(default_factory=dict)
    """The local modules that the step imported, each with its token and its count of objects just then."""
    layouts: dict[str, str] = field(default_factory=dict)
    """What the older segments must be, for their places to mean what they meant."""
    definitions: dict[Place, str] = field(default_factory=dict)
    """Older functions and classes that it refers to, which can be found by name once their places have shifted."""
    stamp: str = ""
    touched: list[str] = field(default_factory=list)


def leading_to(targets: Iterable[Node], walk: Walk) -> dict[Place, Node]:
    """Each place from which one of the targets can be reached, with that target."""
    found = {(node.ref[0], node.ref[1]): node for node in targets}
    if not found:
        return found
    parents: dict[Place, list[Place]] = defaultdict(list)
    for node in walk.nodes():
        for ref in node.refs():
            parents[ref[0], ref[1]].append((node.ref[0], node.ref[1]))
    pending = list(found)
    while pending:
        place = pending.pop()
        for parent in parents.get(place, ()):
            if parent not in found:
                found[parent] = found[place]
                pending.append(parent)
    return found


def place_of(encoded: Any) -> Place | None:
    return (encoded[0], encoded[1]) if type(encoded) is list and len(encoded) > 1 else None


def holders(targets: Iterable[Node], walk: Walk) -> dict[str, Node]:
    """The roots that lead to one of the targets, with that target."""
    found = leading_to(targets, walk)
    return {root: found[place] for root, encoded in walk.roots.items() if (place := place_of(encoded)) in found}


def what(node: Node) -> str:
    return node.shape.what if isinstance(node.shape, Handle) else f"{handles.a(node.obj)} that changed in place"


class Delta:
    """A saving walk of all that is new, which stops at the objects of the older walk."""

    def __init__(self, older: Walk) -> None:
        self.older, self.record = older, Record()
        self.walk = Walk(older.namespace, older=older, saving=True)
        self.walk.segments[NEW] = []

    def encode(self, values: Mapping[str, object]) -> dict[str, Any]:
        return dict(zip(values, self.walk.encode_in(NEW, tuple(values.values())), strict=True)) if values else {}

    def refill(self, node: Node, shape: Shape) -> None:
        filling = Shape(existing, (), shape.fill, shape.state, holds=shape.holds)
        self.record.refilled.append((node.ref, self.walk.add_shape(NEW, node.obj, filling).ref[1]))

    def take(self, drift: Drift, leave: Collection[int] = ()) -> None:
        for node, shape in drift.refilled:
            if id(node) not in leave:
                self.refill(node, shape)
        for node, shape in drift.rebuilt:
            if id(node) not in leave:
                self.record.rebuilt.append((node.ref, self.walk.add_shape(NEW, node.obj, shape).ref[1]))

    def write(self, sink: Sink | None) -> bytes:
        record, nodes = self.record, self.walk.segments[NEW]
        for node in self.walk.handles:
            node.row = (None, node.shape.what, (), ())
        changed = record.refilled + record.rebuilt
        pending = [*record.bound.values(), *record.settings.values(), *record.extra.values()]
        pending = [each for each in pending if place_of(each)] + [[NEW, ordinal] for _, ordinal in changed]
        needed: list[Node | None] = [None] * len(nodes)
        older = {(ref[0], ref[1]) for ref, _ in changed}
        while pending:
            ref = pending.pop()
            if ref[0] != NEW:
                older.add((ref[0], ref[1]))
            elif needed[ref[1]] is None:
                needed[ref[1]] = node = nodes[ref[1]]
                pending += node.refs()
        self._pin(older, bool(changed))
        return table.write(vars(record), needed, sink)

    def _pin(self, places: set[Place], changes_in_place: bool) -> None:
        walk = self.older
        segments = {segment.removeprefix(BEHIND) for segment, _ in places}
        if changes_in_place:  # what shares memory with a changed object changes with it
            segments |= {segment.removeprefix(BEHIND) for segment in walk.sharing_behind()}
        self.record.layouts = {segment: walk.layout(segment) for segment in sorted(segments)}
        for place in sorted(places):
            obj = walk.node(list(place)).obj
            if isinstance(obj, type | FunctionType) and "<" not in obj.__qualname__:
                self.record.definitions[place] = f"{obj.__module__}:{obj.__qualname__}"


class Changes:
    def __init__(self, delta: Delta, inputs: dict[str, str], names: list[str], live: dict[str, str]) -> None:
        self.inputs, self.names = inputs, names
        self._delta, self._live = delta, live

    @cached_property
    def digest(self) -> str:
        """Equal when two executions left equal values."""
        record = self._delta.record
        parts = record.bound, record.deleted, record.refilled, record.rebuilt, record.settings
        return atoms.digest((parts, self._delta.walk.token(NEW)))

    def save(self, sink: Sink) -> Saved:
        with no_collection():
            return Saved(self._delta.write(sink), self._live)
