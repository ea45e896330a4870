"""The variables that a step changes without naming them, through a plain cell's alias. No replay rests on this.

After `y = x` in a plain cell, a step's `y.append(1)` is recorded as a change to `y`, and nothing on disk ties that to
`x`. So `x` is then stored whole, for `durable.open`. Only variables that a plain cell has tied together are searched.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from types import FunctionType, ModuleType
from typing import Any

from nb_durable.analysis.cells import Cell
from nb_durable.analysis.usage import globals_behind, may_change
from nb_durable.inputs import InputKey, InputKind, subject_of
from nb_durable.runs.archive import Archive
from nb_durable.runs.attempt import Collector
from nb_durable.runs.model import StepResult
from nb_durable.runs.recording import Recording
from nb_durable.state import Changes
from nb_durable.state.changes.delta import Delta
from nb_durable.state.graph.paths import holders
from nb_durable.state.graph.walk import Node, Walk
from nb_durable.state.storage.table import Table
from nb_durable.state.values import atoms
from nb_durable.state.values.chunks import ItemChunk

_CODE = (type, FunctionType, ModuleType)


class Aliases:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self._tied: dict[str, set[str]] = {}  # the names in a set may share objects, and each maps to that set
        self._followed: set[StepResult] = set()
        self._last: Cell | None = None

    def arrive(self, next_cell: Cell) -> None:
        """The cell before this one has ended, so what it bound can be seen."""
        cell, self._last = self._last, next_cell
        if not cell or cell.options or not (code := cell.code):
            return
        names = {name for name in globals_behind(code.reads, self._namespace) | code.binds if self._is_data(name)}
        if len(names) > 1 and (names & code.binds or may_change(cell.python, self._namespace)):
            self._tie(names)

    def record(
        self, facts: Recording, changes: Changes, passed: Iterable[StepResult], archive: Archive, sink: Collector
    ) -> None:
        """Add to a step's facts. `passed`: the results above it."""
        if not (self._tied and (changed := {id(each) for node in changes.in_place() for each in _objects(node)})):
            return
        left_by: dict[str, StepResult] = {}
        for result in (each for each in passed if each.kept):
            self._follow(result, archive)
            left_by |= dict.fromkeys(archive.recording(result.blob).names, result)
        others = set(filter(self._is_data, left_by)) - {*changes.names, *facts.dropped}
        others -= {name for name in others if name in archive.recording(left_by[name].blob).dropped}
        if self._holding(changed, others & {each for name in changes.names for each in self._tied.get(name, ())}):
            names, delta = self._holding(changed, others), Delta(Walk(self._namespace), None)
            delta.record.bound = delta.encode({name: self._namespace[name] for name in names})
            facts.aliased_values = sink.put([delta.write(sink)])
            facts.aliased = {name: left_by[name].seq for name in names}
            self._tie([*names, *(name for name in changes.names if name in self._tied)])

    def _follow(self, result: StepResult, archive: Archive) -> None:
        """A step hands a tie on to what it makes of a tied variable's objects."""
        recording = archive.recording(result.blob)
        if result not in self._followed and any(subject_of(key) in self._tied for key in recording.inputs):
            self._followed.add(result)
            head = Table(atoms.decode(recording.manifest), archive.reader.blobs, None).head
            if tied := self._tied.keys() & map(subject_of, head["layouts"]):
                self._tie([*tied, *filter(self._is_data, recording.names)])

    def _tie(self, names: Collection[str]) -> None:
        groups = [self._tied.setdefault(name, {name}) for name in names]
        largest = max(groups, key=len)
        for group in groups:
            if group is not largest:
                largest |= group
                self._tied |= dict.fromkeys(group, largest)

    def _holding(self, objects: set[int], names: set[str]) -> list[str]:
        """Nothing is hashed to find them."""
        walk = Walk(self._namespace)
        for name in sorted(names):
            walk.add(InputKind.VARIABLE.key(name), self._namespace[name])
        walk.look_behind()
        targets = (node for node in walk.nodes() if not objects.isdisjoint(map(id, _objects(node))))
        return [subject_of(InputKey(root)) for root in holders(targets, walk)]

    def _is_data(self, name: str) -> bool:
        kind = type(self._namespace.get(name))
        return kind not in atoms.ATOMS and not issubclass(kind, _CODE)


def _objects(node: Node) -> list[Any]:
    if type(node.obj) is ItemChunk:
        return node.obj.members()
    return [] if issubclass(type(node.obj), _CODE) else [node.obj]
