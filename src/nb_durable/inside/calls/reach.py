"""Opens the notebook's functions, classes and objects down to the values that a call could use."""

from __future__ import annotations

import abc
import dis
import functools
import types
import typing
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from nb_durable.analysis import Code, analyse_function
from nb_durable.analysis.facts import FILLERS
from nb_durable.analysis.strings import names_in_data
from nb_durable.errors import DurableError, Problem
from nb_durable.inside.value_traits import CONSTANT, generator_accessors, is_data
from nb_durable.locality import is_local_file, is_users
from nb_durable.state.describers.lazy_annotations import cells_of
from nb_durable.state.values.atoms import ATOMS

_STORES = ("STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR", "DELETE_SUBSCR", "DELETE_ATTR")
_METHODS = ("LOAD_METHOD", "LOAD_ATTR")
_NEUTRAL_BASES = (object, abc.ABC, typing.Generic)
_CONTAINERS, _SMALL = (dict, list, tuple), 16  # a table of tools or a list of clients is opened too
_DEEPEST = 3  # objects within objects; beyond that they count as one value
_by_class: Callable[[Callable[[type], bool]], Callable[[type], bool]] = functools.lru_cache(maxsize=256)


class Found(NamedTuple):
    name: str
    value: Any
    opened: bool = False  # an object of which only `own_fields` are left to look at
    fixed: bool = False


class CallReach:
    """`parts` stands for the code that was opened, and `found` lists the values that it leads to."""

    __slots__ = ("_assigners", "_locals", "_namespace", "_seen", "attributes", "found", "imports", "parts", "written")

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.parts: list[str] = []
        self.found: list[Found] = []
        self.attributes: frozenset[str] = frozenset()  # that the code names
        self.imports: frozenset[str] = frozenset()
        self.written: frozenset[str] = frozenset()  # the variables that it is seen to change in place
        self._namespace = namespace
        self._seen: dict[int, str] = {}  # by id: in which turn it was opened
        self._locals: tuple[str, ...] = ()  # a template's `{text}` means these, not the variables of the same names
        self._assigners: list[tuple[str, str]] = []

    def add(self, name: str, value: Any, depth: int = 0, *, method: bool = False) -> None:
        kind = type(value)
        if kind in CONSTANT or kind is types.ModuleType:
            self.found.append(Found(name, value))
        elif kind is types.FunctionType and value.__globals__ is self._namespace:
            if self._is_new(name, value):
                self._function(value, method)
        elif kind is functools.partial:
            for label, part in (("", value.func), *enumerate(value.args), *value.keywords.items()):
                self.add(f"{name}({label})", part, depth)
        elif kind is types.MethodType:
            self.add(name or "self", value.__self__, depth)
            self.add(name, value.__func__)
        elif kind is property:
            for part in filter(None, (value.fget, value.fset)):
                self.add(name, part, method=method)
        elif issubclass(kind, type) and value.__module__ == "__main__" and _is_plain(value):
            if self._is_new(name, value):
                self._class(value)
        elif depth < _DEEPEST and (_holds_apart(value) if kind in _CONTAINERS else _is_plain(kind)):
            if self._is_new(name, value):
                self._object(name, value, depth)
        elif _wraps_users_code(value):
            # A retry or a cache keeps statistics that say nothing about the result.
            self.parts += (repr(each) for _, each in _closure(value) if type(each) in CONSTANT)
            self.add(name, value.__wrapped__, method=method)
        else:
            self.found.append(Found(name, value))

    def named_in(self, values: Iterable[object]) -> list[Found]:
        """The variables that these strings name, or those in these small containers, as in `df.query(text)`."""
        names: set[str] = set()
        for value in values:
            if type(value) is str:
                names.update(names_in_data(value))
            elif type(value) in _CONTAINERS and len(value) <= _SMALL:  # type: ignore[arg-type]
                names.update(*(names_in_data(part) for _, part in _fields(value) if type(part) is str))
        if not names:
            return []
        wanted = sorted(name for name in names - set(self._locals) if not name.startswith("_"))
        return [Found(name, self._namespace[name]) for name in wanted if name in self._namespace]

    def refuse_assignments(self) -> None:
        for function, variable in self._assigners:
            if function in ("__init__", "__call__") or function in self.attributes:
                raise assigns(function, variable)

    def _is_new(self, name: str, value: object) -> bool:
        self.parts.append(name)
        if id(value) in self._seen:
            self.parts.append(self._seen[id(value)])
            return False
        self._seen[id(value)] = str(len(self._seen))
        return True

    def _function(self, function: types.FunctionType, method: bool) -> None:
        code, names, assigned, written = _facts(function.__code__)
        if assigned and not method:
            raise assigns(function.__name__, assigned)
        if assigned:  # refused only if the call may use this method
            self._assigners.append((function.__name__, assigned))
        self.attributes = self.attributes | code.attributes if self.attributes else code.attributes
        if code.imports:
            self.imports |= code.imports
        if written:
            self.written |= written
        self.parts.append(code.digest)
        self._locals += function.__code__.co_varnames
        if code.dynamic:
            self.found.append(Found(f"what {function.__name__} looks up", function))
        for name in names:
            if name in self._namespace:
                self.add(name, self._namespace[name])
        if function.__closure__ or function.__defaults__ or function.__kwdefaults__ or function.__dict__:
            defaults = ((f"default {n}", value) for n, value in enumerate(function.__defaults__ or (), 1))
            keywords = function.__kwdefaults__ or {}
            for name, value in (*_closure(function), *defaults, *keywords.items(), *vars(function).items()):
                self.add(name, value)

    def _class(self, kind: type) -> None:
        for base in kind.__bases__:
            self.add(base.__name__, base)
        for name, value in sorted(vars(kind).items()):
            if name.startswith("__") and not callable(value):
                if name in ("__dataclass_fields__", "__annotations__") and value:
                    self.found.append(Found(name, value, fixed=True))
            elif name != "_abc_impl":
                self.add(f"{kind.__name__}.{name}", getattr(value, "__func__", value), method=True)

    def _object(self, name: str, value: object, depth: int) -> None:
        self.found.append(Found(name, value, opened=True))
        self.add(type(value).__name__, type(value))
        for number, (field, part) in enumerate(_fields(value)):
            if _stands_apart(type(part)):
                self.add(f"{name}.{field if type(field) is str else number}", part, depth + 1)


def own_fields(value: object) -> dict[object, object]:
    return {name: ... if _stands_apart(type(part)) else part for name, part in _fields(value)}


def _fields(value: Any) -> list[tuple[object, Any]]:
    if type(value) in (list, tuple):
        return list(enumerate(value))
    return list((value if type(value) is dict else vars(value)).items())


def _holds_apart(container: Any) -> bool:
    parts = container.values() if type(container) is dict else container
    return len(container) <= _SMALL and any(map(_stands_apart, set(map(type, parts))))


def assigns(function: str, name: str) -> DurableError:
    return DurableError(
        Problem.USAGE,
        f"`{function}` changes `{name}`, which a recorded call would not do again: only its result is restored. "
        "Return the value instead, and assign it in the cell.",
    )


@_by_class
def _stands_apart(kind: type) -> bool:
    """Whether a part is looked at by itself, since a call may change it without changing what holds it."""
    return kind not in ATOMS and (_is_plain(kind) or not is_data(kind) or generator_accessors(kind) is not None)


@_by_class
def _is_plain(kind: type) -> bool:
    """A class of the user's whose instances are their attributes and nothing more."""
    own = [each for each in kind.__mro__ if each not in _NEUTRAL_BASES]
    return bool(own) and all(is_users(each) and "__slots__" not in vars(each) for each in own)


def _wraps_users_code(value: object) -> bool:
    if type(value) is not types.FunctionType and type(value).__module__ != "functools":
        return False
    home = getattr(value, "__globals__", {}).get("__file__")
    return hasattr(value, "__wrapped__") and not (home and is_local_file(home))


def _closure(function: Any) -> Iterator[tuple[str, object]]:
    if getattr(function, "__closure__", None):
        for name, cell in cells_of(function).items():
            try:
                yield name, cell.cell_contents
            except ValueError:  # not bound yet
                continue


@functools.lru_cache(maxsize=1024)
def _facts(compiled: types.CodeType) -> tuple[Code, list[str], str, frozenset[str]]:
    """The code's analysis, the globals that it may read, a variable outside it that it assigns, and `_written`."""
    code = analyse_function(compiled)
    stores = (op.argval for op in dis.get_instructions(compiled) if op.opname == "STORE_DEREF")
    assigned = code.binds.union(name for name in stores if name in compiled.co_freevars)
    names = sorted(code.reads | code.code_words)
    return code, names, min(assigned, default=""), _written(compiled)


def _written(compiled: types.CodeType) -> frozenset[str]:
    """The variables at the start of a target such as `table.rows[n]`, or of a call such as `seen.append`."""
    ops = [(op, (at.lineno, at.col_offset)) for op in dis.get_instructions(compiled) if (at := op.positions)]
    starts = {start for op, start in ops if op.opname in _STORES or (op.opname in _METHODS and op.argval in FILLERS)}
    return frozenset(op.argval for op, start in ops if op.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and start in starts)
