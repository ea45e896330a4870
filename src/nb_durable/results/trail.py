"""The results that one kernel passed, in order, and which of their variables a value depends on.

A result holds only what its step changed. It may point into an older variable, or change that in place, and so change
every variable that shares an object with it. All of that is worked out here from manifests, before any value is read.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from nb_durable.inputs import InputKey, InputKind, kind_of, subject_of
from nb_durable.results.manifests import open_table
from nb_durable.runs.archive import Archive
from nb_durable.runs.model import StepResult
from nb_durable.runs.recording import Recording
from nb_durable.state.changes.manifest import ManifestHead
from nb_durable.state.describers import definitions
from nb_durable.state.graph.node import BEHIND, Ref
from nb_durable.state.graph.paths import place_of
from nb_durable.state.storage.table import LEAVES, NEW, Table
from nb_durable.state.values.stable_ids import stable_id

BY_A_PLAIN_CELL = -1
_FEW = 32
_NOTHING = Recording()
_CODE = stable_id(definitions.__name__, "make_class")[0] + ":"


class BoundName(NamedTuple):
    name: str
    bound_at: int  # its result's place in the trail


class Holdings(NamedTuple):
    variables: set[BoundName]  # the older ones that it points into
    classes: set[BoundName]  # and functions, which tie nothing together, as so much shares them
    objects: set[tuple[int, int]]  # its own that can change: a result's place, and a row


class ResultTrail:
    """A result takes two places: its own changes, and then, as if bound anew, the variables that it `aliased`."""

    def __init__(self, archive: Archive, results: Sequence[StepResult]) -> None:
        self.archive, self.results = archive, [result for result in results for _ in range(2)]
        self.last = len(self.results) - 2  # the last result's own place
        self._manifests: dict[int, tuple[ManifestHead, Table]] = {}
        self._variables: dict[tuple[str, int], BoundName] = {}
        self._changes: list[tuple[int, BoundName]] = []
        self._changes_from = len(self.results)
        self._holdings: dict[BoundName, Holdings] = {}

    def __len__(self) -> int:
        return len(self.results)

    def recording(self, at: int) -> Recording:
        result = self.results[at]
        own = self.archive.recording(result.blob) if result.kept else _NOTHING
        if at % 2 == 0:
            return own
        return Recording(names=list(own.aliased)) if own.aliased else _NOTHING

    def manifest(self, at: int) -> tuple[ManifestHead, Table]:
        if at not in self._manifests:
            blobs, own = self.archive.reader.blobs, self.recording(at - at % 2)
            table = open_table(blobs.get(own.aliased_values) if at % 2 else own.manifest, blobs)
            head = ManifestHead(**table.head)
            for name, seq in own.aliased.items() if at % 2 else ():
                above = (each for each in range(at - 3, -1, -2) if name in self.recording(each).names)
                if (left_at := next(above, None)) is None or self.results[left_at].seq != seq:
                    del head.bound[name]
                    head.missing[name] = (
                        f'step "{self.results[at].step.label}" changed it through a plain cell\'s alias, and has only '
                        "been replayed since it was made anew. Redo that step"
                    )
            self._manifests[at] = head, table
        return self._manifests[at]

    def reads(self, at: int) -> list[str]:
        """In the order of the step's own walk."""
        return [subject_of(key) for key in self.recording(at).inputs if kind_of(key) is InputKind.VARIABLE]

    def variable(self, name: str, before: int) -> BoundName:
        at = before - 1
        while at >= 0 and (name, at + 1) not in self._variables:
            if name in self.recording(at).names and name in self.manifest(at)[0].rebound():
                break
            at -= 1
        found = self._variables[name, before] = self._variables.get((name, at + 1), BoundName(name, at))
        return found

    def changes(self, start: int) -> list[tuple[int, BoundName]]:
        """Each change in place from there on, with its result's place."""
        start = max(start, 0)
        if start < self._changes_from:
            earlier = range(start, self._changes_from)
            self._changes[:0] = [(at, self.variable(name, at)) for at in earlier for name in self._changed(at)]
            self._changes_from = start
        return self._changes[bisect_left(self._changes, start, key=lambda change: change[0]) :]

    def _changed(self, at: int) -> list[str]:
        """The variables whose objects that result changes in place."""
        recording = self.recording(at)
        if not (names := [name for name in recording.names if InputKind.VARIABLE.key(name) in recording.inputs]):
            return []
        head = self.manifest(at)[0]
        filled = {variable_in(ref) for ref, _ in head.refilled + head.rebuilt}
        return [name for name in names if name in filled or name not in head.rebound()]

    def small(self, at: int) -> list[str]:
        """The variables that it binds to numbers, short texts, or a few built-in containers of them."""
        head, table = self.manifest(at)

        def is_small(encoded: Any, depth: int) -> bool:
            if type(encoded) is not list:
                return True
            if len(encoded) != 2 or encoded[0] != NEW or not depth:
                return False
            make, _, args, state = table.rows[encoded[1]]
            is_built_in = make and (make.startswith("builtins:") or make.endswith(":make_tuple"))
            return bool(is_built_in and len(state) <= _FEW and all(is_small(x, depth - 1) for x in (*args, *state)))

        return [name for name, encoded in head.bound.items() if is_small(encoded, 2)]

    def needed(self, wanted: Iterable[BoundName], *, generous: bool) -> tuple[set[BoundName], set[BoundName]]:
        """Those without which the wanted ones would be wrong, and those that are only worth building.

        `generous` adds all that their steps read: an object's place depends on which variable led to it first.
        """
        vital, objects = self._family(wanted)
        changes = self.changes(min(variable.bound_at for variable in vital))
        families = [self._family([variable]) for variable in {variable for _, variable in changes} - vital]
        while sharing := [each for each in families if each[0] & vital or each[1] & objects]:
            for family in sharing:
                families.remove(family)
                vital, objects = vital | family[0], objects | family[1]
        helpful = {each for variable in vital for each in self._held(variable).classes}
        if generous:
            places = {each.bound_at for each in vital} | {at for at, variable in changes if variable in vital}
            helpful |= {self.variable(name, at) for at in places - {BY_A_PLAIN_CELL} for name in self.reads(at)}
        return vital, self._family(helpful)[0]

    def _family(self, variables: Iterable[BoundName]) -> tuple[set[BoundName], set[tuple[int, int]]]:
        found, objects, pending = set[BoundName](), set[tuple[int, int]](), list(variables)
        while pending:
            if (variable := pending.pop()) not in found:
                found.add(variable)
                pending += self._held(variable).variables
                objects |= self._held(variable).objects
        return found, objects

    def _held(self, variable: BoundName) -> Holdings:
        if variable not in self._holdings:
            held = self._holdings[variable] = Holdings(set(), set(), set())
            for at, roots in self._roots(variable):
                self._follow(at, roots, held)
        return self._holdings[variable]

    def _roots(self, variable: BoundName) -> Iterator[tuple[int, list[Any]]]:
        """What it was bound to, and what later results filled its objects with."""
        name, bound_at = variable
        if bound_at != BY_A_PLAIN_CELL:
            yield bound_at, [self.manifest(bound_at)[0].bound.get(name)]
        for at, changed in self.changes(bound_at + 1):
            if changed == variable:
                head = self.manifest(at)[0]
                yield at, [[NEW, row] for ref, row in head.refilled + head.rebuilt if variable_in(ref) == name]

    def _follow(self, at: int, pending: list[Any], held: Holdings) -> None:
        head, table = self.manifest(at)
        seen = set()
        while pending:
            if not (place := place_of(ref := pending.pop())) or place in seen:
                continue
            seen.add(place)
            if place[0] == NEW:
                make, fill, args, state = table.rows[place[1]]
                pending += (state or ()) if make in LEAVES else (*args, *state)
                if make == "chunk" or (make and make not in LEAVES and fill and not make.startswith(_CODE)):
                    held.objects.add((at, place[1]))
            elif definition := head.definitions.get(place):
                held.classes.add(self.variable(definition.partition(":")[2].partition(".")[0], at))
            elif name := variable_in(ref):
                held.variables.add(self.variable(name, at))


def root_of(ref: Ref) -> InputKey:
    return InputKey(ref[0].removeprefix(BEHIND))


def variable_in(ref: Ref) -> str:
    """The variable that a place lies in. Empty if it lies in a module."""
    return subject_of(root) if kind_of(root := root_of(ref)) is InputKind.VARIABLE else ""
