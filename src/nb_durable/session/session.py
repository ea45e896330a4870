"""The engine in one kernel: its view of the variables and of the outside, and the run that it has joined."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from nb_durable.analysis import Code
from nb_durable.analysis.cells import Cell, Outline
from nb_durable.analysis.usage import may_change
from nb_durable.errors import Refusal
from nb_durable.faults import contained
from nb_durable.inputs import InputKey
from nb_durable.joining import choice, pruning
from nb_durable.joining.request import Request
from nb_durable.journal import open_store
from nb_durable.observe import Observer
from nb_durable.redact import redact
from nb_durable.runs import records
from nb_durable.runs.attempt import Attempt
from nb_durable.runs.records import Json, Status
from nb_durable.session.aliases import Aliases
from nb_durable.session.background import Background
from nb_durable.session.interrupts import Interrupts
from nb_durable.session.position import Position
from nb_durable.session.remains import Remains
from nb_durable.session.subshells import Subshells
from nb_durable.settings import Settings
from nb_durable.state import Scope
from nb_durable.validity.edits import Edits
from nb_durable.validity.file_versions import FileVersions
from nb_durable.validity.redone import Redone

if TYPE_CHECKING:
    from nb_durable.session.rehearsal import Rehearsal

IN_KERNEL = "NB_DURABLE_IN_KERNEL"  # tells a worker process that its writes would go unrecorded
_LOOKS = 100  # at the state dir's size, while one run grows to `max_bytes`


class KeyCompleted(Exception):
    """The run that the key names has completed, so nothing is to execute."""


@dataclass(frozen=True)
class Orders:
    """What a batch command has settled before it starts the kernel."""

    run: str | None = None
    ticket: str | None = None
    allow_repeat_writes: bool = False
    max_steps: int | None = None
    limits: dict[str, float] = field(default_factory=dict)


class Session:
    current: ClassVar[Session | None] = None  # None while nb_durable is off, and in a worker process
    budget: ClassVar[dict[str, float]] = {}  # on the class, since `durable.budget` may come before `%load_ext`

    def __init__(
        self,
        settings: Settings,
        namespace: dict[str, Any],
        *,
        hidden: Callable[[str], bool],
        analyse: Callable[[str], Code],
        request: Callable[[], Request],
        outline: Callable[[], Outline | None],
    ) -> None:
        """`hidden` tells the shell's own variables. `request` says which run to join, and `outline` what is saved."""
        self.settings, self.namespace, self.store = settings, namespace, open_store(settings)
        self.analyse, self.outline, self._request = analyse, outline, request
        self.interrupts, self.background = Interrupts(), Background(namespace)
        self.subshells = subshells = Subshells(namespace)
        self.scope = Scope(namespace, hidden=lambda name: hidden(name) or name in subshells.hidden)
        self.observer = Observer(namespace, ignore=list(filter(None, [settings.state_dir, settings.mirror_folder])))
        self.edits, self.redone = Edits(), Redone()
        self.position, self.aliases = Position(self.edits), Aliases(namespace)
        self.lock = threading.RLock()
        self.notes = list(settings.notes)  # to show under the executing cell
        self.listeners: list[Callable[[], None]] = []  # told when the plan may look different
        self.orders = Orders()
        self.rehearsal: Rehearsal | None = None
        self.steps_executed = 0
        self.remains: Remains | None = None  # of the last step, if it failed after a checkpoint
        self._outdated_remains: Remains | None = None

        self.attempt: Attempt | None = None
        self.files: FileVersions  # once it has joined
        self.headless = False
        self.fresh = False  # the next join starts a run
        self._size_at_join = self._looks = 0
        self._reopen: str | None = None  # the run to join again
        self._plain_writes: dict[str, list[str]] = {}  # that the run has yet to be told of

    def switch(self, on: bool) -> None:
        """While off, calls and writes go straight through."""
        Session.current = self if on else None
        if on:
            os.environ[IN_KERNEL] = "1"
        else:
            os.environ.pop(IN_KERNEL, None)

    def obey(self, orders: Orders) -> None:
        self.orders = orders

    def close(self) -> None:
        self.switch(False)
        try:
            self.end(Status.STOPPED)
        finally:
            for part in (self.interrupts, self.background, self.observer, self.scope):
                part.close()

    # The run

    @property
    def has_run(self) -> bool:
        return bool(self.attempt or self._reopen)

    def join(self) -> Attempt:
        if self.attempt:
            return self.attempt
        with self.lock, self.observer.quiet():
            return self.attempt or self._join()

    def rejoin(self) -> Attempt:
        """Join; a journal that a failed write has closed gets another chance at each step."""
        if self.attempt and self.attempt.journal.failure:
            self.attempt.journal.close()
            self._reopen, self.attempt = self.attempt.run.id, None
        return self.join()

    def _join(self) -> Attempt:
        request, outline = self._request(), self.outline()
        named, self._reopen = None if self.fresh else self._reopen or self.orders.run, None
        if named and self.rehearsal:
            archive = self.rehearsal.open(self.store.find(named))
        elif named:
            archive = choice.own(self.store.find(named), self.orders.ticket)
        else:
            taken, chosen = choice.take(self.store, self.settings, request, new=self.fresh)
            if taken is None:
                raise KeyCompleted(chosen.completed)
            archive = taken
            self.notes += filter(None, [chosen.note])
        attempt = Attempt(archive, self.store)
        try:
            steps = [(cell.key, cell.label) for cell in outline.cells if cell.options] if outline else []
            # A batch command has stored the source itself, with its secret parameters redacted.
            attempt.begin(None if self.orders.run else request.content, steps, request.headless)
            self.files = FileVersions(archive, self._has_step)
        except BaseException:
            attempt.journal.close()
            raise
        self.attempt, self.headless, self.fresh, self.redone = attempt, request.headless, False, Redone()
        self.edits.joined()
        self.position.follow(self.files)
        self.notes += archive.reader.notes
        self._size_at_join = attempt.journal.ref.size()
        with suppress(Refusal):  # housekeeping can wait for the next run
            self._looks = self._size_at_join * _LOOKS // max(self.store.max_bytes, 1)
            if attempt.run.attempt == 1 and not self.rehearsal:
                pruning.prune(self.store, self.settings)
        return attempt

    def make_room(self) -> None:
        """A step has settled. Keep the state dir within `max_bytes`, looking only when the run has grown noticeably."""
        attempt = self.join()
        with suppress(Refusal):
            looks = (self._size_at_join + attempt.journal.blobs.written) * _LOOKS // max(self.store.max_bytes, 1)
            if looks != self._looks:
                self._looks = looks
                pruning.make_room(self.store, self.settings, attempt)

    def _has_step(self, key: str) -> bool:
        outline = self.outline()
        return outline is None or key in outline.positions or key in self.position

    def end(self, status: Status, error: Json | None = None, *, then_fresh: bool | None = None) -> None:
        """End the attempt. `then_fresh` says whether the next join starts a new run."""
        attempt, self.attempt, self._reopen = self.attempt, None, None
        self.fresh = self.fresh if then_fresh is None else then_fresh
        if attempt:
            with self.observer.quiet():
                attempt.end(status, error)

    def fail(self, error: Json | None) -> None:
        """End the attempt as failed. A runner that goes on all the same finds the run again."""
        run = self.join().run.id
        self.end(Status.FAILED, error)
        self._reopen = run

    # Its cells

    def arrive(self, cell: Cell) -> None:
        for code in self.subshells.take():
            self.note_outside_code(code)
        self.position.arrive(cell)
        if self.attempt:
            with contained(self.notes.append):
                self.aliases.arrive(cell)
        self.scope.leftovers = self.position.note_binds(cell)
        # They hold the old values of variables, and know nothing of new ones.
        self._outdated_remains = self.remains if cell.code and cell.code.binds else None

    def leave(self) -> None:
        self.edits.executed()
        self.scope.close_readings()
        if self.remains is self._outdated_remains:
            self.remains = None
        self._outdated_remains = None

    def note_outside_code(self, code: Cell) -> None:
        """A console or a subshell has run this. It is no cell of the notebook, but what it sets is somebody's edit."""
        self.scope.executing(code.code)
        self.scope.executed(code.code)
        if code.code and not code.ours and (code.code.binds or may_change(code.python, self.namespace)):
            self.position.note_edit(code)

    def note_plain_write(self, cell: Cell, what: str) -> None:
        self._plain_writes.setdefault(cell.label, [redact(what)])

    def count_execution(self) -> None:
        self.steps_executed += 1

    def announce_change(self) -> None:
        for listener in self.listeners:
            listener()

    def edited_since(self, seq: int, inputs: Iterable[InputKey]) -> bool:
        """Whether, since that record, anyone has edited the notebook or redone a step that feeds these inputs."""
        executing = self.position.cells[-1].name
        return self.redone.explains(inputs, seq) or self.edits.since(seq, self.join().run, self.outline(), executing)

    def catch_up(self, attempt: Attempt) -> None:
        """Tell the run what happened in the plain cells since its last step."""
        if digests := self.edits.take_unlogged_cells(attempt.run):
            attempt.write(records.CellsExecuted(digests=digests))
        while self._plain_writes:
            label, marks = self._plain_writes.popitem()
            if attempt.run.plain_writes.get(label) != marks:
                attempt.write(records.PlainCellWrote(label=label, marks=marks))
        if Session.budget != attempt.run.budget:
            attempt.write(records.BudgetSet(limits=Session.budget))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(Session, "current", None))
