"""`durable.loop`: checkpoints a step between iterations, and skips the finished ones on resume."""

from __future__ import annotations

import inspect
import itertools
import operator
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

from xxhash import xxh3_128_hexdigest

from nb_durable.errors import DurableError, DurableStop, Problem
from nb_durable.faults import contained
from nb_durable.inside.checkpoints.basis import Bases
from nb_durable.inside.checkpoints.checkpoint import Checkpoint
from nb_durable.inside.checkpoints.code import drives_a_for, place_of
from nb_durable.inside.checkpoints.items import Items, items_of
from nb_durable.inside.context import CallContext, current_context
from nb_durable.inside.value_traits import library_of
from nb_durable.session.background import Jobs
from nb_durable.state import Unrestorable

T = TypeVar("T")
_SHARE = 0.04  # of the loop's time; the promise is 5%
# Until one has been timed, a checkpoint is taken to cost this, or so many times a look at the loop's variables.
_FIRST_GUESS, _WRITE_TO_LOOK = 0.003, 3
_ENDINGS_KEPT = 8  # loops in one step whose last checkpoint is made whatever it costs


class loop(Generic[T]):
    """Iterate in a `for` at a step's top level. `every=N` checkpoints after each N items, whatever that costs."""

    def __init__(self, iterable: Iterable[T], *, every: int | None = None) -> None:
        if every is not None and (not isinstance(every, int) or every < 1):
            raise DurableError(Problem.USAGE, f"every={every!r} is not a whole number of 1 or more.")
        caller = sys._getframe(1)
        if current_context() and caller.f_code.co_flags & inspect.CO_OPTIMIZED:
            message = "durable.loop cannot save a function's local variables. Move the loop to the step's top level."
            raise DurableError(Problem.USAGE, message)
        self._iterable, self._every, self._place = iterable, every, place_of(caller)

    def __len__(self) -> int:
        return len(self._iterable)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[T]:
        context = current_context()
        if context is None:
            return iter(self._iterable)
        if not context.in_step:
            context.notes.add("durable.loop makes no checkpoints in a plain cell: start the cell with `%%step`")
            return iter(self._iterable)
        caller, bar = sys._getframe(1), None
        if caller.f_globals.get("__name__") == "tqdm.asyncio":  # tqdm.auto asks early, in case an `async for` follows
            return itertools.chain(self)
        while caller.f_back and caller.f_globals.get("__name__", "").startswith("tqdm"):
            caller, bar = caller.f_back, caller.f_locals.get("self", caller)
        if caller.f_code.co_flags & inspect.CO_OPTIMIZED or not drives_a_for(caller, self._place, bar):
            raise DurableError(
                Problem.USAGE,
                "durable.loop skips finished items, so a `for` statement must take them from it directly. "
                "Put whatever wraps it inside: `for item in durable.loop(map(clean, items))`.",
            )
        return context.part(Loops).run(self._iterable, self._every, caller.f_lineno, bar is not None)


class Loops:
    """The checkpointed loops of one execution, which share one allowance of time."""

    def __init__(self, context: CallContext) -> None:
        self._context = context
        self._count, self._above = 0, ""  # how many have ended, and a digest of where
        self._active = False
        self._began, self._spent, self._cost = time.perf_counter(), 0.0, _FIRST_GUESS

    def run(self, iterable: Any, every: int | None, line: int, has_bar: bool) -> Iterator[Any]:
        __tracebackhide__ = True
        context, start, began = self._context, self._context.start, time.perf_counter()
        bases: Bases | None = context.parts.get(Bases)
        checkpoint = bar = total = None
        if start and start.reading and bases and not self._active:  # an outer loop's checkpoints cover this one
            basis = bases.at(line)
            with contained(lambda fault: context.notes.add(f"the loop makes no checkpoints: {fault}")):
                bar = iterable if any(library_of(kind) == "tqdm" for kind in type(iterable).__mro__) else None
                source = iterable if bar is None else bar.iterable
                total = (getattr(bar, "total", None) or operator.length_hint(source)) or None
                made_here = basis.prefix.sources is None or bool(basis.prefix.sources & basis.code.binds)
                make_items = items_of(source, context.session.scope, line in basis.prefix.counted, made_here)
                checkpoint = Checkpoint(context, start, basis, self._count, self._above)
        if checkpoint is None:
            yield from iterable
            return
        self._jobs = Jobs(context.session.background)
        self._spent += (looking := time.perf_counter() - began)
        self._cost = max(self._cost, _WRITE_TO_LOOK * looking)
        items = make_items()
        self._active = True
        try:
            self._resume(checkpoint, items)
            with context.showing_bar():
                label = "" if has_bar or bar is not None else "loop"
                yield from self._drive(checkpoint, items, every, total, bar, label)
        finally:
            self._active, self._count = False, self._count + 1
            self._above = xxh3_128_hexdigest(f"{self._above} {items.summary()}".encode())
            if bar is not None:
                bar.close()

    def _resume(self, checkpoint: Checkpoint, items: Items) -> None:
        if not checkpoint.done:
            return
        obstacles: list[str | None] = []
        with contained(obstacles.append):
            obstacles.append(checkpoint.obstacle())
        if obstacles[0]:
            return self._context.notes.add(f"the loop started over: {obstacles[0]}")
        items.skip(checkpoint.done)
        try:
            checkpoint.restore(items)
        except Unrestorable as error:
            items.unskip()
            return self._context.notes.add(f"the loop started over: {error}")
        self._began, self._spent = time.perf_counter(), 0.0
        return self._context.notes.add(f"the loop went on after {items.done:,} finished iterations")

    def _drive(
        self, checkpoint: Checkpoint, items: Items, every: int | None, total: int | None, bar: Any, label: str
    ) -> Iterator[Any]:
        __tracebackhide__ = True
        context, resumed, saved = self._context, items.done, items.done
        if bar is not None:
            bar.update(resumed)
        for item in items:
            context.forget_shared_streams()
            yield item
            context.forget_shared_streams()
            items.done += 1
            if checkpoint.able and items.was_changed():
                self._withdraw(checkpoint, resumed)
            if checkpoint.able and (items.done % every == 0 if every else self._can_afford()):
                self._save(checkpoint, items, total)
                saved = items.done
            if bar is not None:
                bar.update()
            context.progress(label, items.done, total)
        # The last one lets a longer range go on from here; the step's own record then shares its chunks.
        if checkpoint.able and items.done > saved and (self._count < _ENDINGS_KEPT or self._can_afford()):
            self._save(checkpoint, items, total)
        context.progress(label, items.done, items.done, final=True)

    def _can_afford(self) -> bool:
        """This checkpoint, and the one at the loop's end."""
        return self._spent + 2 * self._cost <= _SHARE * (time.perf_counter() - self._began)

    def _save(self, checkpoint: Checkpoint, items: Items, total: int | None) -> None:
        began = time.perf_counter()
        if self._context.session.interrupts.pending:
            checkpoint.stop("it was interrupted")
        elif items.fault:
            checkpoint.stop(items.fault)
        elif not (self._jobs.unfinished() or checkpoint.is_disturbed()):
            with contained(checkpoint.stop):
                checkpoint.save(items, total)
        self._cost = time.perf_counter() - began
        self._spent += self._cost

    def _withdraw(self, checkpoint: Checkpoint, resumed: int) -> None:
        why = "it changes items that come from a generator (loop over a list of them)"
        checkpoint.withdraw(why)
        if resumed:
            message = f"the loop cannot go on from its checkpoint: {why}. Run All, and it will start over."
            raise self._context.halt(DurableStop(Problem.NOT_ALLOWED, message))
