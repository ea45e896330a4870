"""What a step changed, and its record: new objects, the new contents of older ones, names and settings."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from types import FunctionType, SimpleNamespace
from typing import Any, TypeVar

from nb_durable.inputs import Inputs
from nb_durable.state.changes.manifest import ManifestHead
from nb_durable.state.changes.mutations import Mutations
from nb_durable.state.describers import dispatch
from nb_durable.state.graph.memo import Memo
from nb_durable.state.graph.paths import NodePlace, place_of, reached_from
from nb_durable.state.graph.walk import BEHIND, Node, Walk
from nb_durable.state.inputs.local_modules import ModuleUse
from nb_durable.state.inputs.reach import by_variable
from nb_durable.state.storage import table
from nb_durable.state.storage.load import no_collection
from nb_durable.state.storage.table import LEAVES, NEW, BlobSink
from nb_durable.state.values import atoms, library
from nb_durable.state.values.shape import Named, Shape, call, existing

Key = TypeVar("Key", bound=str)


@dataclass(frozen=True)
class Saved:
    manifest: bytes
    live: dict[str, str]
    """What each name holds that could not be saved.

    A key `name.attribute` is for a value that does come back, but is of no use to code that uses that attribute.
    """
    obstacle: str | None
    """Why the step cannot be replayed at all, if it cannot."""


def survivors(record: ManifestHead, older: Walk, rows: Sequence[Any]) -> set[NodePlace]:
    """The places, older and new, that the variables still lead to once the record with these rows is applied."""
    lost = record.rebound()
    changed = {place_of(ref): row for ref, row in record.refilled + record.rebuilt}
    pending = [each for name, each in by_variable(older.roots).items() if name not in lost]
    pending += record.bound.values()
    found: set[NodePlace] = set()
    while pending:
        if not (place := place_of(pending.pop())) or place in found:
            continue
        segment, ordinal = place
        if place in changed:
            pending.append([NEW, changed[place]])
        elif segment == NEW:
            pending += chain(*rows[ordinal][2:]) if rows[ordinal] and rows[ordinal][0] not in LEAVES else ()
        elif ordinal < len(older.segments.get(segment, ())):
            node = older.segments[segment][ordinal]
            pending += chain(node.refs(), node.key_row[1] if node.key_row else ())
        else:
            continue  # a kept record may name a place that is no longer there
        found.add(place)
    return found


class Delta:
    """A walk of all that a step made, for saving. It stops at the older objects, which are those that the step read."""

    def __init__(self, older: Walk, memo: Memo | None) -> None:
        self.older, self.record = older, ManifestHead()
        self.walk = Walk(older.namespace, memo, older=older, saving=True)
        self.walk.segments[NEW] = []
        self.held: list[Node] = []  # once written: the older objects that the record refers to

    def encode(self, values: Mapping[Key, object]) -> dict[Key, Any]:
        return dict(zip(values, self.walk.encode_in(NEW, tuple(values.values())), strict=True)) if values else {}

    def refill(self, node: Node, shape: Shape) -> None:
        shape = shape.saved_as() if shape.saved_as else shape
        filling = Shape(existing, (), shape.fill, shape.state, holds=shape.holds)
        self.record.refilled.append((node.ref, self.walk.add_shape(NEW, node.obj, filling).ref[1]))

    def find_again(self, container: object, name: Named) -> None:
        """A library's own container: it is found by name, and given the content that it has now."""
        shape: Any = dispatch.describe(container)
        found = Shape(library.find, (name.module, name.path), shape.fill, shape.state, holds=shape.holds)
        self.walk.index[id(container)] = self.walk.add_shape(NEW, container, found).ref

    def link_namespace_dicts(self) -> None:
        """A SimpleNamespace cannot be given a dict, so whoever holds its dict gets that from it."""
        for owner in [node.obj for walk in (self.older, self.walk) for node in walk.nodes()]:
            ref = self.walk.index.get(id(vars(owner))) if type(owner) is SimpleNamespace else None
            if ref and len(ref) == 2:
                node = self.walk.node(ref)
                self.walk.reshape(node, Shape(call, (vars, owner), node.shape.fill, node.shape.state, holds=True))

    def add_mutations(self, mutations: Mutations, skip: Collection[int] = ()) -> None:
        for node, shape in mutations.refilled:
            if id(node) not in skip:
                self.refill(node, shape)
        for node, shape in mutations.rebuilt:
            if id(node) not in skip:
                self.record.rebuilt.append((node.ref, self.walk.add_shape(NEW, node.obj, shape).ref[1]))

    def write(self, sink: BlobSink | None) -> bytes:
        record, nodes = self.record, self.walk.segments[NEW]
        for node in self.walk.handles:
            node.row = (None, node.shape.what, (), ())
        changed = record.refilled + record.rebuilt
        parts = record.bound, record.settings, record.outside, record.setup, record.extra
        roots = [each for part in parts for each in part.values()]
        needed: list[Node | None] = [None] * len(nodes)
        older = []
        for node in reached_from(
            [*roots, *(ref for ref, _ in changed), *([NEW, row] for _, row in changed)], self.walk
        ):
            if node.ref[0] == NEW:
                needed[node.ref[1]] = node
            else:
                older.append(node)
        self._pin(older, bool(changed))
        self.held = older
        return table.write(vars(record), needed, sink)

    def _pin(self, nodes: list[Node], changes_in_place: bool) -> None:
        """Note what a replay must check before it uses these older objects."""
        segments = {node.ref[0].removeprefix(BEHIND) for node in nodes}
        if changes_in_place:  # what shares memory with a changed object changes with it
            self.record.sharing = self.older.sharing_behind()
        self.record.layouts = {segment: self.older.layout(segment) for segment in sorted(segments)}
        for node in nodes:
            if name := definition_name(node.obj):
                self.record.definitions[node.ref[0], node.ref[1]] = name


def definition_name(obj: Any) -> str | None:
    if issubclass(type(obj), type | FunctionType) and "<" not in obj.__qualname__:
        return f"{obj.__module__}:{obj.__qualname__}"
    return None


class Changes:
    """What one execution read and changed, ready to be saved."""

    def __init__(
        self, delta: Delta, inputs: Inputs, names: list[str], live: dict[str, str], obstacle: str | None
    ) -> None:
        self.inputs, self.names = inputs, names
        self.module_use: ModuleUse | None = None
        self.inputs_for: Callable[[Iterable[str]], Inputs] = lambda names: {}  # that it turns out to have used
        self._delta, self.live, self.obstacle = delta, live, obstacle
        record = delta.record
        parts = record.bound, record.deleted, record.refilled, record.rebuilt, record.settings, record.outside
        # Equal when two executions left equal values.
        self.digest = atoms.digest((parts, delta.walk.token(NEW)))

    def names_let_out(self, paths: Iterable[str], *, sent: bool) -> Inputs:
        incidentals = self._delta.older.incidentals
        return incidentals.let_out(paths, sent=sent) if incidentals else {}

    @property
    def extra(self) -> Collection[str]:
        """The names of the extra values that could be kept."""
        return self._delta.record.extra.keys()

    def in_place(self) -> list[Node]:
        """The older objects that it changed."""
        record = self._delta.record
        return [self._delta.older.node(ref) for ref, _ in record.refilled + record.rebuilt]

    def borrowed(self) -> tuple[Walk, list[Node]]:
        """Once saved: the older objects that the record holds, with their walk. None if it changed any in place."""
        return self._delta.older, [] if self.in_place() else self._delta.held

    def save(self, sink: BlobSink) -> Saved:
        with no_collection():
            return Saved(self._delta.write(sink), self.live, self.obstacle)
