"""What will happen when execution comes to one step."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from nb_durable.analysis import analyse
from nb_durable.analysis.cells import Cell, Options, Outline, needed_after
from nb_durable.analysis.points import Points
from nb_durable.errors import Problem
from nb_durable.plan.forecast import UNKNOWN, Forecast
from nb_durable.redact import redact
from nb_durable.runs.archive import Archive
from nb_durable.runs.model import Step, StepResult
from nb_durable.runs.reasons import Cause, Reason, Why
from nb_durable.runs.records import Checkpointed, Status
from nb_durable.validity.check import Evidence, first_difference
from nb_durable.validity.checkpoints import CheckpointJudge
from nb_durable.validity.verdict import Action, Judge, Verdict


@dataclass(frozen=True)
class Outlook:
    action: Action
    text: str
    result: StepResult | None = None  # the one to replay, or else the nearest miss
    reason: Reason | None = None
    doubt: str = ""  # what must be so for it to replay, to be skipped, or to go on from its checkpoint
    checkpoint: Checkpointed | None = None
    has_calls: bool = False  # it will replay those that it made before it was cut short

    @property
    def would_gain_by_keep(self) -> bool:
        """Given that the step has recorded something."""
        if self.reason and (self.reason.cause is Cause.OBSTACLE or self.reason.why is Why.FILE_LOST):
            return False
        goes_on = not self.result and (self.checkpoint or self.has_calls)
        return bool(self.doubt) or not (self.action.replays or goes_on)


@dataclass(frozen=True)
class StepForecaster:
    """With no `cell`, the step's code is taken to be that of its last result."""

    archive: Archive
    outline: Outline | None
    attempt: int
    step: Step
    cell: Cell | None
    present: Forecast

    def outlook(self) -> Outlook:
        step, options = self.step, self._options()
        when = options.when and redact(options.when)
        decided, doubt = self._condition(options.when) if options.when else (True, "")
        if decided is False:
            return Outlook(Action.REPLAY, f"skip, since `{when}` is false", doubt=doubt)
        if self.cell is None and step.status is Status.SKIPPED:
            return Outlook(Action.REPLAY, "skipped by --when")
        verdict, own_doubt = self._verdict()
        if verdict.action.replays:
            text = "replay" if verdict.action is Action.REPLAY and not verdict.reason else verdict.explain(step)
            found = Outlook(verdict.action, text, verdict.result, verdict.reason, own_doubt or doubt)
        else:
            found = self._executing(verdict)
        if found.action is not Action.REPLAY:
            found = _with_writes(step, found)
        return replace(found, text=f"{found.text}; only if `{when}`") if decided is None or doubt else found

    def _options(self) -> Options:
        if self.cell:
            return self.cell.options or Options()
        last = self.step.results[-1] if self.step.results else None
        return Options(allow_fail=True, drop=tuple(self.archive.recording(last.blob).dropped) if last else ())

    def _judge(self) -> Judge:
        needed = partial(needed_after, self.outline, self.cell)
        return Judge(self.step, self._options(), self.present, self.attempt, self.archive.recording, needed)

    def _condition(self, when: str) -> tuple[bool | None, str]:
        """Its value, unless it will be decided anew; and what that rests on."""
        if decision := self.step.decisions.get(analyse(when, str).digest):
            inputs = self.archive.recording(decision.blob).inputs
            if not first_difference(Evidence(self.present.code, decision.at, decision.seq, inputs), self.present):
                return decision.value, self.present.doubts[decision.seq]
        return None, "`--when` lets it" if self.step.results else ""

    def _verdict(self) -> tuple[Verdict, str]:
        """A result that is sure to hold comes before one that may."""
        step, judge, present = self.step, self._judge(), self.present
        verdict, doubt = judge.decide(), ""
        if verdict.action.replays and verdict.reason:  # it is kept
            return verdict, ""
        if verdict.action.replays and verdict.result and present.derivations and not present.doubts[verdict.result.seq]:
            return verdict, ""
        same_code = (result for result in reversed(step.results) if result.code == present.code)
        for result in chain(filter(None, [verdict.result]), same_code):
            if next(judge.objections(result), None) is None and not (doubt and present.doubts[result.seq]):
                verdict = Verdict(Action.WRITES if result.owes else Action.REPLAY, None, result)
                if not (doubt := present.doubts[result.seq]):
                    break
        if not verdict.action.replays or step.keep:
            return verdict, ""
        # Its last visit saw the variables themselves, which a plan cannot.
        if step.problem == Problem.COSTLY_STEP.code and (doubt or not present.derivations):
            reason = Reason(Why.INPUTS_DRIFTED, "it is costly and out of date: keep or redo it")
            return replace(judge.execute(reason), result=verdict.result), ""
        return verdict, doubt or UNKNOWN * bool(step.changed and not present.derivations)

    def _executing(self, verdict: Verdict) -> Outlook:
        step, view = self.step, self.present.view
        checkpoint, doubt = None, ""
        if step.checkpoints:
            cell, judge = self.cell, self._judge()
            points = Points(ast.parse(cell.python).body, cell.digest) if cell and cell.code else None
            checkpoints = CheckpointJudge(judge, self.archive, points)
            holding = (each for each in checkpoints.candidates() if not checkpoints.objection(each, judge.present))
            if checkpoint := next(holding, None):
                doubt = "" if step.keep else self.present.doubts.get(checkpoint.seq, "")
                if view.looks:
                    view.repeats[checkpoint.seq] = checkpoints.may_repeat_writes(checkpoint)
                if not (doubt or view.repeats.get(checkpoint.seq, True)):
                    verdict = replace(verdict, action=Action.RUN)
        text = verdict.explain(step)
        return Outlook(verdict.action, text, verdict.result, verdict.reason, doubt, checkpoint, self._has_calls())

    def _has_calls(self) -> bool:
        """Only where the step starts as it did: otherwise nobody can tell how many of them hold."""
        starts = (start for start in self.step.starts if self.cell is None or start.code == self.cell.digest)
        same = any(not any(self.present.compare(str(start.at), start.inputs, ())) for start in starts)
        return same and next(self.archive.reader.entries(self.step.log), None) is not None


def _with_writes(step: Step, outlook: Outlook) -> Outlook:
    if step.allowed:
        return replace(outlook, text="allowed to repeat its writes once")
    if doubt := next((write for write in step.writes.values() if write.receipt is None and write.intent.blind), None):
        return replace(outlook, action=Action.WARN, text=f"`{doubt.intent.function}` may or may not have been sent")
    if step.refused:
        what = f"it {step.marks[0]}" if step.marks else "its writes cannot be confirmed"
        return replace(outlook, action=Action.WARN, text=f"stopped to ask, since {what}")
    return outlook
