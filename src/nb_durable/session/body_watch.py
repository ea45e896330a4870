"""Watches one try of a step's body: its files and commands, the work that it starts, and subshells beside it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import starmap
from typing import Any

from nb_durable.analysis import swallowing
from nb_durable.analysis.cells import Cell
from nb_durable.inputs import Inputs, shorten, subject_of
from nb_durable.observe import Act, Command, Seen, Watch, file_version
from nb_durable.runs.model import Step
from nb_durable.runs.recording import Growth, Recording
from nb_durable.session.appends import Appends
from nb_durable.session.background import Jobs
from nb_durable.session.change_watch import ChangeWatch
from nb_durable.session.log_files import LogFiles
from nb_durable.session.session import Session
from nb_durable.state import Changes, Reading


class BodyWatch:
    def __init__(self, session: Session, cell: Cell, step: Step, reading: Reading | None, outside: Watch) -> None:
        """There is no reading after a failure of our own, and then nothing is recorded."""
        self.outside, self.file_changes = outside, ChangeWatch(session, step, outside)
        self._subshells, self._jobs = session.subshells, Jobs(session.background)
        self._used = {*(reading.variables if reading else ()), *(cell.code.binds if cell.code else ())}
        self.logs = LogFiles(session.files.workspace)
        self._inherited = Seen()
        self._workspace, self._growing = session.files.workspace, dict[str, str]()
        self.appends = Appends(session.join(), step, reading.handles if reading else ())
        self.before_change: Callable[[str, Act], None] | None = None
        self.has_written = False  # outside and undeclared, other than by appending
        self._swallowed = swallowing.swallowed
        self._streams: dict[str, object] = {}
        outside.files.on_change, outside.files.on_open = self._changing, self.appends.opened

    @property
    def commands(self) -> list[Command]:
        return self._inherited.commands + self.outside.commands

    @property
    def has_swallowed(self) -> bool:
        """Whether a `with` block has swallowed an exception, so that its later statements did not execute."""
        return swallowing.swallowed != self._swallowed

    def _changing(self, path: str, act: Act) -> None:
        if self.before_change:
            self.before_change(path, act)
        self.file_changes.changing(path, act)
        name, change = shorten(path, self._workspace), self.outside.files.changes.get(path)
        if act is Act.APPEND:
            self.appends.appending(path)
            self._growing.setdefault(name, Growth.AFRESH if change and change.afresh else Growth.APPENDED)
        elif act in (Act.RECORDED, Act.DECLARED):
            self._growing[name] = Growth.DECLARED

    def growing(self, wrote: Collection[str]) -> dict[str, str]:
        """How each of these files gets longer, if it does."""
        names = {shorten(path, self._workspace) for path in wrote}
        return {name: how for name, how in self._growing.items() if name in names}

    def inherit_checkpoint(self, recording: Recording, commands: Iterable[Sequence[Any]], *, swallowed: bool) -> None:
        """Beside the inputs and the files: what else the skipped code did."""
        self._inherited.commands, self.outside.commands = list(starmap(Command, commands)), []
        swallowing.swallowed += swallowed
        self.outside.remote |= recording.remote
        self.outside.asked_for_folder |= bool(recording.knew_root)
        self._growing |= recording.growing
        for path in recording.wrote:
            if recording.growing.get(shorten(path, self._workspace)) == Growth.AFRESH:
                self.outside.files.change(path, certain=True).afresh = True

    def inherit(self, inputs: Inputs, wrote: Mapping[str, str]) -> None:
        """What a replayed call or a skipped iteration read and wrote is the step's too."""
        self._inherited.inputs |= inputs
        self._inherited.wrote |= wrote

    def peek(self) -> Seen:
        return self._with_inherited(self.outside.peek())

    def stop(self) -> Seen:
        try:
            return self.file_changes.stop(self._with_inherited(self.outside.stop()))
        finally:
            self.appends.stop()
            self.outside.files.on_open = None

    def _with_inherited(self, seen: Seen) -> Seen:
        seen.commands = self._inherited.commands + seen.commands
        seen.wrote |= {path: file_version(path) for path in self._inherited.wrote.keys() - seen.wrote.keys()}
        inherited = self._inherited.inputs.items()
        seen.inputs |= {key: token for key, token in inherited if subject_of(key) not in seen.wrote}
        return seen

    def own_changes(self, find: Callable[[], Changes]) -> Changes:
        """What `find` gives, less the variables that a subshell bound."""
        with self._subshells.hiding(besides=self._used):
            return find()

    def unfinished_work(self) -> str | None:
        return self._jobs.unfinished()

    def note_streams(self) -> None:
        """The body is about to execute."""
        self._streams = {name: getattr(sys, name) for name in ("stdin", "stdout", "stderr")}

    def redirection(self) -> str | None:
        moved = (name for name, stream in self._streams.items() if getattr(sys, name) is not stream)
        return next((f"`sys.{name}` is redirected" for name in moved), None)

    def shared_with_older_work(self, changed: Collection[str]) -> str | None:
        return self._jobs.shared_with_older_work(self._used, changed)

    def disturbed(self, changed: Collection[str] | None = None) -> str | None:
        """A variable of the step's that a subshell may have changed. `changed`: those that have changed at all."""
        return self._subshells.meddled(self._used, self._used if changed is None else changed)
