"""Chooses, once for each class, how its instances are described."""

from __future__ import annotations

import dataclasses
import functools
import sys
import types
from collections.abc import Sequence
from typing import Any

from nb_durable import locality
from nb_durable.analysis import Code
from nb_durable.state import adapters, library
from nb_durable.state.atoms import ATOMS
from nb_durable.state.chunks import CHUNK, Chunk, identical
from nb_durable.state.kinds import caches, containers, definitions, handles, objects, standard
from nb_durable.state.records import RECORDS
from nb_durable.state.shape import Describer, Description, Named, atom

CONTAINERS = frozenset({list, dict, set, containers.make_tuple})
CACHED = caches.CACHED
_NONE: frozenset[str] = frozenset()
# What reaching the namespace itself amounts to.
ANY_NAME = Code("", _NONE, _NONE, _NONE, _NONE, _NONE, _NONE, _NONE, dynamic=True)
# By id. The objects are kept, so that an id cannot come to mean another.
NAMED: dict[int, Named] = {}
_kept: list[object] = []
_describers: dict[type, Describer] = {
    **containers.EXACT,
    **definitions.EXACT,
    **handles.EXACT,
    **standard.EXACT,
    CACHED: functools.partial(caches.describe, lambda result: describe(result)),
}
_BY_NAME = handles.BY_NAME | standard.BY_NAME
_STREAMS = ("stdout", "stderr", "stdin", "__stdout__", "__stderr__", "__stdin__")


def remember(obj: object, description: Description) -> Description:
    if type(description) is Named and not locality.is_local(description.module):
        NAMED[id(obj)] = description
        _kept.append(obj)
    return description


for _name in ("path", "argv", "modules"):
    remember(getattr(sys, _name), Named("sys", _name))
remember(vars(dataclasses)["_EMPTY_METADATA"], Named("dataclasses", "_EMPTY_METADATA"))


def describe(obj: object) -> Description | None:
    """None for an atom. Functions need the namespace, and so go through `definitions.describe_function`."""
    if named := NAMED.get(id(obj)):
        return named
    cls = type(obj)
    try:
        describer = _describers.get(cls) or _choose(cls)
        return None if describer is atom else describer(obj)
    except MemoryError:
        raise  # it says nothing about the object
    except Exception:
        return handles.unknown(obj)


def is_atom(cls: type) -> bool:
    return cls in ATOMS or (_describers.get(cls) or _choose(cls)) is atom


def forget_users_classes() -> None:
    """Through its methods' globals, each holds a whole notebook."""
    for cls in list(filter(locality.is_users, _describers)):
        del _describers[cls]
        RECORDS.pop(cls, None)
    for cached in (library.singletons, objects.by_attributes, objects.native_base, objects.slots_of):
        cached.cache_clear()


def same_items(chunk: Chunk, items: Sequence[Any], start: int) -> bool:
    return identical(chunk.items(), items[start : start + CHUNK])


def _choose(cls: Any) -> Describer:
    describer = _special(cls)
    if describer is atom and not locality.is_users(cls):
        ATOMS.add(cls)
    elif issubclass(cls, type):
        describer = functools.partial(_class, describer or definitions.describe_class)
    elif issubclass(cls, types.ModuleType):
        describer = definitions.describe_module
    else:
        if describer is None or describer is atom:
            describer = handles.client if handles.is_client(cls) else objects.describer_for(cls, describe)
        if library.singletons(cls) or locality.defines(cls, "write"):
            describer = functools.partial(_unless_singleton, describer)
    _describers[cls] = describer
    return describer


def _special(cls: type) -> Describer | None:
    for each in cls.__mro__:
        top = str(each.__module__).partition(".")[0]
        if found := _BY_NAME.get(f"{top}.{each.__name__}"):
            return found
        top = top.removeprefix("_")  # a native core, such as _duckdb
        if top in adapters.MODULES and (found := adapters.adapter_for(top).values.get(each.__name__)):
            return found
    return None


def _class(describer: Describer, cls: type) -> Description:
    return remember(cls, definitions.library_name(cls) or describer(cls))


def _unless_singleton(describer: Describer, obj: Any) -> Description:
    cls: Any = type(obj)
    named = library.singletons(cls).get(id(obj))
    if named and library.own_name(obj, named.module, named.path):
        return named._replace(kind=cls.__name__)
    return next((Named("sys", name) for name in _STREAMS if getattr(sys, name) is obj), None) or describer(obj)
