"""What a loop's checkpoint rests on: the code down to the loop, and what that code read when the step began."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nb_durable.inside.calls.reach import CONSTANT
from nb_durable.inside.checkpoints.code import Prefix, prefixes
from nb_durable.runs.recording import Recording
from nb_durable.validity.verdict import OUTSIDE_KINDS, kind_of

if TYPE_CHECKING:
    from nb_durable.steps.execution import StepExecution


class Basis:
    """Made before the body executes, since the code above the loop may seed, set and bind what it reads."""

    def __init__(self, visit: StepExecution, prefix: Prefix, recordings: list[Recording]) -> None:
        self.prefix, self._namespace = prefix, visit.session.namespace
        code = visit.session.analyse(prefix.source) if prefix.lines else visit.cell.code
        assert code
        self.code = code
        self.reading = visit.session.scope.read(self.code) if prefix.lines else visit.reading
        keys = {key for recording in recordings for key in recording.inputs if kind_of(key) not in OUTSIDE_KINDS}
        self._tokens = {key: self.reading.token(key) for key in keys}
        self._own = self.code.binds - self.code.reads
        self._unbound = {name for name in self._own if name not in self._namespace}
        self._absent = self.reading.token("var:no such name")
        if prefix.lines:
            self.reading.begin()

    def counters(self) -> dict[str, object]:
        """The small values that the code binds. One bound to the value that it had does not show as a change."""
        values = ((name, self._namespace.get(name, self)) for name in sorted(self._own))
        return {name: value for name, value in values if type(value) in CONSTANT}

    def put_back(self, counters: dict[str, Any]) -> None:
        self._namespace.update({name: counters[name] for name in counters.keys() & self._settable()})

    def changed(self, recording: Recording) -> list[str]:
        """Its inputs in the kernel that are not as they were. What another execution left in `epoch` is none."""
        leftovers = {f"var:{name}" for name in self._settable().intersection(recording.names)}
        leftovers |= {f"var:{name}" for name in self._own if recording.inputs.get(f"var:{name}") == self._absent}
        return [
            key
            for key, token in recording.inputs.items()
            if self._tokens.get(key, token) != token and key not in leftovers
        ]

    def _settable(self) -> set[str]:
        return self._unbound | (self._own & self.prefix.targets)


def bases(visit: StepExecution) -> list[Basis]:
    """One for each loop that the code shows, and last the whole cell, for those that it does not."""
    python = visit.cell.python
    recordings = [visit.attempt.archive.recording(each["blob"]) for each in visit.step.checkpoints.values()]
    found = prefixes(python, visit.session.namespace) if "loop" in python else ()
    return [Basis(visit, prefix, recordings) for prefix in (*found, Prefix(range(0), python, python))]
