"""`durable.loop`: checkpoints a step between iterations, and skips the finished ones on resume."""

from __future__ import annotations

import inspect
import itertools
import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import xxhash

from nb_durable.engine.checkpoint import Basis, Checkpoint
from nb_durable.engine.frame import Frame, current_frame
from nb_durable.engine.loop_code import Prefix, drives_a_for, prefixes
from nb_durable.errors import DurableError, Problem
from nb_durable.state import Scope, Unrestorable

if TYPE_CHECKING:
    from nb_durable.engine.visit import Visit

T = TypeVar("T")
_SHARE = 0.04  # of the loop's time goes to checkpoints; the promise is 5%
_FIRST_GUESS = 0.004  # seconds that a checkpoint takes, until one has been timed


class loop(Generic[T]):
    """Iterate in a `for` at a step's top level. `every=N` checkpoints after each N items, whatever that costs."""

    def __init__(self, iterable: Iterable[T], *, every: int | None = None) -> None:
        if every is not None and (not isinstance(every, int) or every < 1):
            raise DurableError(Problem.USAGE, f"every={every!r} is not a whole number of 1 or more.")
        caller = sys._getframe(1)
        if current_frame() and caller.f_code.co_flags & inspect.CO_OPTIMIZED:
            message = "durable.loop cannot save a function's local variables. Move the loop to the step's top level."
            raise DurableError(Problem.USAGE, message)
        self._iterable, self._every, self._made_at = iterable, every, caller.f_lasti

    def __len__(self) -> int:
        return len(self._iterable)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[T]:
        frame = current_frame()
        if frame is None:
            return iter(self._iterable)
        if frame.visit is None:
            frame.notes.append("durable.loop makes no checkpoints in a plain cell: start the cell with `%%step`")
            return iter(self._iterable)
        caller = sys._getframe(1)
        while caller.f_back and caller.f_globals.get("__name__", "").startswith("tqdm"):
            caller = caller.f_back
        if caller.f_code.co_flags & inspect.CO_OPTIMIZED or not drives_a_for(caller, self._made_at):
            raise DurableError(
                Problem.USAGE,
                "durable.loop skips finished items, so a `for` statement must take them from it directly. "
                "Put enumerate, zip and the like inside: `for i, item in durable.loop(enumerate(items))`.",
            )
        loops: Loops = frame.part(Loops)
        return loops.run(self._iterable, self._every, caller.f_lineno)


def bases(visit: Visit) -> list[Basis]:
    """What each loop's code reads must be taken before the body executes."""
    found = []
    for prefix in prefixes(visit.cell.python) if "loop" in visit.cell.python else ():
        code = visit.runtime.analyse(prefix.source)
        found.append(Basis(prefix, code.digest, visit.runtime.scope.read(code)))
        found[-1].reading.begin()
    return found


class Loops:
    """The checkpointed loops of one execution."""

    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self._finished: list[str] = []
        self._active = False

    def run(self, iterable: Iterable[T], every: int | None, line: int) -> Iterator[T]:
        if self._active:  # the outer loop's checkpoints cover this one
            yield from iterable
            return
        frame, visit = self._frame, self._frame.visit
        assert visit
        whole = Basis(Prefix(range(0), "", visit.cell.python, frozenset()), visit.cell.digest, visit.reading)
        basis = next((basis for basis in visit.bases if line in basis.prefix.lines), whole)
        items = _Items(frame.runtime.scope, iterable)
        self._active = True
        try:
            yield from _drive(frame, Checkpoint(frame, visit, basis, self._finished), items, every)
        finally:
            self._active = False
            self._finished.append(items.summary())


class _Items:
    """An iterable, with a digest of the items that are finished."""

    def __init__(self, scope: Scope, iterable: Any) -> None:
        self._scope, self._iterable = scope, iterable
        self.has_bar = type(iterable).__module__.startswith("tqdm")
        self.total = getattr(iterable, "total", None) if self.has_bar else _length(iterable)
        self.done = 0
        self._hash = None if isinstance(iterable, range) else xxhash.xxh3_128()
        self._ahead: Iterator[Any] | None = None
        self._skipped: list[Any] | None = None

    def summary(self) -> str:
        return f"{self.done} {self._hash.hexdigest() if self._hash else list(self._iterable[: min(self.done, 2)])}"

    def _note(self, item: object) -> None:
        if self._hash:
            self._hash.update((f"{item}," if type(item) is int else self._scope.fingerprint(item)).encode())

    def __iter__(self) -> Iterator[Any]:
        for item in self._ahead or self._iterable:
            self._note(item)
            yield item

    def skip(self, count: int) -> None:
        if isinstance(self._iterable, range):
            self.done, self._ahead = len(self._iterable[:count]), iter(self._iterable[count:])
            return
        # Items that cannot be had again are held, in case they turn out not to be the recorded ones.
        source = self._iterable.iterable if self.has_bar else self._iterable
        self._skipped = [] if isinstance(source, Iterator) or not isinstance(source, Sized) else None
        self._streams = self._scope.process.seeded_streams()
        self._ahead = iter(self._iterable)
        for item in itertools.islice(self._ahead, count):
            self._note(item)
            self.done += 1
            if self._skipped is not None:
                self._skipped.append(item)

    def unskip(self) -> None:
        if self._hash:
            self._hash.reset()
            if self._skipped is None:
                self._scope.process.set_streams(self._streams)  # a shuffle must come out as it first did
        self._ahead = None if self._skipped is None else itertools.chain(self._skipped, self._ahead or ())
        self.done = 0

    def release(self) -> None:
        self._skipped = None


def _length(iterable: object) -> int | None:
    try:
        return len(iterable)  # type: ignore[arg-type]
    except (TypeError, OverflowError):
        return None


def _drive(frame: Frame, checkpoint: Checkpoint, items: _Items, every: int | None) -> Iterator[Any]:
    _resume(frame, checkpoint, items)
    clock, saved, bar = time.perf_counter, items.done, "" if items.has_bar else "loop"
    began, spent, cost = clock(), 0.0, _FIRST_GUESS
    for item in items:
        yield item
        items.done += 1
        now = clock()
        if items.done % every == 0 if every else spent + cost <= _SHARE * (now - began):
            checkpoint.save(items.done, items.total, items.summary())
            saved, cost = items.done, clock() - now
            spent += cost
        frame.progress(bar, items.done, items.total)
    # The last one lets a longer range go on from here; the step's own record then shares its chunks.
    if items.done > saved:
        checkpoint.save(items.done, items.total, items.summary())
    frame.progress(bar, items.done, items.done, final=True)


def _resume(frame: Frame, checkpoint: Checkpoint, items: _Items) -> None:
    if not checkpoint.done:
        return
    if obstacle := checkpoint.obstacle():
        frame.notes.append(f"the loop started over: {obstacle}")
        return
    items.skip(checkpoint.done)
    try:
        checkpoint.restore(items.summary())
        frame.notes.append(f"the loop went on after {items.done:,} finished iterations")
    except Unrestorable as error:
        items.unskip()
        frame.notes.append(f"the loop started over: {error}")
    items.release()
