"""The choices in which a cell in auto mode differs from a `%%step`. Its phases are the same."""

from __future__ import annotations

from nb_durable.runs.model import StepResult
from nb_durable.runs.reasons import Reason, Why
from nb_durable.runs.records import Status
from nb_durable.steps.arrival import Arrival
from nb_durable.validity.verdict import Verdict

WORTH_RECORDING = 1.0  # seconds


class StepPolicy:
    needs_terminal = False
    counts_as_step = True  # for `--max-steps`

    def __init__(self, at: Arrival) -> None:
        self._at = at

    def ttl(self) -> float | None:
        return self._at.options.ttl

    def must_execute(self) -> Reason | None:
        """Whatever it has recorded."""
        return None

    def executes_then_restores(self, result: StepResult) -> bool:
        """Whether it executes although the result holds, and has that result's values put back afterwards."""
        return False

    def was_asked_for(self, verdict: Verdict) -> bool:
        """Whether an execution that an edit has caused is one that somebody meant."""
        return True

    def may_go_on(self) -> bool:
        """From a checkpoint."""
        return True

    def is_cheap(self, seconds: float) -> bool:
        """Whether it is recorded only for the values that it left, and with no line."""
        return False


class AutoPolicy(StepPolicy):
    needs_terminal = True  # the cell may be a `!vim`
    counts_as_step = False

    def ttl(self) -> float | None:
        """A cheap cell's values expire, unless new ones would repeat a write."""
        step = self._at.step
        cheap = not step.marks and all(result.cheap for result in step.results)
        return self._at.session.settings.resume_within if cheap else None

    def must_execute(self) -> Reason | None:
        return Reason(Why.EXECUTED_AGAIN) if self._at.again and not self._at.step.keep else None

    def executes_then_restores(self, result: StepResult) -> bool:
        """A cheap cell may set a library up in ways that nothing sees."""
        return result.cheap and not (result.files or self._at.step.marks)

    def was_asked_for(self, verdict: Verdict) -> bool:
        """Nobody asked for a cheap cell's values to expire, and an edit to its code shows as a new cell."""
        return bool(self._at.again or self._at.step.redo or verdict.changed)

    def may_go_on(self) -> bool:
        """A cell that has completed, and is executed again as it is, really executes."""
        step = self._at.step
        is_done = step.status is Status.COMPLETED and any(
            each.code == self._at.cell.digest for each in step.results[-1:]
        )
        return not (self._at.again and is_done)

    def is_cheap(self, seconds: float) -> bool:
        return seconds <= WORTH_RECORDING
