"""How a step's execution began: all that its calls, writes and loops may know of it."""

from __future__ import annotations

from dataclasses import dataclass

from nb_durable.analysis.cells import Options
from nb_durable.inputs import InputKind, Inputs
from nb_durable.session.body_watch import BodyWatch
from nb_durable.state import Reading
from nb_durable.validity.verdict import Verdict


@dataclass(frozen=True)
class StepStart:
    options: Options
    verdict: Verdict
    first_seq: int  # records from here on are this execution's
    again: bool  # this attempt has reached the step before
    may_repeat: bool  # the user has allowed it to repeat writes
    reading: Reading | None  # None after a failure of our own
    body: BodyWatch | None = None  # None where a replay only finishes its deferred writes

    @property
    def variables(self) -> Inputs:
        """Those that it began with."""
        return variables_of(self.reading)


def variables_of(reading: Reading | None) -> Inputs:
    keys = map(InputKind.VARIABLE.key, reading.variables) if reading else ()
    return {key: reading.token(key) or "" for key in keys if reading}
