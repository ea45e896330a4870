"""Tells whether a library's own pickling leaves out something that the object's attributes would keep.

A class leaves an attribute out because pickle cannot take it, or because it means nothing in another process. A record
can take far more than pickle, so only the second reason counts here.
"""

from __future__ import annotations

import dis
import re
import types
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from itertools import chain, islice
from typing import Any

from nb_durable import locality
from nb_durable.state.describers.by_name import is_atom
from nb_durable.state.values.shape import Handle, Shape

# A larger number that a class does not pickle is taken for an address, a hash or a time.
_LARGEST_COUNT = 10**9
# How many objects are looked at, and how many items of a sequence. The walk finds any handle that lies deeper.
_REACH, _SAMPLE = 200, 10
_CACHE = re.compile("cache|lru", re.IGNORECASE)
_RELEASES = ("__del__", "__exit__", "close")
_SEQUENCES = (list, tuple, deque)


def owns_a_resource(cls: type) -> bool:
    """Then a plain attribute, such as a descriptor's number, may stand for something outside the object."""
    return any(locality.defines(cls, name) for name in _RELEASES)


def is_value(cls: Any) -> bool:
    """Whether it is hashed by its content. Such an object may cache its hash, or be the only one of its kind."""
    return cls.__hash__ not in (None, object.__hash__) and cls.__eq__ is not object.__eq__


def may_be_interned(cls: type) -> bool:
    """Whether calling the class may give an object that exists already."""
    methods: tuple[object, object] = cls.__new__, type(cls).__call__
    return types.FunctionType in map(type, methods)


def cached_hashes(cls: Any) -> set[str]:
    """The attributes, None at first, that its `__hash__` fills in. Another process has other hashes."""
    if type(cls.__hash__) is not types.FunctionType:
        return set()
    code = list(dis.get_instructions(cls.__hash__))
    tests_for_none = any(each.opname.endswith("_NONE") for each in code)
    stored = (each.argval for each in code if each.opname == "STORE_ATTR")
    return {name for name in stored if tests_for_none or getattr(cls, name, False) is None}


def fixed_hash(cls: Any) -> str | None:
    """The attribute that its `__hash__` merely returns. An equal object of another process has another value there."""
    code = getattr(cls.__hash__, "__code__", None)
    if not (code and is_value(cls) and len(code.co_names) == 1 and "hash" in code.co_names[0]):
        return None
    returned = [each.opname for each in dis.get_instructions(code)][-2:] == ["LOAD_ATTR", "RETURN_VALUE"]
    return str(code.co_names[0]) if returned else None


def is_of_this_process(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) > _LARGEST_COUNT


def is_found_in_the_notebook(obj: object, args: Iterable[Any]) -> bool:
    """Whether it wraps a function, and pickles as that one's name, which a replay has not bound yet."""
    return callable(obj) and any(type(each) is str and each.partition(":")[0] == "__main__" for each in args)


def _kept(state: Any) -> dict[str, Any]:
    parts = state if type(state) is tuple else (state,)  # a dict, or a dict and the slots
    return dict(chain.from_iterable(each.items() for each in parts if type(each) is dict))


def blanks_left_out(attributes: Mapping[str, Any], state: Any) -> list[tuple[str, Any]]:
    """The empty attributes that a pickle lacks. A class that is mostly copied in other ways may not make them again."""
    kept = _kept(state)
    blanks = (item for item in attributes.items() if item[0] not in kept and _is_blank(item[1]))
    return [(name, type(value)()) for name, value in blanks if not _CACHE.search(name)]


def _is_blank(value: Any) -> bool:
    return value is None or (type(value) in (*_SEQUENCES, set, dict) and not value)


def left_out(attributes: Mapping[str, Any], args: Iterable[Any], state: Any) -> list[Any]:
    """The values of the attributes that a pickle with these `args` and this `state` lacks, if they are a loss."""
    kept = _kept(state)
    passed = {id(each) for each in args if not is_atom(type(each))}  # a number may be there by chance
    lacking = (item for item in attributes.items() if kept.get(item[0]) is not item[1] and id(item[1]) not in passed)
    return [value for name, value in lacking if _matters(name, value)]


def put_back_functions(attributes: Mapping[str, Any], state: Any) -> None:
    """Pickle takes few functions, so a class may blank out a callback. A record takes them all."""
    if type(state) is dict:
        functions = (name for name, value in attributes.items() if type(value) is types.FunctionType)
        state.update((name, attributes[name]) for name in functions if state.get(name, True) is None)


def _matters(name: str, value: Any) -> bool:
    if _is_blank(value) or _CACHE.search(f"{name} {type(value).__name__}"):
        return False
    # Unpickling wires a library's own functions up again.
    home = getattr(value, "__module__", None) if callable(value) and hasattr(value, "__name__") else "__main__"
    return home == "__main__" or locality.is_local(home)


def can_travel(values: Iterable[Any], describe: Callable[[Any], Any]) -> bool:
    """Whether these can be saved, and would mean the same in another process."""
    found, seen = list(values), set()
    for value in islice(found, _REACH):  # it grows as it is read
        if id(value) in seen or locality.is_a(value, type | types.FunctionType | types.ModuleType):
            continue
        seen.add(id(value))
        if locality.is_a(value, int | float) and is_of_this_process(value):
            return False
        if type(getattr(type(value), "__next__", None)) is types.WrapperDescriptorType:  # no replay can advance it
            return False
        if type(value) in _SEQUENCES:
            found += islice(value, _SAMPLE)
        elif isinstance(shape := describe(value), Handle):
            return False
        elif isinstance(shape, Shape):
            found += islice(chain(shape.args, shape.state), _REACH)
    return True
