"""Types of the standard library, and of IPython, that pickle wrongly or not at all."""

from __future__ import annotations

import contextvars
import functools
import re
import struct
import weakref
from typing import Any

from nb_durable.state.describers import handles, objects
from nb_durable.state.describers.containers import entries, flatten, in_order, items_of
from nb_durable.state.values import library
from nb_durable.state.values.shape import Describer, Handle, Shape, call

_DISPATCHER = getattr(functools.singledispatch(repr), "__code__", None)
_CACHE_OF = "_nb_durable_cache_of"


class _Gone:
    pass


def make_reference(kind: Any, *target: Any) -> Any:
    return kind(target[0] if target else _Gone())


def _describe_reference(reference: Any) -> Shape:
    target = reference()
    kind = weakref.WeakMethod if isinstance(reference, weakref.WeakMethod) and target is not None else weakref.ref
    return Shape(make_reference, (kind,) if target is None else (kind, target), value=True)


class _Unwrapper:
    """A weak proxy has no accessor for its target, but handles an operator by applying it again to that target."""

    def __matmul__(self, other: object) -> Any:
        return NotImplemented if type(other) in weakref.ProxyTypes else (other,)


def _describe_proxy(proxy: Any) -> Shape:
    try:
        target = _Unwrapper() @ proxy
    except ReferenceError:
        target = ()
    return Shape(make_reference, (weakref.proxy, *target), value=True)


def fill_mapping(mapping: Any, *flat: Any) -> None:
    mapping.clear()
    mapping.update(items_of(flat))


def fill_weak_set(members: Any, *items: Any) -> None:
    members.clear()
    members.update(items)


def note_dispatcher(function: Any) -> None:
    """Have the cache of a `singledispatch` function, which every call may add to, stand for what is registered."""
    if function.__code__ == _DISPATCHER:  # a restored one has a copy
        vars(function._clear_cache.__self__)[_CACHE_OF] = function.registry


def fill_cache(cache: Any, *registered: Any) -> None:
    cache.clear()


def _describe_weak_mapping(mapping: Any) -> Shape:
    if registry := vars(mapping).get(_CACHE_OF):
        return Shape(call, (type(mapping),), fill_cache, flatten(registry.items()))
    return Shape(call, (type(mapping),), fill_mapping, entries(mapping.items()))


def make_shell() -> Any:
    return library.find("IPython", "get_ipython")()


def _describe_condition(condition: Any) -> Shape:
    return Shape(call, (type(condition), condition._lock))


def _describe_future(future: Any) -> Any:
    return objects.as_attributes(future) if future.done() else handles.unknown(future)


def make_finished_task(result: Any) -> Any:
    future = library.find("asyncio", "get_event_loop")().create_future()
    future.set_result(result)
    return future


def _describe_task(task: Any) -> Shape:
    if not task.done():
        return handles.unknown(task)
    if task.cancelled() or task._exception is not None:
        return handles.leftover("a task that had failed")
    return Shape(make_finished_task, (task.result(),))


def make_match(pattern: Any, text: Any, start: int, end: int, spans: Any) -> Any:
    for candidate in (pattern.fullmatch(text, start, end), pattern.match(text, spans[0][0], end)):
        if candidate and candidate.regs == spans:
            return candidate
    return next(each for each in pattern.finditer(text, start, end) if each.regs == spans)


def make_context_variable(name: str, *default: Any) -> Any:
    return contextvars.ContextVar(name, default=default[0]) if default else contextvars.ContextVar(name)


def fill_context_variable(variable: Any, *value: Any) -> None:
    if value:
        variable.set(*value)


def _describe_context_variable(variable: Any) -> Shape:
    try:
        default: tuple[Any, ...] = (contextvars.Context().run(variable.get),)
    except LookupError:
        default = ()
    value = (variable.get(),) if variable in contextvars.copy_context() else ()
    return Shape(make_context_variable, (variable.name, *default), fill_context_variable, value, lasting=True)


def fill_local(local: Any, *flat: Any) -> None:
    fill_mapping(vars(local), *flat)


EXACT: dict[type, Describer] = {
    contextvars.ContextVar: _describe_context_variable,
    struct.Struct: lambda each: Shape(struct.Struct, (each.format,), value=True),
    re.Match: lambda found: Shape(
        make_match, (found.re, found.string, found.pos, found.endpos, found.regs), value=True
    ),
    **dict.fromkeys(weakref.ProxyTypes, _describe_proxy),
    weakref.WeakKeyDictionary: _describe_weak_mapping,
    weakref.WeakValueDictionary: _describe_weak_mapping,
    weakref.WeakSet: lambda members: Shape(weakref.WeakSet, (), fill_weak_set, in_order(members)),
    functools.cached_property: objects.as_attributes,
}

BY_NAME: dict[str, Describer] = {
    "subprocess.Popen": lambda child: (
        handles.unknown(child) if child.returncode is None else objects.as_attributes(child)
    ),
    "weakref.ReferenceType": _describe_reference,
    "_thread._local": lambda local: Shape(call, (type(local),), fill_local, flatten(vars(local).items())),
    "threading.Condition": _describe_condition,
    "concurrent.Future": _describe_future,
    "_asyncio.Future": _describe_task,
    "IPython.InteractiveShell": lambda _: Shape(make_shell),
    **dict.fromkeys(
        ("nb_durable.Scope", "nb_durable.Memo", "nb_durable.Walk"), lambda _: Handle("a part of nb_durable")
    ),
}
