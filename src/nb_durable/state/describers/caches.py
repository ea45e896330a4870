"""Objects that fill in something when they are first used.

A function under `functools.lru_cache` comes with what it has cached, as a later call must get the very same result.
Machine code, and the event loop that a semaphore has waited on, are found again when they are needed.
"""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable
from types import FunctionType
from typing import Any

from nb_durable import locality
from nb_durable.state.describers import handles, objects
from nb_durable.state.describers.containers import flatten, pairs
from nb_durable.state.values import library
from nb_durable.state.values.shape import Describer, Description, Handle, Origin, Shape

CACHED: Any = type(functools.cache(len))
_POP_RESULT = (lambda *args, **kwargs: "results".pop()).__code__  # type: ignore[attr-defined]


def make_cached(function: Any, maxsize: int | None, typed: bool) -> Any:
    return functools.lru_cache(maxsize, typed)(function)


def fill_cached(cached: Any, attributes: tuple[Any, ...], *entries: Any) -> None:
    """The only way into the cache is a call, so for a moment the function returns the recorded results."""
    vars(cached).update(pairs(attributes))
    cached.cache_clear()
    if not entries:
        return
    function, results = cached.__wrapped__, list(entries[::-3])
    code = function.__code__
    constants = tuple(results if each == "results" else each for each in _POP_RESULT.co_consts)
    function.__code__ = _POP_RESULT.replace(co_consts=constants, co_freevars=code.co_freevars)
    try:
        for args, keywords in zip(entries[::3], entries[1::3], strict=True):
            cached(*args, **dict(pairs(keywords)))
    finally:
        function.__code__ = code


def _entries(cached: Any, typed: bool) -> list[tuple[Any, Any, Any]]:
    """From the least recently used. The collector is shown: the links in order, the table, the function, the mark."""
    held = gc.get_referents(cached)
    at = max(position for position, each in enumerate(held) if each is cached.__wrapped__)
    table, mark = held[at - 1], held[at + 1]
    if table and cached.cache_parameters()["maxsize"] is not None:
        links = held[1 : at - 1]
        width = len(links) // len(table)
        table = dict(zip(links[::width], links[1::width], strict=True))
    entries = []
    for key, result in table.items():
        parts = key if type(key) is tuple else (key,)
        split = next((position for position, each in enumerate(parts) if each is mark), None)
        if split is None:
            entries.append((parts[: len(parts) // 2] if typed else parts, (), result))
        else:  # a typed key ends with the type of each argument
            count = (len(parts) - 1 - 2 * split) // 3 if typed else len(parts)
            entries.append((parts[:split], parts[split + 1 : split + 1 + 2 * count], result))
    return entries


def describe(describe_result: Callable[[Any], Any], cached: Any) -> Description:
    named = library.own_name(cached, getattr(cached, "__module__", None), getattr(cached, "__qualname__", None))
    if named and named.module != "__main__" and not locality.is_local(named.module):
        return named
    function, options = cached.__wrapped__, cached.cache_parameters()
    attributes = flatten(item for item in sorted(vars(cached).items()) if item[0] != "cache_parameters")
    entries = _entries(cached, options["typed"]) if type(function) is FunctionType else []
    # A cached client is simply made again.
    kept = (part for entry in entries if not isinstance(describe_result(entry[2]), Handle) for part in entry)
    return Shape(make_cached, (function, options["maxsize"], options["typed"]), fill_cached, (attributes, *kept))


def describe_loop_bound(primitive: Any) -> Shape:
    """A lock, event, semaphore or queue of asyncio's."""
    shape = objects.as_attributes(primitive, frozenset({"_loop"}))
    attributes = shape.state[0]
    if not attributes.get("_waiters", True):  # None until the first wait, and empty after it
        shape.key = (type(primitive), *flatten(each for each in attributes.items() if each[0] != "_waiters"))
    return shape


def may_be_compiled(cls: Any) -> bool:
    is_native = objects.native_base(cls) is not object and cls.__dictoffset__ != 0
    return is_native and locality.defines(cls, "__call__") and not locality.is_users(cls)


def make_as_pickled(compared: object, pickled: Any) -> Any:
    """For a shape that has an `AsPickled` as its hint."""
    return pickled


def describe_compiled(otherwise: Describer, compiled: Any) -> Description:
    """A native wrapper stands for the user's function under it, and for the statement that gave it its options."""
    function = object.__getattribute__(compiled, "__dict__").get("__wrapped__")
    home = function.__module__ if type(function) is FunctionType else None
    if not (home == "__main__" or locality.is_local(home)):
        return otherwise(compiled)
    if _shows(shape := otherwise(compiled), function):
        return shape
    key = type(compiled), function, Handle(handles.a(compiled), origin=Origin.MADE)
    return Shape(make_as_pickled, (home,), key=key, hints=(AsPickled(compiled),), frozen=True)


def _shows(shape: Description, function: object) -> bool:
    """Whether its own pickling has the function among its parts, and not in bytes that no walk can enter."""
    parts = [*shape.args, *shape.state] if type(shape) is Shape else []
    parts += [part for each in parts if type(each) is dict for part in each.values()]
    return any(part is function for part in parts)


class AsPickled:
    """Is saved as what it holds would pickle itself. A fingerprint never asks for that."""

    __slots__ = ("obj",)  # in a dict it would look like a part that pickling leaves out

    def __init__(self, obj: object) -> None:
        self.obj = obj


def describe_as_pickled(wrapper: AsPickled) -> Description:
    return objects.by_pickling(wrapper.obj)
