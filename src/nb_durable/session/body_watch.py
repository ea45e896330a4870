"""Watches one try of a step's body: its files and commands, the work that it starts, and subshells beside it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping

from nb_durable.analysis.cells import Cell
from nb_durable.inputs import Inputs, subject_of
from nb_durable.observe import Seen, Watch, file_version
from nb_durable.runs.model import Step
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

    def inherit(self, inputs: Inputs, wrote: Mapping[str, str]) -> None:
        """What a replayed call or a skipped iteration read and wrote is the step's too."""
        self._inherited.inputs |= inputs
        self._inherited.wrote |= wrote

    def peek(self) -> Seen:
        return self._with_inherited(self.outside.peek())

    def stop(self) -> Seen:
        return self.file_changes.stop(self._with_inherited(self.outside.stop()))

    def _with_inherited(self, seen: Seen) -> Seen:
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

    def shared_with_older_work(self, changed: Collection[str]) -> str | None:
        return self._jobs.shared_with_older_work(self._used, changed)

    def disturbed(self, changed: Collection[str] | None = None) -> str | None:
        """A variable of the step's that a subshell may have changed. `changed`: those that have changed at all."""
        return self._subshells.meddled(self._used, self._used if changed is None else changed)
