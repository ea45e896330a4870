"""The native classes of sqlite3 and psycopg2 take no patches, so hooked subclasses stand in for them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from nb_durable.observe.hooking import Hook, Listener, hooked


def subclass(base: type, methods: dict[str, Any], slots: tuple[str, ...] = ()) -> type:
    """A class that passes for `base`, with these methods in place of its own."""
    body = {name: functools.wraps(getattr(base, name))(method) for name, method in methods.items()}
    return type(base.__name__, (base,), body | {"__module__": base.__module__, "__slots__": slots})


def hooked_methods(base: type, hooks: Mapping[str, Hook], listener: Listener) -> dict[str, Any]:
    return {name: hooked(getattr(base, name), name, hook, listener) for name, hook in hooks.items()}


def cursor_subclasses(hooks: Mapping[str, Hook], listener: Listener) -> Callable[[Any], Any]:
    """Gives the hooked subclass of a cursor class. A factory that is no class stays as it is."""
    return functools.cache(
        lambda base: subclass(base, hooked_methods(base, hooks, listener)) if isinstance(base, type) else base
    )
