"""What recorded calls, writes and loops need to know about the cell that is executing."""

from __future__ import annotations

import os
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import starmap
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar, cast

from nb_durable.analysis.cells import Cell
from nb_durable.errors import DurableError, DurableStop, Refusal
from nb_durable.inputs import InputKey, Inputs
from nb_durable.inside.counter import CallCounter, CallScope, Slot, current_scope, scopes
from nb_durable.inside.step_start import StepStart
from nb_durable.journal import NoRoom
from nb_durable.runs import records
from nb_durable.runs.attempt import Attempt, Collector
from nb_durable.runs.model import PLAIN, Step
from nb_durable.runs.recording import Deferred
from nb_durable.session.deadline import running_task
from nb_durable.session.screen import Screen
from nb_durable.session.session import IN_KERNEL, Session
from nb_durable.session.subshells import outside_notebook

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")
_PROGRESS_EVERY = 0.25
_UNRECORDED = "Calls or spend were not recorded, as they came between cells or in the cell that has `%load_ext`."

# Set in a `map` worker, which has no journal: its spend goes home with the result.
remote_spend: ContextVar[list[dict[str, float]] | None] = ContextVar("nb_durable_spend", default=None)


class Notes(list[str]):
    """Remarks for the line under a cell, each made once."""

    def add(self, *texts: str) -> None:
        self.extend(text for text in texts if text not in self)


class Caller(NamedTuple):
    """The thread and the task in which the cell's top-level code runs."""

    thread: int
    task: asyncio.Task[Any] | None


class CallContext:
    """Of one try of a step's body, or of a plain cell. Others read its fields, and change them through its methods."""

    executing: ClassVar[CallContext | None] = None

    def __init__(
        self,
        session: Session,
        cell: Cell,
        screen: Screen,
        notes: Notes,
        step: Step | None = None,
        above: Sequence[CallCounter] = (),
    ) -> None:
        self.session, self.cell, self.screen, self.notes = session, cell, screen, notes
        self.in_step, self._step, self._attempt = step is not None, step, session.attempt if step else None
        self.start: StepStart | None = None  # None in a plain cell, and until a step has its verdict
        self.counter = CallCounter(above)
        self.deferred: list[Deferred] = []
        self.stop: DurableStop | None = None
        self.budget: dict[str, float] | None = None
        self.parts: dict[object, Any] = {}  # the state of calls and writes, each made on first use
        self.has_bar = False  # a map or a loop is reporting progress, so single calls need not
        self.on_explicit_loop: Callable[[], None] | None = None  # set while checkpoints are being made
        self.caller = Caller(threading.get_ident(), cast(Any, running_task()))
        self._audits: list[Callable[[], None]] = []
        self._shared_streams: dict[InputKey, object] = {}
        self._has_new_calls = False  # since progress was last reported; replays do not advance a run
        self._start_noted = False
        self._streams: list[tuple[Any, object]] = []  # each with its state when the step began
        self._bar_drawn = False
        self._shown = time.monotonic()

    def open(self) -> None:
        CallContext.executing = self

    def start_step(self, start: StepStart) -> None:
        self.start, streams = start, self.session.scope.process.streams.values() if start.options.name else ()
        self._streams = [(stream, stream.state()) for stream in streams]

    def close(self) -> None:
        self.parts, self._audits = {}, []  # they hold the user's values, and each refers back to this
        if CallContext.executing is self:
            CallContext.executing = None

    @property
    def attempt(self) -> Attempt:
        return self._attempt or self.session.join()

    @property
    def step(self) -> Step:
        return self._step or self.attempt.run.step(PLAIN)

    @property
    def ordered(self) -> bool:
        """Whether the caller is the cell's own thread and task, so that its acts come in a fixed order."""
        return (threading.get_ident(), running_task()) == self.caller

    @property
    def in_own_thread(self) -> bool:
        return threading.get_ident() == self.caller.thread

    def has_drawn(self) -> bool:
        """Whether a random number has been drawn since this named step began."""
        return any(stream.state() != state for stream, state in self._streams)

    def shared_streams(self, now: dict[InputKey, object]) -> dict[InputKey, object]:
        """The seeded streams as the first call from a thread or task found them, in this iteration of a loop."""
        self._shared_streams = self._shared_streams or now
        return self._shared_streams

    def forget_shared_streams(self) -> None:
        self._shared_streams = {}

    def set_budget(self, limits: dict[str, float]) -> None:
        self.budget = limits

    def part(self, kind: Callable[[CallContext], T]) -> T:
        if kind not in self.parts:
            with self.session.lock:
                if kind not in self.parts:
                    self.parts[kind] = kind(self)
        part: T = self.parts[kind]
        return part

    def note_new_call(self) -> None:
        self._has_new_calls = True
        self.note_start()

    def note_start(self) -> None:
        """A call or a checkpoint is being recorded. `keep` may later have to say how they are out of date."""
        if self.start and self.start.reading and not self._start_noted:
            self._start_noted, code, inputs = True, self.cell.digest, self.start.variables
            if not any((earlier.code, earlier.inputs) == (code, inputs) for earlier in self.step.starts):
                sink = Collector(self.attempt)
                started = records.StartedFrom(step=self.step.key, code=code, inputs=inputs)
                with suppress(NoRoom):  # they serve only to read its calls outside the notebook
                    self.start.reading.summaries.store(sink)
                    started.summaries = tuple(sink.refs)
                self.attempt.write(started)

    def halt(self, stop: DurableStop) -> Refusal:
        """Remember what stops this cell, in case its code swallows that. Returns what to raise."""
        self.stop = self.stop or stop
        for call_scope in scopes():
            call_scope.stopped = True
        # multiprocessing's ThreadPool waits for ever on a worker that raised anything but an Exception.
        if type(threading.current_thread()).__name__ == "DummyProcess":
            return DurableError(stop.problem, stop.message)
        return stop

    def check(self) -> None:
        if self.stop:
            raise self.halt(self.stop)

    @contextmanager
    def stopping(self) -> Iterator[None]:
        self.check()
        try:
            yield
        except DurableStop as stop:
            raise self.halt(stop) from None

    def add_audit(self, audit: Callable[[], None]) -> None:
        self._audits.append(audit)

    def audit(self) -> None:
        """Raise whatever speaks against recording the body's work so far."""
        for audit in self._audits:
            audit()
        self.check()

    def reset_deferred(self, stored: Iterable[Sequence[str]] = ()) -> None:
        self.deferred[:] = starmap(Deferred, stored)

    def defer(self, stored: Iterable[Sequence[str]]) -> None:
        deferred = list(starmap(Deferred, stored))
        self.deferred += deferred
        if call_scope := current_scope.get():
            call_scope.deferred += deferred

    def repeat(self, slots: Iterable[Slot], deferred: Iterable[Sequence[str]]) -> None:
        """Do what happened inside a call or write that is now replayed."""
        self.counter.claim(slots)
        self.defer(deferred)

    def leave(self, call_scope: CallScope, *, failed: bool) -> None:
        """A call or write has ended. One that failed takes back the writes that it deferred."""
        call_scope.over = failed
        if failed:
            for deferred in call_scope.deferred:
                self.deferred.remove(deferred)
            call_scope.deferred = []
        if call_scope.outer:
            call_scope.outer.slots |= call_scope.slots
            call_scope.outer.deferred += call_scope.deferred

    def inherit(self, inputs: Inputs, wrote: dict[str, str]) -> None:
        if self.start and self.start.body:
            self.start.body.inherit(inputs, wrote)

    @contextmanager
    def showing_bar(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.has_bar = False

    def progress(self, text: str, done: int, total: int | None, *, final: bool = False) -> None:
        now = time.monotonic()
        if text or total:
            self.has_bar = not final
        if (final and self._bar_drawn) or now - self._shown >= _PROGRESS_EVERY:
            self._shown, self._bar_drawn = now, True
            new, self._has_new_calls = self._has_new_calls, False
            with self.session.observer.quiet():
                self.attempt.write(records.Progressed(step=self.step.key, done=done, total=total, new=new))
                if text:
                    self.screen.progress(text, done, total)
                self.session.announce_change()


def current_context() -> CallContext | None:
    """None wherever nothing is recorded: outside IPython, with the journal off, in a worker, between cells."""
    recorded = Session.current and remote_spend.get() is None and not outside_notebook.get()
    return CallContext.executing if recorded else None


def in_worker() -> bool:
    return remote_spend.get() is not None or (Session.current is None and IN_KERNEL in os.environ)


def warn_if_unrecorded() -> None:
    if remote_spend.get() is not None or outside_notebook.get():
        return
    if session := Session.current:
        if _UNRECORDED not in session.notes:
            session.notes.append(_UNRECORDED)
    elif in_worker():
        text = "calls and spend in another process are not recorded: use `durable.map(function, items, executor=pool)`"
        warnings.warn(text, stacklevel=1)
