"""Chooses, once for each class, how its instances are described."""

from __future__ import annotations

import copyreg
import dataclasses
import functools
import sys
import types
from typing import Any

from nb_durable import locality
from nb_durable.state.describers import (
    cached_properties,
    caches,
    connections,
    containers,
    definitions,
    descriptors,
    handles,
    lazy_annotations,
    objects,
    standard,
)
from nb_durable.state.describers.by_name import NOT_ATOMS, describer_by_name, is_atom
from nb_durable.state.values import library
from nb_durable.state.values.forms import FORMS, InstanceForm
from nb_durable.state.values.shape import Describer, Description, Named, atom

# By id. The objects are kept, so that an id cannot come to mean another.
NAMED: dict[int, Named] = {}
_kept: list[object] = []
_describers: dict[type, Describer] = {
    **containers.EXACT,
    **definitions.EXACT,
    **handles.EXACT,
    **standard.EXACT,
    caches.AsPickled: caches.describe_as_pickled,
    caches.CACHED: functools.partial(caches.describe, lambda result: describe(result)),
}
_BY_NAME = {
    **handles.BY_NAME,
    **standard.BY_NAME,
    **descriptors.BY_NAME,
    **connections.BY_NAME,
    **lazy_annotations.BY_NAME,
    **dict.fromkeys(("http.CookieJar", "http.CookiePolicy"), connections.describe_cookies),
    "asyncio._LoopBoundMixin": caches.describe_loop_bound,
}
_STREAMS = ("stdout", "stderr", "stdin", "__stdout__", "__stderr__", "__stdin__")


def remember(obj: object, description: Description) -> Description:
    """What belongs to a library keeps its name, so it is looked up only once."""
    if type(description) is Named and not locality.is_local(description.module):
        NAMED[id(obj)] = description
        _kept.append(obj)
    return description


for _name in ("path", "argv", "modules"):
    remember(getattr(sys, _name), Named("sys", _name))
remember(vars(dataclasses)["_EMPTY_METADATA"], Named("dataclasses", "_EMPTY_METADATA"))


def describe(obj: object) -> Description | None:
    """None for an atom. Functions need the namespace, and so go through `describe_function`."""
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


def describe_function(function: Any, namespace: dict[str, Any]) -> Description:
    return NAMED.get(id(function)) or remember(function, definitions.describe_function(function, namespace))


def form_of(cls: type) -> type[InstanceForm] | None:
    """How a run of its instances is turned into plain data, if it can be."""
    describer = _describers.get(cls) or _choose(cls)  # choosing is what enters a class in FORMS
    return None if describer is atom else FORMS.get(cls)


def forget_users_classes() -> None:
    """Through its methods' globals, each holds a whole notebook."""
    for cls in list(filter(locality.is_users, _describers)):
        del _describers[cls]
        FORMS.pop(cls, None)
    NOT_ATOMS.clear()
    by_class = (library.singletons, library.is_container, library.owns_instances, cached_properties.names_in)
    for cached in (*by_class, objects.by_attributes, objects.native_base, objects.slots_of):
        cached.cache_clear()


def _choose(cls: Any) -> Describer:
    describer = describer_by_name(cls, _BY_NAME)
    if is_atom(cls):
        describer = atom
    elif issubclass(cls, type):
        describer = functools.partial(_class, describer or _class_describer(cls))
    elif issubclass(cls, types.ModuleType):
        describer = definitions.describe_module
    else:
        if describer is None or describer is atom:
            describer = objects.describer_for(cls, describe)
            if connections.follows_database_api(cls):
                describer = functools.partial(connections.describe_database, describer)
            elif caches.may_be_compiled(cls):
                describer = functools.partial(caches.describe_compiled, describer)
        if library.singletons(cls) or locality.defines(cls, "write"):
            describer = functools.partial(_unless_singleton, describer)
    _describers[cls] = describer
    return describer


def _class_describer(meta: type) -> Describer:
    """A library that makes classes at run time may say how to get each again. The user's own are always taken apart."""
    if meta not in copyreg.dispatch_table or locality.is_users(meta):
        return definitions.describe_class
    return lambda cls: definitions.describe_class(cls) if locality.is_users(cls) else objects.by_pickling(cls)


def _class(describer: Describer, cls: type) -> Description:
    return remember(cls, definitions.library_name(cls) or describer(cls))


def _unless_singleton(describer: Describer, obj: Any) -> Description:
    cls: Any = type(obj)
    found = library.singletons(cls).get(id(obj))
    if found and (named := library.own_name(obj, found.module, found.path)):
        return named._replace(kind=cls.__name__)
    return next((Named("sys", name) for name in _STREAMS if getattr(sys, name) is obj), None) or describer(obj)
