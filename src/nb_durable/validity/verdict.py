"""A step's verdict: whether it replays, and if not, why. The kernel and the plan both get it from `decide`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial

from nb_durable import host
from nb_durable.analysis.cells import Options
from nb_durable.inputs import InputKey, InputKind
from nb_durable.runs.model import Step, StepResult
from nb_durable.runs.reasons import Cause, Reason, Why
from nb_durable.runs.recording import Recording
from nb_durable.runs.records import Status
from nb_durable.validity.check import Evidence, Present, differences
from nb_durable.validity.variants import candidates

_UNSETTLED = {
    Status.FAILED: Why.FAILED,
    Status.STOPPED: Why.INTERRUPTED,
    Status.RUNNING: Why.INTERRUPTED,
    Status.COMPLETED: Why.NOT_RECORDED,
}


class Action(Enum):
    REPLAY = "✓"
    WRITES = "↻"  # replay the body, and finish its deferred writes
    RUN = "▶"
    WARN = "⚠"  # executing could repeat a write, so ask first

    @property
    def replays(self) -> bool:
        return self in (Action.REPLAY, Action.WRITES)


@dataclass(frozen=True)
class Verdict:
    action: Action
    reason: Reason | None = None  # why it executes or, if it replays, what `keep` has accepted
    result: StepResult | None = None  # the one to replay, or else the nearest miss

    @property
    def cause(self) -> Cause | None:
        return self.reason.cause if self.reason else None

    @property
    def changed(self) -> tuple[InputKey, ...]:
        return self.reason.inputs if self.reason else ()

    def explain(self, step: Step) -> str:
        """The reason, in words for the user."""
        if self.reason is None:
            return "only its deferred writes are left" if self.action is Action.WRITES else "settled"
        if self.action.replays:
            return f"kept, although {self.reason}"
        return (
            f"{self.reason}, and it {step.marks[0]}" if self.action is Action.WARN and step.marks else str(self.reason)
        )


@dataclass(frozen=True)
class Judge:
    """Decides whether one step replays, given its present options."""

    step: Step
    options: Options
    present: Present
    attempt: int
    recording: Callable[[str], Recording]  # by blob
    needed: Callable[[Collection[str]], str | None]  # one of these variables that a later cell may use

    def decide(self) -> Verdict:
        """A miss is explained against the result that was last used."""
        miss: Verdict | None = None
        for result in candidates(self.step, self.present, self.recording):
            if (reason := next(self.objections(result), None)) is None:
                return Verdict(Action.WRITES if result.owes else Action.REPLAY, None, result)
            miss = miss or Verdict(Action.RUN, reason, result)
        if miss is None:
            return self.execute(Reason(Why.REDO if self.step.redo else self._why_unsettled()))
        if miss.result and self._is_kept(miss.result):
            return replace(miss, action=Action.WRITES if miss.result.owes else Action.REPLAY)
        return replace(miss, action=self._way_to_execute())

    def execute(self, reason: Reason) -> Verdict:
        """The verdict where the step must execute whatever it has recorded."""
        return Verdict(self._way_to_execute(), reason)

    def objections(self, result: StepResult) -> Iterator[Reason]:
        """What the one test of validity finds, and what only a whole step can have against it."""
        recording = self.recording(result.blob)
        intact = partial(self.present.files.is_as_left, result)
        evidence = Evidence(result.code, result.finished, result.seq, recording.inputs, recording.wrote, intact)
        found = differences(evidence, self.present)
        if result.code != self.present.code:  # it comes first, since an edit explains all the rest
            yield next(found)
        if result.outcome is Status.STOPPED:
            yield Reason(Why.INTERRUPTED)
        if result.outcome is Status.FAILED and not self.options.allow_fail:
            yield Reason(Why.FAILURE_NOT_ALLOWED)
        yield from self.circumstances(recording)
        if result.disturbed:
            yield Reason(Why.DISTURBED, result.disturbed)
        yield from found
        if result.seq < self.step.wrote_from:
            yield Reason(Why.OVERTAKEN)
        if result.owes and (live := [name for name in recording.live if "." not in name]):
            yield Reason(Why.UNREPLAYABLE, f"its deferred writes may need `{live[0]}`, which cannot be saved")

    def circumstances(self, recording: Recording) -> Iterator[Reason]:
        """What speaks against a result or a checkpoint, apart from its code and its inputs."""
        if obstacle := self.obstacle(recording):
            yield Reason(Why.UNREPLAYABLE, obstacle)
        if recording.knew_root not in ("", self.present.files.workspace):
            yield Reason(Why.MOVED)
        for spec in self.options.watch:
            if InputKind.WATCH.key(spec) not in recording.inputs:
                yield Reason(Why.NEWLY_WATCHED, spec)

    def obstacle(self, recording: Recording) -> str | None:
        """Why this execution cannot stand in for another, whatever its inputs."""
        options = self.options
        if recording.installs:
            return "install commands always execute"
        if recording.machine and recording.machine != host.machine_id() and not (options.read_only or options.writes):
            return "it ran commands on another machine"
        if name := next((name for name in recording.dropped if name not in options.drop), None):
            return f"`{name}` was not recorded"
        if recording.obstacle:
            return recording.obstacle
        live = [name for name in recording.live if name.partition(".")[0] not in options.drop]
        if live and (name := self.needed(live)):
            variable = name.partition(".")[0]
            verb = "advance" if InputKind.VARIABLE.key(variable) in recording.inputs else "make"
            way_out = f"{verb} it in a plain cell, or add `--drop {variable}`"
            if self.step.auto:
                way_out = f"{verb} it in a quick cell of its own, or `del {variable}` at the end of this one"
            return f"`{name}` is {recording.live[name]}, which cannot be saved, and a later cell may use it ({way_out})"
        return None

    def _why_unsettled(self) -> Why:
        return Why.ASKED if self.step.refused else _UNSETTLED.get(self.step.status, Why.NOT_RUN)

    def _is_kept(self, result: StepResult) -> bool:
        keep = self.step.keep
        if not keep or keep["code"] != self.present.code:
            return False
        return all(reason.cause is not Cause.OBSTACLE for reason in self.objections(result))

    def _way_to_execute(self) -> Action:
        step = self.step
        may_repeat = step.marks and (step.refused or step.marked_in != self.attempt)
        return Action.WARN if may_repeat and not (self.options.read_only or step.allowed) else Action.RUN
