"""Builds the objects of a table. There is no recursion here, so a graph may be of any depth."""

from __future__ import annotations

import gc
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import FunctionType
from typing import Any

from nb_durable.state.describers import containers, definitions
from nb_durable.state.graph.node import Ref
from nb_durable.state.storage.table import LEAVES, NEW, StoredData, Table
from nb_durable.state.values import library
from nb_durable.state.values.atoms import ATOMS
from nb_durable.state.values.chunks import ItemChunk
from nb_durable.state.values.leaves import LARGE, Packed
from nb_durable.state.values.placeholder import NotRecorded
from nb_durable.state.values.shape import Unrestorable, call

_NAMESPACE = ":".join(definitions.NAMESPACE)
_KEYS = {
    containers.fill_set: slice(None),
    containers.fill_dict: slice(0, None, 2),
    containers.fill_ordered: slice(0, None, 2),
    containers.fill_default: slice(1, None, 2),
}
_MANY_YOUNG = 50_000
_COPIED = (list, dict, set)
# An object, by its ordinal, and the stage that it must have reached.
Requirement = tuple[int, int]
_MET, _MADE, _FILLED = 1, 2, 3


@contextmanager
def no_collection() -> Iterator[None]:
    """Making a million containers sets off the collector again and again, for nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if gc.get_count()[0] > _MANY_YOUNG and not gc.get_freeze_count():
            gc.freeze()  # ... and back: they join the oldest generation without being looked at
            gc.unfreeze()
        if was_enabled:
            gc.enable()


class Loader:
    """An object is made once its args are, and filled once its state is. Only in a cycle does either have to wait."""

    def __init__(
        self, table: Table, namespace: dict[str, Any], older: Callable[[Ref], Any], *, keys_may_change: bool = False
    ) -> None:
        self._keys_may_change = keys_may_change
        self._keyed: list[tuple[Callable[..., None], Any, list[Any]]] = []
        self._table, self._rows, self._namespace, self._older = table, table.rows, namespace, older
        self._objects: list[Any] = [None] * len(self._rows)
        self._stage = bytearray(len(self._rows))
        self._waiting: dict[Requirement, list[Callable[[], None]]] = defaultdict(list)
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
        return lambda obj: self._fill_with(function, obj, items)

    def rehash(self) -> None:
        """Older objects have been changed, and with that the hashes of those that are keys."""
        for function, obj, items in self._keyed:
            function(obj, *items)

    def forget_unfinished(self) -> None:
        self._stage[:] = bytes(stage if stage == _FILLED else 0 for stage in self._stage)
        self._waiting.clear()
        self._ready.clear()

    def _fill_with(self, function: Callable[..., None], obj: Any, items: list[Any]) -> None:
        function(obj, *items)
        keys = items[_KEYS[function]] if self._keys_may_change and function in _KEYS else ()
        if keys and any(map(_hashes_in_python, set(map(type, keys)))):
            self._keyed.append((function, obj, items))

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
            depth, *form = state
            yield from _new(form)
            self._objects[ordinal] = ItemChunk.restored(self._table.plain(args), digest, depth, *self._resolve(form))
        elif kind in LEAVES:
            self._objects[ordinal] = self._leaf(kind, digest, args)
        else:
            stages, parts = self._stage, _new(args)
            yield from parts
            if all(stages[each] == _FILLED for each in parts):
                self._make(ordinal)
            else:
                self._when(self._before_making(kind, parts), partial(self._make, ordinal))
            contents = _new(state)
            yield from contents
            if stages[ordinal] == _MADE and all(stages[each] == _FILLED for each in parts + contents):
                self._fill(ordinal)
            else:
                self._when(self._before_filling(ordinal, parts, contents), partial(self._fill, ordinal))
            return
        self._stage[ordinal] = _FILLED

    def _leaf(self, kind: str, digest: str, location: Any) -> Any:
        if kind == "data":
            return StoredData(self._table, digest, location)
        value = self._table.plain(location)
        if self._table.memo and isinstance(value, str | bytes) and len(value) >= LARGE:
            self._table.memo.text(value).known = digest
        return value

    def _make(self, ordinal: int) -> None:
        make, _, args, _ = self._rows[ordinal]
        self._objects[ordinal] = self._named(make)(*self._resolve(args))
        self._reach(ordinal, _MADE)

    def _fill(self, ordinal: int) -> None:
        _, fill, _, state = self._rows[ordinal]
        if fill:
            obj, function = self._objects[ordinal], self._named(fill)
            items = self._resolve(state, obj)
            if function is containers.fill_list:  # passing a million arguments copies them again and again
                obj[:] = items
            else:
                self._fill_with(function, obj, items)
        self._reach(ordinal, _FILLED)

    def _before_making(self, make: str, parts: list[int]) -> Iterator[Requirement]:
        for part in parts:
            yield part, _MADE
            if self._named(make) is call and type(self._objects[part]) in _COPIED:
                yield part, _FILLED

    def _before_filling(self, ordinal: int, parts: list[int], contents: list[int]) -> Iterator[Requirement]:
        """All must exist, and what filling looks into must be full: keys to be hashed, containers to be copied."""
        yield from ((each, _MADE) for each in (ordinal, *contents))
        _, fill, _, state = self._rows[ordinal]
        function = fill and self._named(fill)
        if function in _KEYS:
            looked_into = [each for each in _new(state[_KEYS[function]]) if _hashes_content(self._objects[each])]
        elif type(self._objects[ordinal]) is tuple:  # which is as full as its items
            looked_into = [each for each in parts if _hashes_content(self._objects[each])]
        elif function in (containers.fill_list, definitions.fill_cell):
            looked_into = []
        else:
            looked_into = [each for each in contents if type(self._objects[each]) in _COPIED]
        yield from ((each, _FILLED) for each in looked_into if each != ordinal)

    def _when(self, conditions: Iterator[Requirement], action: Callable[[], None]) -> None:
        for ordinal, stage in conditions:
            if self._stage[ordinal] < stage:
                self._waiting[ordinal, stage].append(partial(self._when, conditions, action))
                return
        action()

    def _reach(self, ordinal: int, stage: int) -> None:
        self._stage[ordinal] = stage
        if (ordinal, stage) in self._waiting:
            self._wake((ordinal, stage))

    def _wake(self, key: Requirement) -> None:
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

    def _resolve(self, encoded: Sequence[Any], owner: object = None) -> list[Any]:
        items: list[Any] = []
        chunks = {}
        for each in encoded:
            if type(each) is not list:
                # Like the constant in a cell, which code may compare it with by `is`.
                items.append(sys.intern(each) if type(each) is str and each.isidentifier() else each)
            elif len(each) == 1:
                items.append(self._named(each[0]))
            else:
                found = self._objects[each[1]] if each[0] == NEW else self._older(each)
                if len(each) == 3:
                    found.shared = None
                    if id(found) not in self._members:
                        self._members[id(found)] = found.members()
                    items.append(self._members[id(found)][each[2]])
                elif type(found) is ItemChunk:
                    chunks[len(items)] = found
                    items += found.items()
                else:
                    items.append(found.value if type(found) is Packed else found)
        if chunks and self._table.memo and type(owner) in (list, dict):
            self._table.memo.keep_restored(owner, chunks)
        return items


def _hashes_content(obj: object) -> bool:
    return type(obj).__hash__ not in (None, object.__hash__, type.__hash__)


def _hashes_in_python(cls: type) -> bool:
    return type(cls.__hash__) is FunctionType and cls not in ATOMS


def _new(items: Sequence[Any]) -> list[int]:
    return [each[1] for each in items if type(each) is list and each[0] == NEW]
