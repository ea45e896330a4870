"""What recorded calls, writes and loops need to know about the cell that is executing."""

from __future__ import annotations

import os
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from nb_durable.analysis.cells import Cell
from nb_durable.errors import DurableError, DurableStop, Refusal
from nb_durable.inside.counter import CallCounter, CallScope, Slot, current_scope, scopes
from nb_durable.observe import Seen, file_version
from nb_durable.runs.attempt import Attempt
from nb_durable.runs.model import PLAIN, Step
from nb_durable.runs.recording import Deferred
from nb_durable.session.deadline import running_task
from nb_durable.session.screen import Screen
from nb_durable.session.subshells import outside_notebook

if TYPE_CHECKING:
    from nb_durable.session.session import Session
    from nb_durable.steps.execution import StepExecution

T = TypeVar("T")
IN_KERNEL = "NB_DURABLE_IN_KERNEL"  # tells a worker process that its writes would go unrecorded
_PROGRESS_EVERY = 0.25
_UNRECORDED = "Calls or spend were not recorded, as they came between cells or in the cell that has `%load_ext`."

# Set in a `map` worker, which has no journal: its spend goes home with the result.
remote_spend: ContextVar[list[dict[str, float]] | None] = ContextVar("nb_durable_spend", default=None)


class CallContext:
    """One execution of a step's body, or of a plain cell."""

    def __init__(
        self,
        session: Session,
        cell: Cell,
        screen: Screen,
        visit: StepExecution | None = None,
        above: Sequence[CallCounter] = (),
    ) -> None:
        self.session, self.cell, self.screen, self.visit = session, cell, screen, visit
        self.slots = CallCounter(above)
        self.deferred: list[Deferred] = []
        self.notes: list[str] = []
        self.stop: DurableStop | None = None
        self.budget: dict[str, float] | None = None
        self.parts: dict[object, Any] = {}  # the state of calls, writes and loops, each made on first use
        self.audits: list[Callable[[], None]] = []  # verify what was taken on trust while the body ran
        self.shared_streams: dict[str, object] = {}  # as this iteration's first unordered call found them
        self.has_bar = False  # a map or a loop is reporting progress, so single calls need not
        self.has_new_calls = False  # since progress was last reported; replays do not advance a run
        self._caller = threading.get_ident(), running_task()
        self._inherited = Seen()
        streams = session.scope.process.streams.values() if cell.options and cell.options.name else ()
        self._streams = [(stream, stream.state()) for stream in streams]
        self._drawn = False
        self._shown = time.monotonic()

    @property
    def attempt(self) -> Attempt:
        return self.visit.attempt if self.visit else self.session.join()

    @property
    def step(self) -> Step:
        return self.visit.step if self.visit else self.attempt.run.step(PLAIN)

    @property
    def ordered(self) -> bool:
        """Whether the caller is the cell's own thread and task, so that its acts come in a fixed order."""
        return (threading.get_ident(), running_task()) == self._caller

    @property
    def in_own_thread(self) -> bool:
        return threading.get_ident() == self._caller[0]

    def has_drawn(self) -> bool:
        """Whether a random number has been drawn since this named step began."""
        return any(stream.state() != state for stream, state in self._streams)

    def part(self, kind: Callable[[CallContext], T]) -> T:
        if kind not in self.parts:
            with self.session.lock:
                if kind not in self.parts:
                    self.parts[kind] = kind(self)
        part: T = self.parts[kind]
        return part

    def close(self) -> None:
        """The execution is over. Its parts hold the user's values, and each refers back to this frame."""
        self.parts, self.audits = {}, []

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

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

    def audit(self) -> None:
        """Raise whatever speaks against recording the body's work so far."""
        for audit in self.audits:
            audit()
        self.check()

    def defer(self, deferred: Sequence[Deferred]) -> None:
        self.deferred += deferred
        if call_scope := current_scope.get():
            call_scope.deferred += deferred

    def repeat(self, slots: Iterable[Slot], deferred: Sequence[Deferred]) -> None:
        """Do what happened inside a call or write that now answers from its record."""
        self.slots.claim(slots)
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
            new, self.has_new_calls = self.has_new_calls, False
            with self.session.observer.quiet():
                self.attempt.event("progress", step=self.step.key, done=done, total=total, new=new)
                if text:
                    self.screen.progress(text, done, total)
                self.session.changed()


class Present:
    """The runtime of this process, while the extension is loaded."""

    session: Session | None = None
    budget: ClassVar[dict[str, float]] = {}  # the last one set, which holds for an extension that is loaded later


def current_context() -> CallContext | None:
    """None wherever nothing is recorded: outside IPython, with the journal off, in a worker, between cells."""
    session = Present.session
    return session.context if session and remote_spend.get() is None and not outside_notebook.get() else None


def in_worker() -> bool:
    return remote_spend.get() is not None or (Present.session is None and IN_KERNEL in os.environ)


def warn_if_unrecorded() -> None:
    if remote_spend.get() is not None or outside_notebook.get():
        return
    if session := Present.session:
        if _UNRECORDED not in session.notes:
            session.notes.append(_UNRECORDED)
    elif in_worker():
        text = "calls and spend in another process are not recorded: use `durable.map(function, items, executor=pool)`"
        warnings.warn(text, stacklevel=1)


def _after_fork() -> None:
    Present.session = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
