"""What identifies a write's arguments: their data alone, so that no edit to the notebook's code changes a key."""

from __future__ import annotations

import enum
import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nb_durable.errors import DurableError, Problem
from nb_durable.state import Scope, Unsaveable

_ATOMS = frozenset({int, float, complex, bool, str, bytes, type(None)})


def identify(
    scope: Scope, function: Callable[..., Any], key: Callable[..., Any] | None, args: Sequence[Any], kwargs: Any
) -> str:
    if key:
        return scope.fingerprint(_data(scope, key(*args, **kwargs), ()))
    try:
        # By position, so that neither `to=` in the call nor a renamed parameter makes another write.
        bound = inspect.signature(function).bind(*args, **kwargs)
        args, kwargs = bound.args, bound.kwargs
    except ValueError:
        pass  # a built-in with no signature
    return scope.fingerprint(_data(scope, (*args, dict(kwargs)), ()))


def _data(scope: Scope, value: Any, within: tuple[int, ...]) -> object:
    """A tree of tuples and atoms that shares nothing and holds no code."""
    kind = type(value)
    if kind in _ATOMS:
        return value
    if id(value) in within:
        return ("again", within.index(id(value)))
    if len(within) > 100:
        raise DurableError(Problem.USAGE, "a write's arguments are nested over 100 deep. Give it a `key=`.")
    within = (*within, id(value))
    if isinstance(value, type | types.FunctionType | types.MethodType | types.ModuleType):
        return ("named", value.__name__)
    if isinstance(value, enum.Enum):
        return (kind.__name__, value.name)
    if isinstance(value, list | tuple):
        return (kind.__name__, *(_data(scope, item, within) for item in value))
    if isinstance(value, set | frozenset) or kind is dict or (isinstance(value, Mapping) and not hasattr(value, "loc")):
        items = value.items() if isinstance(value, Mapping) else value
        return (kind.__name__, *sorted(scope.fingerprint(_data(scope, item, within)) for item in items))
    if kind.__module__ == "__main__":
        base = value.__getnewargs__() if isinstance(value, str | int | float | bytes) else None
        return (kind.__name__, base, _data(scope, _fields(value), within))
    try:
        scope.dumps(value)
    except Unsaveable:
        return (kind.__name__,)  # a client or a connection is the way to the write, not part of it
    return (kind.__name__, scope.fingerprint(value))


def _fields(value: object) -> dict[str, object]:
    state: Any = object.__getstate__(value)
    return {k: v for part in (state if isinstance(state, tuple) else [state]) for k, v in (part or {}).items()}
