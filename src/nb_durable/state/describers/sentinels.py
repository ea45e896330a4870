"""Finds the bare `object()`s that libraries use as markers. A copy of one would no longer be that marker."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from nb_durable import locality
from nb_durable.state.values import library
from nb_durable.state.values.shape import Named

_names: dict[int, tuple[str, str, object]] = {}  # by id: a module, a path within it, and the marker, to keep that id
_searched: dict[str, int] = {}  # the id of each module
_last: list[object] = []  # how many modules there were, and the id of the newest


def name_of(marker: object) -> Named | None:
    if id(marker) not in _names and (len(sys.modules), id(next(reversed(sys.modules.values())))) != tuple(_last):
        _search()
    found = _names.get(id(marker))
    return library.own_name(marker, *found[:2]) if found else None


def _search() -> None:
    """Of the modules that hold a marker, the one that made it finished loading first, and so comes first."""
    _last[:] = len(sys.modules), id(next(reversed(sys.modules.values())))
    for module, loaded in sys.modules.copy().items():
        if _searched.get(module) != id(loaded):
            _searched[module] = id(loaded)
            if module not in ("__main__", "builtins") and not locality.is_local(module):
                for path, each in _markers_in(module):
                    _names.setdefault(id(each), (module, path, each))


def _markers_in(module: str) -> Iterator[tuple[str, object]]:
    value: Any
    for name, value in list(locality.attributes_of(sys.modules.get(module)).items()):
        if type(value) is object:
            yield name, value
        elif locality.is_a(value, type) and vars(value).get("__module__") == module:
            yield from ((f"{name}.{key}", each) for key, each in list(vars(value).items()) if type(each) is object)
