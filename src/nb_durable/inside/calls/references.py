"""Follows references, as the garbage collector does, to all that could be changed through some values or code."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterable, Iterator
from enum import Enum
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any, cast

from nb_durable.analysis import Code, analyse_function
from nb_durable.inside.value_traits import CONSTANT, is_recorded, library_of
from nb_durable.locality import attributes_of, is_a, is_local, is_users

_KERNEL = ("IPython", "ipykernel", "nb_durable")  # their objects lead to every variable, and change none
_OUR_WRAPPERS = ("loop", "_Method")  # but these hold the user's own items and functions
_UNCHANGING = (tuple, frozenset, Enum, BuiltinFunctionType)
_WAYS_ROUND = frozenset({"get_ipython", "__wrapped__"})  # to any variable, and into a recorded function


class References:
    """What the roots lead to. Recorded functions are not entered: what they change is checked after their calls."""

    def __init__(self, namespace: dict[str, Any], roots: Iterable[object] = ()) -> None:
        self.mutable: dict[int, object] = {}  # by id. Holding each object keeps its id from being used again.
        self.arrays: list[Any] = []
        self.unbounded = False  # some code looks variables up by a computed name
        self._namespace = namespace
        self._seen: dict[int, object] = {}
        self._memory: list[range] = []
        self.add(roots)

    def add(self, roots: Iterable[object]) -> None:
        waiting = list(roots)
        while waiting:
            value = waiting.pop()
            if type(value) not in CONSTANT and id(value) not in self._seen:
                self._seen[id(value)] = value
                waiting += self._open(value)

    def add_code(self, code: Code, variables: dict[str, Any]) -> None:
        self.add(self._named_by(code, variables))

    def overlaps(self, other: References) -> bool:
        """Whether something could be changed through both. Two arrays may share memory and no object."""
        if self.unbounded or other.unbounded or not self.mutable.keys().isdisjoint(other.mutable.keys()):
            return True
        return any(a.start < b.stop and b.start < a.stop for a in self._memory for b in other._memory)

    def _open(self, value: Any) -> Iterable[object]:
        kind = type(value)
        if value is self._namespace:
            self.unbounded = True
            return ()
        if kind is FunctionType:
            return () if is_recorded(value) else self._open_function(value)
        if issubclass(kind, ModuleType):
            return [attributes_of(value)] if is_users_scope(attributes_of(value), self._namespace) else ()
        if issubclass(kind, type):
            return [*vars(value).values(), *value.__bases__] if is_users(value) else ()
        if kind in (CodeType, FrameType) or (library_of(kind) in _KERNEL and kind.__name__ not in _OUR_WRAPPERS):
            return ()
        parts = gc.get_referents(value)
        # A date or a dtype is compared by value, and is shared by things that have nothing else in common.
        is_value = not gc.is_tracked(value) and cast(object, kind.__hash__) not in (None, object.__hash__)
        if not (is_value or issubclass(kind, _UNCHANGING)):
            self.mutable[id(value)] = value
        return [*parts, *self._open_array(value)]

    def _open_function(self, function: FunctionType) -> Iterator[object]:
        yield from (function.__closure__, function.__defaults__, function.__kwdefaults__, *vars(function).values())
        if is_users_scope(function.__globals__, self._namespace):
            yield from self._named_by(analyse_function(function.__code__), function.__globals__)

    def _named_by(self, code: Code, variables: dict[str, Any]) -> list[object]:
        self.unbounded |= code.dynamic or not _WAYS_ROUND.isdisjoint(code.reads | code.attributes)
        names = code.reads | code.binds | code.code_words
        found = [*map(variables.get, names), *map(sys.modules.get, code.imports)]
        # Of a library, only what the code names is followed.
        modules = {id(each) for each in found}
        for each in found:
            for part in map(attributes_of(each).get, code.attributes) if is_a(each, ModuleType) else ():
                if id(part) not in modules:
                    modules.add(id(part))
                    found.append(part)
        return found

    def _open_array(self, value: Any) -> list[object]:
        """The collector does not see into an array."""
        numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
        if numpy and is_a(value, numpy.ndarray):
            self.arrays.append(value)
            if value.flags.forc:  # any other has a base
                start = value.__array_interface__["data"][0]
                self._memory.append(range(start, start + value.nbytes))
            return [value.base, *(value.ravel().tolist() if value.dtype.hasobject else ())]
        if torch and is_a(value, torch.Tensor):
            self.arrays.append(value)
            if value.layout is torch.strided:
                start = (storage := value.untyped_storage()).data_ptr()
                self._memory.append(range(start, start + storage.nbytes()))
        return []


def is_users_scope(variables: dict[str, Any], namespace: dict[str, Any]) -> bool:
    """Whether these are the globals of the notebook or of a local module."""
    return variables is namespace or is_local(variables.get("__name__"))
