"""Tells data, which a notebook computes with, from the tools that it reaches the world through."""

from __future__ import annotations

import asyncio
import functools
import inspect
import sys
import types
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any

from nb_durable.locality import is_users
from nb_durable.state.describers.handles import is_client

_TOOL_LIBRARIES = frozenset(
    {"_thread", "threading", "asyncio", "concurrent", "multiprocessing", "logging", "tqdm", "rich", "ipywidgets"}
    | {"smtplib", "ftplib", "imaplib", "boto3", "botocore", "sqlite3", "tenacity"}
)
_DATA_LIBRARIES = frozenset(
    {"builtins", "collections", "itertools", "types", "argparse", "queue"} | {"numpy", "pandas", "polars"}
)
_SIGNS_OF_DATA = ("__setitem__", "append", "getvalue", "fit", "state_dict")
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


def is_tool(kind: type) -> bool:
    """A client, a lock, a logger, a bar: its inner state means nothing to the notebook."""
    return library_of(kind) in _TOOL_LIBRARIES or is_client(kind)


def is_data(kind: type) -> bool:
    """A container, a model, an iterator, or an instance of the user's own class."""
    if issubclass(kind, CODE):
        return False
    if library_of(kind) in _DATA_LIBRARIES or is_users(kind):
        return True
    return any(hasattr(kind, sign) for sign in _SIGNS_OF_DATA) and not is_tool(kind)


def generator_accessors(kind: type) -> Accessors | None:
    for (module, name), accessors in _GENERATORS.items():
        if kind is getattr(sys.modules.get(module), name, None):
            return accessors
    return None


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def finish(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a sync or async function where nothing can be awaited: the kernel's own loop is busy with this very cell."""
    __tracebackhide__ = True
    value = function(*args, **kwargs)
    if not inspect.iscoroutine(value):
        return value
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(copy_context().run, asyncio.run, value).result()


def is_generator(function: Any) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def name_of(function: Any) -> str:
    function = getattr(function, "func", function)  # a partial
    return str(getattr(function, "__name__", type(function).__name__))


def decorate(wrapper: Any, function: Any) -> Any:
    """`functools.wraps`, except that the wrapper's own attributes stand."""
    own = dict(vars(wrapper))
    vars(functools.update_wrapper(wrapper, function)).update(own)
    return wrapper
