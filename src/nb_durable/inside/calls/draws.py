"""What one call draws from the seeded global streams, while other tasks may be drawing too."""

from __future__ import annotations

import time
import types
from collections.abc import Awaitable, Callable, Generator
from typing import Any

from nb_durable.inputs import InputKey

States = dict[InputKey, object]


class Draws:
    """`basis` is what the streams must be for its record to hold. `moved` has each as the call last left it."""

    __slots__ = ("_look", "_since", "at", "basis", "moved", "unordered")

    def __init__(self, look: Callable[[], States], now: States, shared: States | None) -> None:
        """Tasks and threads draw in any order, so their calls rest on `shared`: the streams when the first began."""
        self._look, self._since = look, now
        self.basis, self.unordered = shared or now, shared is not None
        self.moved: States = {}
        self.at = 0.0

    def note(self) -> None:
        now = self._look()
        if moved := {name: now[name] for name, state in self._since.items() if state != now.get(name, state)}:
            self.moved, self.at = self.moved | moved, time.time()
        self._since = now

    @types.coroutine
    def follow(self, awaitable: Awaitable[Any]) -> Generator[Any, Any, Any]:
        """Await it. A task runs alone between two awaits, so what is drawn there is its own."""
        __tracebackhide__ = True
        steps = awaitable.__await__()
        resume: Callable[[Any], Any] = steps.send
        given = None
        while True:
            self._since = self._look()
            try:
                signal = resume(given)
            except StopIteration as end:
                return end.value
            finally:
                self.note()
            try:
                resume, given = steps.send, (yield signal)
            except BaseException as error:
                resume, given = steps.throw, error
