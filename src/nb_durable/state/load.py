"""Builds the objects of a table. There is no recursion here, so depth is of no account."""

from __future__ import annotations

import gc
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from nb_durable.state import library
from nb_durable.state.chunks import Chunk
from nb_durable.state.kinds import containers, definitions
from nb_durable.state.leaves import LARGE, Packed
from nb_durable.state.placeholder import NotRecorded
from nb_durable.state.shape import Unrestorable
from nb_durable.state.table import LEAVES, NEW, Stored, Table
from nb_durable.state.walk import Ref

_NAMESPACE = ":".join(definitions.NAMESPACE)
_HASHING = (containers.fill_dict, containers.fill_set, containers.fill_ordered, containers.fill_default)
_UNMET, _MET, _MADE, _FILLED = range(4)


@contextmanager
def no_collection() -> Iterator[None]:
    """Making a million containers sets off the collector again and again, for nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Loader:
    """An object is made once its args are, and filled once its state is. Only in a cycle does either have to wait."""

    def __init__(self, table: Table, namespace: dict[str, Any], older: Callable[[Ref], Any]) -> None:
        self._table, self._rows, self._namespace, self._older = table, table.rows, namespace, older
        self._objects: list[Any] = [None] * len(self._rows)
        self._stage = bytearray(len(self._rows))
        self._waiting: dict[tuple[int, int], list[Callable[[], None]]] = defaultdict(list)
        self._ready: list[Callable[[], None]] = []
        self._names: dict[str, Any] = {_NAMESPACE: namespace}
        self._members: dict[int, list[Any]] = {}

    def value(self, encoded: Any) -> Any:
        self._complete([encoded])
        return self._resolve([encoded])[0]

    def filling(self, ordinal: int) -> Callable[[Any], None]:
        """Build what this row's state needs, and return what fills an object with it."""
        _, fill, _, state = self._rows[ordinal]
        self._complete(state)
        function, items = self._named(fill), self._resolve(state)
        return lambda obj: function(obj, *items)

    def _complete(self, items: Sequence[Any]) -> None:
        stack = [iter(_new(items))]
        while stack:
            ordinal = next(stack[-1], None)
            if ordinal is None:
                stack.pop()
            elif not self._stage[ordinal]:
                self._stage[ordinal] = _MET
                stack.append(self._build(ordinal))
        # What still waits is in a cycle through hashed keys, where any order is as good as another.
        while stuck := next((key for key in self._waiting if self._stage[key[0]] >= _MADE), None):
            self._wake(stuck)
        if self._waiting:
            raise Unrestorable("it holds objects that cannot be built without one another")

    def _build(self, ordinal: int) -> Iterator[int]:
        """Yields the objects to build first."""
        kind, digest, args, state = self._rows[ordinal]
        if kind is None:
            self._objects[ordinal] = NotRecorded(f"it was {digest}")
        elif kind == "chunk":
            depth, record = state
            yield from _new([record])
            self._objects[ordinal] = Chunk.restored(self._table.plain(args), digest, depth, *self._resolve([record]))
        elif kind in LEAVES:
            self._objects[ordinal] = self._leaf(kind, digest, args)
        else:
            needed = _new(args)
            yield from needed
            self._make(ordinal, needed)
            needed = _new(state)
            yield from needed
            self._fill(ordinal, needed)
            return
        self._stage[ordinal] = _FILLED

    def _leaf(self, kind: str, digest: str, location: Any) -> Any:
        if kind == "data":
            return Stored(self._table, digest, location)
        value = self._table.plain(location)
        if self._table.memo and isinstance(value, str | bytes) and len(value) >= LARGE:
            self._table.memo.text(value).known = digest
        return value

    def _make(self, ordinal: int, needed: list[int]) -> None:
        make, _, args, _ = self._rows[ordinal]
        function = self._named(make)
        for other in needed:
            # A constructor may copy a container that it is given, so that must be full.
            copies = function is not containers.make_tuple and type(self._objects[other]) in (list, dict, set)
            stage = _FILLED if copies and make.endswith(":call") else _MADE
            if self._stage[other] < stage:
                self._waiting[other, stage].append(
                    partial(
                        self._make, ordinal, needed if stage == _MADE else [each for each in needed if each != other]
                    )
                )
                return
        self._objects[ordinal] = function(*self._resolve(args, ordinal))
        self._reach(ordinal, _MADE)

    def _fill(self, ordinal: int, needed: list[int], patient: bool = True) -> None:
        _, fill, _, state = self._rows[ordinal]
        function = fill and self._named(fill)
        stages = self._stage
        for position, other in enumerate([ordinal, *needed]):
            if stages[other] < _MADE:
                self._waiting[other, _MADE].append(
                    partial(self._fill, ordinal, needed[position:] if not patient else needed, patient)
                )
                return
        if patient:
            for other in needed:
                if stages[other] < _FILLED and other != ordinal and self._is_read(function, self._objects[other], fill):
                    self._waiting[other, _FILLED].append(partial(self._fill, ordinal, needed, False))
                    return
        if function:
            function(self._objects[ordinal], *self._resolve(state, ordinal))
        self._reach(ordinal, _FILLED)

    @staticmethod
    def _is_read(function: Any, part: object, name: str) -> bool:
        """Whether filling looks inside this part, which in a cycle may still be empty."""
        if function in _HASHING:
            return type(part).__hash__ not in (None, object.__hash__, type.__hash__)
        return type(part) in (list, dict, set) and not name.endswith((":fill_list", ":fill_cell"))

    def _reach(self, ordinal: int, stage: int) -> None:
        self._stage[ordinal] = stage
        if (ordinal, stage) in self._waiting:
            self._wake((ordinal, stage))

    def _wake(self, key: tuple[int, int]) -> None:
        busy = bool(self._ready)
        self._ready += self._waiting.pop(key)
        if not busy:
            for go_on in self._ready:  # grows as it is run
                go_on()
            self._ready.clear()

    def _named(self, name: str) -> Any:
        if name not in self._names:
            module, path, kind, *_ = *name.split(":"), ""
            found = self._in_notebook(path) if module == "__main__" and path else library.find(module, path)
            if kind and type(found).__name__ != kind:
                raise Unrestorable(f"it holds {module}.{path}, which that library has not made here")
            self._names[name] = found
        return self._names[name]

    def _in_notebook(self, path: str) -> Any:
        first, *rest = path.split(".")
        if first not in self._namespace:
            raise Unrestorable(f"it needs `{first}`, which is not defined")
        found = self._namespace[first]
        for name in rest:
            found = getattr(found, name)
        return found

    def _resolve(self, encoded: Sequence[Any], owner: int | None = None) -> list[Any]:
        items: list[Any] = []
        chunks = {}
        for each in encoded:
            if type(each) is not list:
                items.append(each)
            elif len(each) == 1:
                items.append(self._named(each[0]))
            else:
                found = self._objects[each[1]] if each[0] == NEW else self._older(each)
                if len(each) == 3:
                    found.shared = None
                    if id(found) not in self._members:
                        self._members[id(found)] = found.members()
                    items.append(self._members[id(found)][each[2]])
                elif type(found) is Chunk:
                    chunks[len(items)] = found
                    items += found.items()
                else:
                    items.append(found.value if type(found) is Packed else found)
        if chunks and owner is not None and self._table.memo and type(self._objects[owner]) in (list, dict):
            self._table.memo.keep_restored(self._objects[owner], chunks)
        return items


def _new(items: Sequence[Any]) -> list[int]:
    return [each[1] for each in items if type(each) is list and each[0] == NEW]
