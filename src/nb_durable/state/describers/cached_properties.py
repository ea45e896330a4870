"""What a library's `cached_property` has left in an object is no part of its value only if it can be worked out again.

A history that starts as an empty list cannot, and nor can a value that somebody has put in its place.
"""

from __future__ import annotations

import dis
import functools
from collections.abc import Callable, Iterable, Mapping
from types import FunctionType, MethodType
from typing import Any

from nb_durable import locality
from nb_durable.state.describers.by_name import is_atom
from nb_durable.state.describers.omissions import owns_a_resource
from nb_durable.state.values import library

_assigned: set[str] = set()  # the attributes that the notebook's code assigns, on any object


def note_assigned(paths: Iterable[str]) -> None:
    _assigned.update(path.rpartition(".")[2] for path in paths)


@functools.lru_cache(maxsize=1024)
def names_in(cls: Any) -> frozenset[str]:
    """Those that the class itself never assigns."""
    members = [item for each in cls.__mro__ if not locality.is_users(each) for item in vars(each).items()]
    names = frozenset(name for name, member in members if locality.is_a(member, functools.cached_property))
    functions = (each.fset if type(each) is property else each for _, each in members)
    codes = (each.__code__ for each in functions if type(each) is FunctionType)
    steps = (step for code in codes if not names.isdisjoint(code.co_names) for step in dis.get_instructions(code))
    return names - {step.argval for step in steps if step.opname == "STORE_ATTR"}


def is_state(obj: object, name: str, value: object, attributes_of: Callable[[Any], Mapping[str, Any]]) -> bool:
    cls: Any = type(obj)
    if name not in names_in(cls):
        return False
    if name in _assigned:
        return True
    kind: Any = type(value)
    if _is_fixed(value) or owns_a_resource(kind):  # a session or a lock is simply made again
        return False
    if not library.owns_instances(kind) or not (parts := attributes_of(value)):
        return True
    # A view, or a group of methods, has nothing but its owner's parts.
    owners = {id(obj), *(id(part) for part in attributes_of(obj).values() if not is_atom(type(part)))}
    own = ((key, part) for key, part in parts.items() if id(part) not in owners and part is not None)
    return any(
        is_state(value, key, part, attributes_of) if key in names_in(kind) else not _is_code(part) for key, part in own
    )


def _is_code(part: object) -> bool:
    return type(part) in (FunctionType, MethodType, type(len))


def _is_fixed(value: Any) -> bool:
    if type(value) in (tuple, frozenset):
        return all(map(_is_fixed, value))
    return is_atom(type(value)) or _is_code(value) or locality.is_a(value, type)
