"""Tells data, which a notebook computes with, from the tools that it reaches the world through."""

from __future__ import annotations

import asyncio
import functools
import inspect
import re
import sys
import types
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from enum import Enum
from typing import Any

from nb_durable.locality import defines, is_users
from nb_durable.state.describers import connections
from nb_durable.state.describers.by_name import describer_by_name
from nb_durable.state.graph.walk import Walk

_TOOL_LIBRARIES = frozenset(
    {"_thread", "threading", "asyncio", "concurrent", "multiprocessing", "logging", "tqdm", "rich", "ipywidgets"}
    | {"smtplib", "ftplib", "imaplib", "boto3", "botocore", "sqlite3", "tenacity"}
)
_DATA_LIBRARIES = frozenset(
    {"builtins", "collections", "itertools", "types", "argparse", "queue"} | {"numpy", "pandas", "polars"}
)
# The keys of writes leave out arguments of such classes. Keys must never move, so neither may this.
_CLIENT = re.compile(r"(?i:client|connection|connector|transport)$|(?:ConnectionPool|PoolManager|Channel|Session)$")
_DATA_MARKS = ("__dataclass_fields__", "__pydantic_fields__", "__attrs_attrs__")
_SIGNS_OF_DATA = ("__setitem__", "append", "getvalue", "fit", "state_dict")
CONSTANT = frozenset({int, float, complex, bool, str, bytes, range, type(None)})
CODE = (type, types.FunctionType, types.BuiltinFunctionType, types.MethodType, types.ModuleType)
Accessors = tuple[Callable[[Any], Any], Callable[[Any, Any], object]]
# Random generators by module and class: how to get and how to set their state.
_GENERATORS: dict[tuple[str, str], Accessors] = {
    ("random", "Random"): (lambda g: g.getstate(), lambda g, state: g.setstate(state)),
    ("numpy.random", "RandomState"): (lambda g: g.get_state(), lambda g, state: g.set_state(state)),
    ("numpy.random", "Generator"): (lambda g: g.bit_generator.state, lambda g, s: setattr(g.bit_generator, "state", s)),
    ("torch", "Generator"): (lambda g: g.get_state(), lambda g, state: g.set_state(state)),
}


def library_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _is_called_a_client(kind: type) -> bool:
    is_marked = any(defines(kind, mark) for mark in _DATA_MARKS) or issubclass(
        kind, dict | tuple | Enum | BaseException
    )
    return not (is_marked or is_users(kind)) and any(_CLIENT.search(each.__name__) for each in kind.__mro__)


def is_tool(kind: type) -> bool:
    """A client, a lock, a logger, a bar: the way to a write, and no part of it."""
    return library_of(kind) in _TOOL_LIBRARIES or _is_called_a_client(kind)


def is_or_holds_a_tool(value: object, namespace: dict[str, Any]) -> bool:
    """For a value that can be saved: whether a write is still to take it for a client."""
    walk = Walk(namespace, saving=True)
    walk.add("", value)
    return any(
        _is_called_a_client(kind) and not describer_by_name(kind, {}) for kind in {type(n.obj) for n in walk.nodes()}
    )


def keeps_only_bookkeeping(value: object) -> bool:
    """Whether a change to it is not worth a word to the user."""
    return library_of(type(value)) in _TOOL_LIBRARIES or connections.holds_connection(value)


def is_data(kind: type) -> bool:
    """A container, a model, an iterator, or an instance of the user's own class."""
    if issubclass(kind, CODE):
        return False
    if library_of(kind) in _DATA_LIBRARIES or is_users(kind):
        return True
    return any(hasattr(kind, sign) for sign in _SIGNS_OF_DATA) and not is_tool(kind)


def is_library_model(value: Any) -> bool:
    """A network made only of a library's layers. What it has learnt is in arrays; the rest is its own bookkeeping."""
    is_network = all(defines(type(value), name) for name in ("state_dict", "parameters", "modules"))
    return is_network and not any(is_users(type(layer)) for layer in (value, *value.modules()))


def is_recorded(value: object) -> bool:
    """Whether it is the very wrapper that `durable.step` makes. A decorator above ours only copies its attributes."""
    return type(value) is types.FunctionType and value.__code__.co_qualname.startswith("make_step.<locals>.recorded")


def generator_accessors(kind: type) -> Accessors | None:
    for (module, name), accessors in _GENERATORS.items():
        if kind is getattr(sys.modules.get(module), name, None):
            return accessors
    return None


def is_async(function: Any) -> bool:
    with suppress(Exception):  # a callable object may raise at any question, and can still be called
        return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
    return False


def finish(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a sync or async function where nothing can be awaited: the kernel's own loop is busy with this very cell."""
    __tracebackhide__ = True
    value = function(*args, **kwargs)
    if type(value) is not types.CoroutineType:
        return value
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(copy_context().run, asyncio.run, value).result()


def is_generator(function: Any) -> bool:
    with suppress(Exception):
        return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    return False


def name_of(function: Any) -> str:
    with suppress(Exception):
        function = getattr(function, "func", function)  # a partial
        return str(function.__name__)
    return type(function).__name__


def decorate(wrapper: Any, function: Any) -> Any:
    """`functools.wraps`, except that the wrapper's own attributes stand."""
    own = dict(vars(wrapper))
    with suppress(Exception):
        functools.update_wrapper(wrapper, function)
    vars(wrapper).update(own)
    return wrapper
