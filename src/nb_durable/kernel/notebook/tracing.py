"""Follows the cells that this kernel executes, and notes how each step's inputs came to be, for later plans."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import astuple
from functools import partial
from typing import Any

from nb_durable import locality
from nb_durable.analysis.cells import Cell
from nb_durable.faults import contained
from nb_durable.inputs import INSTALLED_KINDS, InputKey, InputKind, Inputs, is_outside, kind_of, shorten, subject_of
from nb_durable.kernel.notebook.memory_log import MemoryLog
from nb_durable.kernel.notebook.state import Notebook
from nb_durable.plan.deaths import place_of_death
from nb_durable.plan.derivations import Derivations, StreamUse, Touched
from nb_durable.plan.effects import may_change, may_set_up
from nb_durable.plan.notes import LOG, CallbackChange, Memory, PlanNotes, compared
from nb_durable.redact import redact
from nb_durable.runs import records
from nb_durable.runs.archive import Archive
from nb_durable.runs.attempt import Attempt
from nb_durable.runs.records import Status
from nb_durable.session.position import PassedCell
from nb_durable.session.session import Session
from nb_durable.state.adapters.stream import Mark
from nb_durable.state.setup.ledger import UNTOUCHED

_MOST_FILES = 500  # of one plain cell; a plan looks at each
_FILE_CLOCK_LAG = 0.005
_NO_DATA = re.compile(r"^/(proc|sys|dev|etc|usr)/|[/\\](\.(cache|config|ipy\w+)|__pycache__)[/\\]|\.(ipynb|py)$")


class Tracer:
    def __init__(
        self, session: Session, notebook: Notebook, look: Callable[[], AbstractContextManager[Archive | None]]
    ) -> None:
        """`look` opens the run that this kernel would join."""
        self._session, self._notebook, self._look = session, notebook, look
        self.derivations = Derivations(str(notebook.workspace))
        self.executed: dict[str, float] = {}  # by key: when each cell last did, in this kernel
        self._unseen = len(notebook.executed)  # so many cells came before the extension
        self._attempt: Attempt | None = None
        self._notes: PlanNotes | None = None
        self._unlogged: list[tuple[str, str | int, Any]] = []
        self._touched: dict[str, Touched] = {}  # in this kernel, whichever runs it joins
        self._began = 0.0
        self._streams: dict[InputKey, Mark] = {}  # as the executing cell found them
        self._memory: MemoryLog | None = None

    def close(self) -> None:
        if self._memory:
            self._memory.stop()

    def notes(self, archive: Archive) -> PlanNotes:
        """Of that run, with what this kernel has yet to tell it."""
        if self._notes and self._attempt and archive is self._attempt.archive:
            return self._notes
        notes = PlanNotes(archive.reader)
        for entry in self._unlogged:
            notes.apply(*entry)
        return notes

    def before_cell(self, cell: Cell) -> None:
        self._catch_up()
        self._began = now = time.time()
        self.derivations.arrive(cell)
        if cell.auto or not cell.options:
            self._streams = {key: each.mark() for key, each in list(self._session.scope.process.streams.items())}
        if self._memory and not cell.options:
            self._memory.cell = cell.label
        for deleted in self._notebook.deleted():
            self._note("edited", deleted, [now, [], True])
        if cell.id and not self._notebook.is_saved(cell):
            self._note("edited", cell.id, [now, may_change(cell), False])
        elif cell.id:
            self._note("edited", cell.id, None)

    def after_cell(self, cell: Cell, passed: PassedCell | None, *, failed: bool, calls: int = 0) -> None:
        """`passed` is None for code that the engine had no part in. So many of its `calls` have replayed."""
        self._catch_up()
        self.executed[cell.key] = time.time()
        if self._memory:
            self._memory.cell = ""
        if calls and self._attempt:
            self._note("calls", cell.key, [self._attempt.run.attempt, calls])
        if cell.only_ours:
            return
        if may_set_up(cell):
            self._note_set_up()
        attempt, result = self._attempt, passed and passed.result
        recording = attempt.archive.recording(result.blob) if attempt and result else None
        step = attempt.run.steps.get(cell.key) if attempt and passed and cell.options else None
        if result and recording and not result.cheap:
            self.derivations.replay(cell, recording, result.finished)
        elif step and not cell.auto:
            if step.status is not Status.SKIPPED and not step.refused:
                self.derivations.execute(cell, Touched(wrote=list(passed.wrote) if passed else []), salt=self._began)
        else:
            paths = [*passed.used] if passed else []
            if recording:
                paths += [
                    *recording.wrote,
                    *(subject_of(key) for key in recording.inputs if kind_of(key) is InputKind.FILE),
                ]
            unsteady = bool(passed and passed.unsteady and not cell.auto)
            touched = self._touch(cell, paths, unsteady=unsteady, streams=self._use_of_streams())
            self.derivations.execute(cell, touched, salt=self._began if failed else "")
        outside = [key for key in self.derivations.changed_outside() if redact(key) == key]
        if outside and cell.id and not self._notebook.is_saved(cell):
            self._note("edited", cell.id, [self._began, may_change(cell), False, outside])

    def _note_set_up(self) -> None:
        scope = self._session.scope
        now = {InputKind.SETUP.key(library): token for library, token in scope.ledger.tokens().items()}
        settings = {key: scope.process.token(key) for key in list(scope.process.settings)}
        now |= {key: token for key, token in settings.items() if token and token != UNTOUCHED}
        self.derivations.has_set_up(now)

    def _use_of_streams(self) -> list[StreamUse]:
        """Of the global random streams, whichever library the cell called."""
        process, uses = self._session.scope.process, set()
        marks, self._streams = process.at_import | self._streams, {}
        for key, stream in list(process.streams.items()):
            if stream.drew_since(marks[key]):
                uses.add(StreamUse.DRAWS if marks[key].seeded else StreamUse.DRAWS_UNSEEDED)
            if stream.changes(marks[key]):
                uses.add(StreamUse.MOVES)
        return sorted(uses)

    def widgets_of(self, cell: str) -> tuple[dict[str, Any], list[CallbackChange]]:
        """What the user has set in them, and what their callbacks did."""
        self._catch_up()
        with self._look() as archive:
            if archive is None:
                return {}, []
            notes = self.notes(archive)
            return notes.widgets.get(cell, {}), [*notes.callbacks.get(cell, {}).values()]

    def note_callbacks(self, change: CallbackChange) -> None:
        self._note("callbacks", change.cell, change)
        self._session.announce_change()

    def note_widgets(self, cell: str, changed: dict[str, Any]) -> None:
        """With nothing, forget them."""
        self._note("widgets", cell, changed)
        self.derivations.move_widgets(cell, changed)
        self._session.announce_change()

    def catch_up(self) -> None:
        with contained(self._session.notes.append):
            self._catch_up()

    def _catch_up(self) -> None:
        if self._attempt and self._attempt is self._session.attempt:
            return
        self.derivations.workspace = str(self._notebook.workspace)
        unseen, self._unseen = self._unseen, 0
        for cell in self._notebook.executed_cells()[:unseen] if unseen else ():
            self.derivations.arrive(cell)
            if not cell.only_ours:
                self.derivations.execute(cell, self._touch(cell, (), unsteady=False))
        if (attempt := self._session.attempt) and attempt is not self._attempt:
            self._attempt, self._notes = attempt, PlanNotes(attempt.journal)
            attempt.listeners.append(self._on_record)
            unlogged, self._unlogged = self._unlogged, []
            for entry in (*(("touched", digest, astuple(each)) for digest, each in self._touched.items()), *unlogged):
                self._note(*entry)
            if place := place_of_death(attempt.archive, self._notes, attempt.run.attempt - 1):
                self._note("died", attempt.run.attempt - 1, place)
            self.close()
            self._memory = MemoryLog(partial(self._note_memory, attempt))

    def _note_memory(self, attempt: Attempt, memory: Memory) -> None:
        """On a thread of its own."""
        if attempt is self._session.attempt:
            with attempt.lock:
                self._note("memory", attempt.run.attempt, memory)

    def _touch(self, cell: Cell, paths: Iterable[str], *, unsteady: bool, streams: Iterable[StreamUse] = ()) -> Touched:
        """A file that was changed while the cell executed is taken for its own."""
        read, wrote = set[str](), set[str]()
        for path in paths:
            if locality.where_installed(path) or _NO_DATA.search(path):
                continue
            if not self._has_changed(path):
                read.add(shorten(path, self.derivations.workspace))
            elif not os.path.isdir(path):
                wrote.add(shorten(path, self.derivations.workspace))
        unsteady |= len(read) + len(wrote) > _MOST_FILES
        touched = Touched(sorted(read)[:_MOST_FILES], sorted(wrote)[:_MOST_FILES], unsteady, list(streams))
        self._touched[cell.digest] = touched
        self._note("touched", cell.digest, astuple(touched))
        return touched

    def _has_changed(self, path: str) -> bool:
        """The clock of files lags, so a change just before the cell began is its own unless a cell above made it."""
        try:
            since = os.stat(path).st_ctime - self._began
        except (OSError, ValueError):
            return False
        return since >= 0 or (since >= -_FILE_CLOCK_LAG and not self.derivations.of(InputKind.FILE.key(path)).stamp)

    def _note(self, kind: str, subject: str | int, facts: Any) -> None:
        attempt = self._session.attempt
        if attempt and attempt is self._attempt and self._notes and not attempt.journal.failure:
            if self._notes.has(kind, subject, facts):
                return
            attempt.journal.log(LOG, json.dumps([kind, subject, facts], separators=(",", ":")).encode())
            self._notes.apply(kind, subject, facts)
        else:
            self._unlogged.append((kind, subject, facts))

    def _on_record(self, record: records.Record) -> None:
        """While a step executes, the derivations are still those that it found."""
        assert self._attempt
        run, recording = self._attempt.run, self._attempt.archive.recording
        with contained(self._session.notes.append):
            match record:
                case records.Settled() | records.Checkpointed() | records.Decided():
                    self._note_held(str(record.seq), recording(record.blob).inputs)
                case records.Replayed():
                    result = next(each for each in run.steps[record.step].results if each.seq == record.answer)
                    self._note_held(str(result.seq), recording(result.blob).inputs, replayed=True)
                case records.StartedFrom():
                    self._note_held(str(record.at), record.inputs)
                case records.Reached(changed=[_, *_]):
                    self._note_unsteady(record.changed, [str(each.seq) for each in run.steps[record.step].results])

    def _note_held(self, record: str, inputs: Inputs, *, replayed: bool = False) -> None:
        assert self._notes
        notes, known = self._notes, self._notes.stamps.get(record)
        stamps = {key: notes.stamp(derivation) for key, derivation in compared(self.derivations, inputs)}
        if known is None:
            self._note("held", record, {key: stamp for key, stamp in stamps.items() if stamp})
        elif new := {key: stamp for key, stamp in stamps.items() if stamp not in known.get(key, {""})}:
            self._note("held again", record, new)
        for key, stamp in notes.unsteady.intersection(stamps.items()) if replayed else ():
            self._note("unsteady", key, [stamp, False])

    def _note_unsteady(self, changed: Iterable[InputKey], results: list[str]) -> None:
        """An input that was made alike and came out otherwise will be doubted, until it is seen to hold."""
        assert self._notes
        for key in changed:
            stamp = self._notes.stamp(self.derivations.of(key))
            alike = all(stamp in self._notes.stamps.get(result, {key: set()}).get(key, {""}) for result in results)
            if results and alike and kind_of(key) not in INSTALLED_KINDS and (stamp or not is_outside(key)):
                self._note("unsteady", key, [stamp, True])
