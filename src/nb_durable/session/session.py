"""The engine's state in one kernel: the variables' scope, the observer, and the run that it has joined."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from nb_durable.analysis.cells import Cell, Outline
from nb_durable.analysis.usage import globals_behind, may_change
from nb_durable.errors import DurableError, Problem, Refusal
from nb_durable.inside.context import IN_KERNEL, CallContext, Present
from nb_durable.inside.counter import CallCounter
from nb_durable.joining import choice as joining
from nb_durable.joining import pruning
from nb_durable.journal import Store
from nb_durable.observe import Observer, Seen, Watch
from nb_durable.redact import redact
from nb_durable.runs.attempt import Attempt
from nb_durable.runs.model import PLAIN, Record, Status, StepResult
from nb_durable.session.background import Background
from nb_durable.session.interrupts import Interrupts
from nb_durable.session.screen import Screen
from nb_durable.session.subshells import Subshells
from nb_durable.settings import Settings
from nb_durable.state import Code, Scope
from nb_durable.validity.edits import Edits
from nb_durable.validity.file_versions import FileVersions
from nb_durable.validity.redone import Redone
from nb_durable.validity.verdict import shorten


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


@dataclass
class Passage:
    """A cell that execution has passed on its present way down the notebook."""

    result: StepResult | None = None
    paths: tuple[str, ...] = ()
    slots: CallCounter | None = None
    digest: str = ""


class Session:
    def __init__(
        self,
        settings: Settings,
        namespace: dict[str, Any],
        *,
        hidden: Callable[[str], bool],
        analyse: Callable[[str], Code],
        request: Callable[[], joining.Request],
        outline: Callable[[], Outline | None],
    ) -> None:
        self.settings, self.namespace, self.store = settings, namespace, Store(settings)
        self.analyse, self.request, self.outline = analyse, request, outline
        self.foreign: Container[str] = ()  # while a step is saved: the variables that a subshell bound
        self.scope = Scope(namespace, hidden=lambda name: hidden(name) or name in self.foreign)
        self.observer = Observer(namespace, ignore=list(filter(None, [settings.state_dir, settings.mirror_folder])))
        self.orders = Orders()
        self.attempt: Attempt | None = None
        self.files: FileVersions
        self.frame: CallContext | None = None
        self.lock = threading.RLock()
        self.notes = list(settings.notes)
        self.changed: Callable[[], None] = lambda: None  # the plan may look different now
        self.headless = False
        self.budget = Present.budget
        self.steps_executed = 0
        self.edits, self.redone = Edits(), Redone()
        self.interrupts, self.background, self.subshells = Interrupts(), Background(namespace), Subshells(namespace)
        self.visited: dict[str, tuple[float, Cell]] = {}  # when each step was last reached, and as what
        self.fresh = False  # the next join starts a run
        self._trail: list[tuple[str, Passage]] = []
        self._on_trail: dict[str, int] = {}
        self._plain_marks: dict[str, list[str]] = {}
        self._watch: Watch | None = None
        self._reopen: str | None = None

    def switch(self, on: bool) -> None:
        """While off, calls and writes go straight through."""
        Present.session = self if on else None
        if on:
            os.environ[IN_KERNEL] = "1"
        else:
            os.environ.pop(IN_KERNEL, None)

    def rejoin(self) -> Attempt:
        """Join; a journal that a failed write has closed gets another chance at each step."""
        if self.attempt and self.attempt.journal.failure:
            self.attempt.journal.close()
            self._reopen, self.attempt = self.attempt.run.id, None
        return self.join()

    def join(self) -> Attempt:
        if self.attempt:
            return self.attempt
        with self.lock, self.observer.quiet():
            return self.attempt or self._join()

    def _join(self) -> Attempt:
        request, outline = self.request(), self.outline()
        named = None if self.fresh else self._reopen or self.orders.run
        self._reopen = None
        if named:
            archive = joining.own(self.store.find(named), self.orders.ticket)
        else:
            taken, choice = joining.take(self.store, self.settings, request, new=self.fresh)
            if taken is None:
                raise KeyCompleted(choice.completed)
            archive = taken
            self.notes += filter(None, [choice.note])
        attempt = Attempt(archive, self.store)
        try:
            steps = [(cell.key, cell.label) for cell in outline.cells if cell.options] if outline else []
            # A batch command has stored the source itself, with its secret parameters redacted.
            attempt.begin(None if self.orders.run else request.content, steps, request.headless)
            self.files = FileVersions(archive, self._still_there)
            self._forget_the_departed(attempt)
        except BaseException:
            attempt.journal.close()
            raise
        self.attempt, self.headless, self.fresh = attempt, request.headless, False
        self.edits.joined()
        self.redone = Redone()
        self._trail = [(name, replace(passage, result=None, paths=())) for name, passage in self._trail]
        self.notes += archive.reader.notes
        if attempt.run.attempt == 1:
            with suppress(Refusal):  # housekeeping can wait for the next run
                pruning.prune(self.store, self.settings)
        return attempt

    @property
    def trail(self) -> Container[str]:
        """The keys of the steps passed on the present way down the notebook."""
        return self._on_trail

    def _still_there(self, key: str) -> bool:
        outline = self.outline()
        return outline is None or key in outline.positions or key in self._on_trail

    def _forget_the_departed(self, attempt: Attempt) -> None:
        for key, step in list(attempt.run.steps.items()):
            if key != PLAIN and step.results and step.visited < attempt.run.attempt - 3 and not self._still_there(key):
                attempt.discard("discarded", key)

    def end(self, status: Status, error: Record | None = None) -> None:
        attempt, self.attempt, self._reopen = self.attempt, None, None
        if attempt:
            with self.observer.quiet():
                attempt.end(status, error)

    def fail(self, error: Record | None) -> None:
        """End the attempt as failed. A runner that goes on all the same finds the run again."""
        run = self.join().run.id
        self.end(Status.FAILED, error)
        self._reopen = run

    @property
    def has_run(self) -> bool:
        return bool(self.attempt or self._reopen)

    def close(self) -> None:
        self.switch(False)
        self.leave()
        try:
            self.end(Status.STOPPED)
        finally:
            self.interrupts.close()
            self.background.close()
            self.observer.close()
            self.scope.close()

    def arrive(self, cell: Cell) -> Passage:
        """A cell is about to execute. Going back to an earlier one takes the later ones off the trail."""
        for other in self.subshells.take():
            self.note_outside_code(other)
        name = cell.key if cell.options else cell.id or cell.key
        if name in self._on_trail and self._trail[-1][0] != name:
            if not cell.options or cell.auto:  # a step may be executed again for the sake of a cell just added
                self.edits.forget(passage.digest for _, passage in self._trail[self._on_trail[name] :])
            del self._trail[self._on_trail[name] :]
            self._on_trail = {name: index for index, (name, _) in reversed(list(enumerate(self._trail)))}
            if self.attempt:
                self.files.rewind()
                for _, passage in self._trail:
                    self.files.advance(passage.result, passage.paths)
        elif name in self._on_trail:
            self._trail[-1][1].slots = None  # its calls answer from their records again
        self._on_trail.setdefault(name, len(self._trail))
        self._trail.append((name, Passage(digest="" if cell.ours else cell.digest)))
        self.edits.executing(cell)
        return self._trail[-1][1]

    def passed(self, result: StepResult | None, paths: tuple[str, ...] = ()) -> None:
        passage = self._trail[-1][1]
        passage.result, passage.paths = result, paths
        self.files.advance(result, paths)

    def note_outside_code(self, cell: Cell) -> None:
        """A console or a subshell has run this. It is no cell of the notebook, but what it sets is somebody's edit."""
        self.scope.executing(cell.code)
        self.scope.executed(cell.code)
        if cell.code and not cell.ours and (cell.code.binds or may_change(cell.python, self.namespace)):
            self.edits.note(cell)
            self._trail.append(("", Passage(digest=cell.digest)))

    def executed_cells(self) -> set[str]:
        """The digests of the cells passed on the present way down the notebook."""
        return {passage.digest for _, passage in self._trail if passage.digest}

    def changed_from(self, key: str) -> set[str]:
        """The variables that this step, or one passed since, has changed."""
        results = (passage.result for _, passage in self._trail[self._on_trail.get(key, len(self._trail)) :])
        return {name for result in results if result for name in self.join().archive.recording(result.blob).names}

    def edited_since(self, seq: int, inputs: Iterable[str]) -> bool:
        """Whether, since that record, anyone has edited the notebook or redone a step that feeds these inputs."""
        return self.redone.explains(inputs, seq) or self.edits.since(
            seq, self.join().run, self.outline(), self._trail[-1][0]
        )

    def catch_up(self, attempt: Attempt) -> None:
        """Tell the run what happened in the plain cells since its last step."""
        if digests := self.edits.news(attempt.run):
            attempt.event("cells", digests=digests)
        while self._plain_marks:
            label, marks = self._plain_marks.popitem()
            if attempt.run.plain_writes.get(label) != marks:
                attempt.event("plain-wrote", label=label, marks=marks)
        if self.budget != attempt.run.budget:
            attempt.event("budget", limits=self.budget)

    def note_plain_write(self, cell: Cell, what: str) -> None:
        self._plain_marks.setdefault(cell.label, [redact(what)])

    def enter_plain(self, cell: Cell, screen: Screen) -> None:
        passage = self.arrive(cell)
        above = [other.slots for _, other in self._trail if other.slots and other.slots.counts]
        self.frame = CallContext(self, cell, screen, above=above)
        passage.slots = self.frame.slots
        self.scope.executing(cell.code)
        self._watch = self.observer.watch(
            digest=None,
            on_mark=lambda what: self.note_plain_write(cell, what),
            on_read=self.require_current,
            only=self.files.writers if self.attempt else (),
        )

    def leave(self) -> None:
        """The cell has ended, plain or step."""
        frame, watch, self.frame, self._watch = self.frame, self._watch, None, None
        self.edits.executed()
        self.scope.close_readings()
        if frame:
            frame.close()
        if frame and watch:
            seen = watch.stop()
            self.scope.executed(frame.cell.code)
            if self.attempt and not self.attempt.journal.failure:
                self.pin(seen)
                self.follow_redone(frame.cell, seen)
                self.catch_up(self.attempt)

    def follow_redone(self, cell: Cell, seen: Seen) -> None:
        if self.redone and cell.code:
            read = [f"var:{name}" for name in globals_behind(cell.code.reads, self.namespace)]
            made = [f"var:{name}" for name in cell.code.binds | may_change(cell.python, self.namespace)]
            self.redone.plain_cell_executed([*read, *seen.inputs], made)

    def pin(self, seen: Seen) -> None:
        """A cell that always executes used these files, so their writers cannot count on a later version."""
        for path in {*(key.partition(":")[2] for key in seen.inputs), *seen.wrote}:
            if writer := self.files.writer(path):
                self.pin_to(writer, path)
        self.passed(None, tuple(path for path in seen.wrote if path in self.files.writers))

    def pin_to(self, writer: StepResult, path: str) -> None:
        attempt = self.join()
        if (name := shorten(path, attempt.archive.workspace)) not in writer.step.pinned:
            attempt.event("pinned", step=writer.step.key, path=name)

    def require_current(self, path: str) -> None:
        """Executing code must not read a later step's version of a file."""
        if not self.attempt or not self.files.writer(path):
            return
        with self.observer.quiet():
            if not (writer := self.files.outdated(path)):
                return
            step, name = writer.step, shorten(path, self.attempt.archive.workspace)
            remedy = f"Run `%durable redo {step.key}`, then Run All."
            if self.headless:  # nobody is there to type it
                self.attempt.discard("redo", step.key)
                remedy = "Run the notebook again, which will redo that step."
        message = f'{name} is no longer as step "{step.label}" left it, because a later step changed it. {remedy}'
        raise DurableError(Problem.NOT_ALLOWED, message)
