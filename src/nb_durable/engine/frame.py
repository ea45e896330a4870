"""What recorded calls and writes need to know about the cell that is executing."""

from __future__ import annotations

import asyncio
import os
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from nb_durable.engine.attempt import Attempt
from nb_durable.engine.cells import Cell
from nb_durable.engine.recording import Deferred
from nb_durable.engine.run import PLAIN, Step
from nb_durable.engine.screen import Screen
from nb_durable.errors import DurableStop
from nb_durable.observe import Seen, file_version

if TYPE_CHECKING:
    from nb_durable.engine.runtime import Runtime
    from nb_durable.engine.visit import Visit

IN_KERNEL = "NB_DURABLE_IN_KERNEL"  # tells a worker process that its writes would go unrecorded
Slot = tuple[str, int]
_PROGRESS_EVERY = 0.25


class Slots:
    """Numbers identical calls and writes. One that raised gives its number to the next."""

    def __init__(self, above: Sequence[Slots] = ()) -> None:
        self.counts: dict[str, int] = {}
        self._free: dict[str, set[int]] = {}
        self._above = above  # plain cells count on from the plain cells above them
        self._lock = threading.Lock()

    def take(self, what: str) -> Slot:
        with self._lock:
            if free := self._free.get(what):
                free.remove(number := min(free))
            else:
                number = self._count(what)
                self.counts[what] = number + 1
        if nest := current_nest.get():
            nest.slots.append((what, number))
        return what, number

    def claim(self, slots: Iterable[Slot]) -> None:
        """Count what a replayed call took when it was made."""
        with self._lock:
            for what, number in slots:
                count = self._count(what)
                self._free.setdefault(what, set()).update(range(count, number))
                self._free[what].discard(number)
                self.counts[what] = max(count, number + 1)

    def release(self, slots: Iterable[Slot]) -> None:
        with self._lock:
            for what, number in slots:
                self._free.setdefault(what, set()).add(number)

    def snapshot(self) -> dict[str, int]:
        with self._lock:
            counts = dict(self.counts)
            for what, free in self._free.items():
                while counts[what] - 1 in free:
                    counts[what] -= 1
            return counts

    def _count(self, what: str) -> int:
        if what in self.counts or not self._above:
            return self.counts.get(what, 0)
        return max(slots.counts.get(what, 0) for slots in self._above)


@dataclass
class Nest:
    """What happens inside one recorded call, and must happen again when it is replayed."""

    slots: list[Slot] = field(default_factory=list)
    deferred: list[Deferred] = field(default_factory=list)


current_nest: ContextVar[Nest | None] = ContextVar("nb_durable_nest", default=None)
# Set in a `map` worker, which has no journal: its spend goes home with the result.
remote_spend: ContextVar[list[dict[str, float]] | None] = ContextVar("nb_durable_spend", default=None)


class Frame:
    """One execution of a step's body, or of a plain cell."""

    def __init__(
        self, runtime: Runtime, cell: Cell, screen: Screen, visit: Visit | None = None, above: Sequence[Slots] = ()
    ) -> None:
        self.runtime, self.cell, self.screen, self.visit = runtime, cell, screen, visit
        self.slots = Slots(above)
        self.deferred: list[Deferred] = []
        self.notes: list[str] = []
        self.stop: DurableStop | None = None
        self.budget: dict[str, float] | None = None
        self.parts: dict[type, Any] = {}  # the state of calls, writes and loops, each made on first use
        self.thread = threading.current_thread()
        self.task = running_task()
        self._inherited = Seen()
        self.has_bar = False  # a map or a loop is reporting progress, so single calls need not
        self._drawn = False
        self._shown = time.monotonic()

    @property
    def attempt(self) -> Attempt:
        return self.visit.attempt if self.visit else self.runtime.join()

    @property
    def step(self) -> Step:
        return self.visit.step if self.visit else self.attempt.run.step(PLAIN)

    @property
    def ordered(self) -> bool:
        """Whether the caller is the cell's own thread and task, so that its acts come in a fixed order."""
        return threading.current_thread() is self.thread and running_task() is self.task

    def part(self, kind: type[Any]) -> Any:
        if kind not in self.parts:
            with self.runtime.lock:
                if kind not in self.parts:
                    self.parts[kind] = kind(self)
        return self.parts[kind]

    def check(self) -> None:
        """Raise again what stopped this cell, in case its code swallowed that."""
        if self.stop:
            raise self.stop

    @contextmanager
    def stopping(self) -> Iterator[None]:
        self.check()
        try:
            yield
        except DurableStop as stop:
            self.stop = stop
            raise

    def defer(self, deferred: Sequence[Deferred]) -> None:
        self.deferred += deferred
        if nest := current_nest.get():
            nest.deferred += deferred

    def inherit(self, inputs: dict[str, str], wrote: dict[str, str]) -> None:
        """What a replayed call or a skipped iteration read and wrote is the step's too."""
        self._inherited.inputs |= inputs
        self._inherited.wrote |= wrote

    def with_inherited(self, seen: Seen) -> Seen:
        seen.wrote |= {path: file_version(path) for path in self._inherited.wrote.keys() - seen.wrote.keys()}
        inherited = self._inherited.inputs.items()
        seen.inputs |= {key: token for key, token in inherited if key.partition(":")[2] not in seen.wrote}
        return seen

    def progress(self, text: str, done: int, total: int | None, *, final: bool = False) -> None:
        now = time.monotonic()
        if text or total:
            self.has_bar = not final
        if (final and self._drawn) or now - self._shown >= _PROGRESS_EVERY:
            self._shown, self._drawn = now, True
            self.attempt.event("progress", step=self.step.key, done=done, total=total)
            if text:
                self.screen.progress(text, done, total)
            self.runtime.changed()


def running_task() -> object:
    return asyncio.current_task() if asyncio._get_running_loop() else None


class Present:
    """The runtime of this process, while the extension is loaded."""

    runtime: Runtime | None = None


def current_frame() -> Frame | None:
    """None wherever nothing is recorded: outside IPython, with the journal off, in a worker."""
    runtime = Present.runtime
    return runtime.frame if runtime and remote_spend.get() is None else None


def _after_fork() -> None:
    Present.runtime = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
