"""Replaces attributes of other people's modules, classes and objects, and puts them back."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

_INHERITED = object()


class Patcher:
    def __init__(self) -> None:
        self._made: list[tuple[Any, str, Any, Any]] = []

    def put(self, owner: Any, name: str, replacement: Any) -> Any:
        """Returns what stood there."""
        original, own = getattr(owner, name), vars(owner).get(name, _INHERITED)
        setattr(owner, name, replacement)
        self._made.append((owner, name, own, replacement))
        return original

    def around(self, owner: object, name: str, call: Callable[..., Any]) -> None:
        """Have `owner.name(…)` go through `call(original, …)`."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            return call(original, *args, **kwargs)

        if isinstance(owner, ModuleType):  # so that it pickles by name, and a worker gets the real function
            wrapper.__module__, wrapper.__qualname__ = owner.__name__, name
        self.put(owner, name, wrapper)

    def after(self, owner: object, name: str, note: Callable[..., object]) -> None:
        """Call `note` with the same arguments whenever `owner.name(…)` has succeeded."""

        def call(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            result = original(*args, **kwargs)
            note(*args, **kwargs)
            return result

        self.around(owner, name, call)

    def undo(self) -> None:
        while self._made:
            owner, name, before, replacement = self._made.pop()
            if vars(owner).get(name) is not replacement:
                continue  # somebody has wrapped ours, and still calls it
            if before is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, before)
