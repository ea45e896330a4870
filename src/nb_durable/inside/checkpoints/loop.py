"""`durable.loop`: a loop that is checkpointed like any other, but at a chosen interval, and with a progress bar."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from nb_durable.errors import DurableError, Problem
from nb_durable.inside.context import current_context

T = TypeVar("T")


class loop(Generic[T]):
    """Iterate in a `for` at a step's top level. `every=N` checkpoints after each N items, whatever that costs."""

    def __init__(self, iterable: Iterable[T], *, every: int | None = None) -> None:
        if every is not None and (not isinstance(every, int) or every < 1):
            raise DurableError(Problem.USAGE, f"every={every!r} is not a whole number of 1 or more.")
        context, caller = current_context(), sys._getframe(1)
        if context and caller.f_code.co_flags & inspect.CO_OPTIMIZED:
            message = "durable.loop cannot save a function's local variables. Move the loop to the step's top level."
            raise DurableError(Problem.USAGE, message)
        self.iterable, self.every = iterable, every
        self.is_taken = False  # by a loop of the cell, which makes its checkpoints and sets these three
        self.done, self.has_bar = 0, False
        self.total: int | None = None
        self._in_magic = caller.f_code.co_filename.startswith(("<timed", "<magic"))
        if context and context.on_explicit_loop:
            context.on_explicit_loop()

    def __len__(self) -> int:
        return len(self.iterable)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[T]:
        __tracebackhide__ = True
        if context := current_context():
            if not context.in_step:
                context.notes.add("durable.loop makes no checkpoints in a plain cell: start the cell with `%%step`")
            elif self._in_magic:
                context.notes.add("durable.loop makes no checkpoints under a magic such as `%%time`")
            elif context.on_explicit_loop and not self.is_taken:
                raise DurableError(
                    Problem.USAGE,
                    "durable.loop skips finished items, so a `for` statement must take them from it directly. "
                    "Put whatever wraps it inside: `for item in durable.loop(map(clean, items))`.",
                )
        if not (context and self.is_taken):
            yield from self.iterable
            return
        label = "" if self.has_bar else "loop"
        with context.showing_bar():
            for item in self.iterable:
                context.forget_shared_streams()
                yield item
                context.forget_shared_streams()
                self.done += 1
                context.progress(label, self.done, self.total)
            context.progress(label, self.done, self.done, final=True)
