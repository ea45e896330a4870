"""What a loop's checkpoint rests on: the code down to the loop, and what that code read when the step began."""

from __future__ import annotations

from typing import Any

from nb_durable.analysis.cells import Cell
from nb_durable.inputs import InputKey, InputKind, is_outside, kind_of, subject_of
from nb_durable.inside.checkpoints.code import Prefix, prefixes
from nb_durable.inside.value_traits import CONSTANT
from nb_durable.runs.model import Step
from nb_durable.runs.recording import Recording
from nb_durable.session.session import Session
from nb_durable.state import Reading


class Basis:
    """Made before the body executes, since the code above the loop may seed, set and bind what it reads."""

    def __init__(
        self, session: Session, cell: Cell, reading: Reading, prefix: Prefix, recordings: list[Recording]
    ) -> None:
        self.prefix, self._namespace = prefix, session.namespace
        code = session.analyse(prefix.source) if prefix.lines else cell.code
        assert code
        self.code = code
        self.reading = session.scope.read(self.code) if prefix.lines else reading
        keys = {key for recording in recordings for key in recording.inputs if not is_outside(key)}
        self._tokens = {key: self.reading.token(key) for key in keys}
        self._own = self.code.binds - self.code.reads
        self._unbound = {name for name in self._own if name not in self._namespace}
        self._absent = self.reading.token(InputKind.VARIABLE.key("no such name"))
        if prefix.lines:
            self.reading.begin()

    def counters(self) -> dict[str, object]:
        """The small values that the code binds. One bound to the value that it had does not show as a change."""
        values = ((name, self._namespace.get(name, self)) for name in sorted(self._own))
        return {name: value for name, value in values if type(value) in CONSTANT}

    def put_back(self, counters: dict[str, Any]) -> None:
        self._namespace.update({name: counters[name] for name in counters.keys() & self._settable()})

    def holds(self, recording: Recording, key: InputKey, token: str) -> bool:
        """Whether an input inside the process is as it was. What another execution left in `epoch` does not count."""
        name = subject_of(key) if kind_of(key) is InputKind.VARIABLE else None
        leftover = (name in self._own and token == self._absent) or (
            name in self._settable() and name in recording.names
        )
        return leftover or self._tokens.get(key, token) == token

    def _settable(self) -> set[str]:
        return self._unbound | (self._own & self.prefix.targets)


class Bases:
    """One for each loop that the code shows, and last the whole cell, for those that it does not."""

    def __init__(self, session: Session, cell: Cell, step: Step, reading: Reading) -> None:
        recordings = [session.join().archive.recording(each.blob) for each in step.checkpoints.values()]
        found = prefixes(cell.python, session.namespace) if "loop" in cell.python else ()
        whole = Prefix(range(0), cell.python, cell.python)
        self._all = [Basis(session, cell, reading, prefix, recordings) for prefix in (*found, whole)]

    def at(self, line: int) -> Basis:
        return next((basis for basis in self._all if line in basis.prefix.lines), self._all[-1])
