"""Wrappers that tell us when a rarely called function is called, and that can be taken off again."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any


class Spies:
    def __init__(self) -> None:
        self._placed: list[tuple[object, str, object, object]] = []

    def around(self, owner: object, name: str, call: Callable[..., Any]) -> None:
        """Have `owner.name(…)` go through `call(original, …)`."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def spy(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            return call(original, *args, **kwargs)

        if isinstance(owner, ModuleType):  # so that it pickles by name, and a worker gets the real function
            spy.__module__, spy.__qualname__ = owner.__name__, name
        setattr(owner, name, spy)
        self._placed.append((owner, name, original, spy))

    def after(self, owner: object, name: str, note: Callable[..., object]) -> None:
        """Call `note` with the same arguments whenever `owner.name(…)` has succeeded."""

        def call(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            result = original(*args, **kwargs)
            note(*args, **kwargs)
            return result

        self.around(owner, name, call)

    def remove(self) -> None:
        while self._placed:
            owner, name, original, spy = self._placed.pop()
            if getattr(owner, name) is spy:  # else someone has wrapped ours, and it has to stay
                setattr(owner, name, original)


def importing() -> bool:
    """Whether this thread is in the middle of an import."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_name != "_load_unlocked":
        frame = frame.f_back
    return frame is not None
