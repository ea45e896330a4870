"""A step in a rehearsal. Where it would execute, it says why, and is restored all the same to try the steps below."""

from __future__ import annotations

from nb_durable.runs.reasons import Cause
from nb_durable.runs.records import Status
from nb_durable.steps.execution import StepExecution
from nb_durable.steps.lifecycle import Outcome, Phase
from nb_durable.validity.verdict import Action, Verdict

_KEEP = "`%durable keep {}` accepts its record"
_WAYS_OUT = {
    Cause.DRIFT: f"If nobody changed it, seed it or make it in a step, to have the same in every kernel. Or {_KEEP}.",
    Cause.EDIT: f"Execute it again before you need it, or {_KEEP}.",
    Cause.UNSETTLED: f"Execute it to its end, or {_KEEP}.",
    Cause.OBSTACLE: "Change the step as that says, or move that part of it to a plain cell.",
}


class RehearsedStep(StepExecution):
    _is_reported = False

    def _advance(self, outcome: Outcome) -> None:
        at, rehearsal = self._at, self._session.rehearsal
        assert rehearsal
        if outcome is Outcome.MUST_EXECUTE and not self._is_cheap():
            verdict = self._verdict
            if all(result.outcome is Status.STOPPED or result.cheap for result in at.step.results):
                rehearsal.stop("it has yet to settle")
            if not self._is_reported:
                way_out = _WAYS_OUT[verdict.cause or Cause.OBSTACLE].format(at.options.name or "STEP")
                rehearsal.tell(step=at.cell.label, replays=False, reason=verdict.explain(at.step), remedy=way_out)
            if self._phase is not Phase.DECIDING or not verdict.result:
                rehearsal.stop("the cells below need its values")
            self._is_reported, self._verdict, outcome = True, Verdict(Action.REPLAY, None, verdict.result), Outcome.OK
        elif outcome is Outcome.OK and self._phase is Phase.RECHECKING:
            if not (self._is_reported or (self._result and self._result.cheap)):
                rehearsal.tell(step=at.cell.label, replays=True)
            if self._context.deferred:
                rehearsal.stop("it would send its deferred writes")
        super()._advance(outcome)

    def _is_cheap(self) -> bool:
        """A cell that auto mode has found quick executes, as a plain one does."""
        cell, step = self._at.cell, self._at.step
        return cell.auto and step.status is Status.COMPLETED and all(result.cheap for result in step.results[-1:])
