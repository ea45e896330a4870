"""Words the line under a step."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from nb_durable.analysis.points import Point
from nb_durable.errors import Refusal
from nb_durable.inside.calls.log import CallLog
from nb_durable.inside.context import CallContext
from nb_durable.inside.writes.outbox import Outbox
from nb_durable.redact import redact
from nb_durable.runs.model import StepResult
from nb_durable.runs.reasons import Why
from nb_durable.runs.records import Status
from nb_durable.session.screen import Screen
from nb_durable.steps.arrival import Arrival
from nb_durable.units import age, size
from nb_durable.validity.verdict import Action, Verdict

_SLOW_TRANSFER = 1.0
_LONG_CALL = 120.0
_LONGEST_ERROR = 2000


@dataclass(frozen=True)
class Line:
    event: str  # for programs, in the display's metadata
    symbol: str
    parts: Sequence[str]
    loud: bool = False


def show(at: Arrival, context: CallContext, line: Line | None) -> None:
    """With no line, only the remarks are shown."""
    parts = [*(line.parts if line else ()), *remarks(context, recorded=bool(line and line.event == "recorded"))]
    if text := redact(" · ".join(parts)):
        if line is None:
            return context.screen.say(text)
        name = f"{at.options.name}: " if at.options.name else ""
        context.screen.say(f"{line.symbol} {name}{text}", loud=line.loud, event=line.event, step=at.cell.label)
    return None


def remarks(context: CallContext, *, recorded: bool = False) -> list[str]:
    """What happened to the calls, writes and loops inside a cell."""
    found = list(context.notes)
    logs = [part for part in context.parts.values() if isinstance(part, CallLog)]
    if replayed := sum(log.replayed for log in logs):
        found.append(f"{replayed:,} of {replayed + sum(log.made for log in logs):,} calls replayed")
    return found + (outbox.summary(finished=recorded) if (outbox := context.parts.get(Outbox)) else [])


def one_long_call(context: CallContext, point: Point, seconds: float) -> list[str]:
    """A hint for a statement that has no checkpoint inside, and made no recorded calls either."""
    if seconds < _LONG_CALL or CallLog in context.parts:
        return []
    advice = 'see "One long call" in docs/inside-a-step.md'
    return [f"line {point.line} took {age(seconds)} with no checkpoint inside it: {advice}"]


def describe(error: BaseException) -> str:
    text = str(error) if isinstance(error, Refusal) else f"{type(error).__name__}: {error}".removesuffix(": ")
    return redact(text)[:_LONGEST_ERROR]


def skipped(at: Arrival) -> Line:
    return Line("skipped", "–", [f"skipped, since `{at.options.when}` is false"])


def retrying(at: Arrival, failures: int, wait: float) -> Line:
    return Line("retrying", "↺", [f"retry {failures} of {at.options.retries} in {age(wait)}"])


def replayed(at: Arrival, result: StepResult, verdict: Verdict) -> Line:
    recording, old = at.attempt.archive.recording(result.blob), time.time() - result.finished
    what = "replayed its allowed failure" if result.outcome is Status.FAILED else "replayed"
    parts = [f"{what} from {age(old)} ago", f"saved {age(result.seconds)}", *recording.failed_commands]
    if verdict.reason:
        parts.append(verdict.explain(at.step))
    if verdict.action is Action.WRITES:
        parts.append("finished its deferred writes")
    if stale := old > at.session.settings.resume_within and recording.remote:
        parts.append(f"its data from a server is {age(old)} old: `%durable redo {at.step.key}` fetches it again")
    return Line("replayed", verdict.action.value, parts, loud=stale)


def put_back(result: StepResult) -> Line:
    old = age(time.time() - result.finished)
    return Line("replayed", "✓", [f"kept its values from {old} ago; execute it again for new ones"])


def unrecorded(why: str) -> Line:
    return Line("unrecorded", "⚠", [f"not recorded: {why}"], loud=True)


def recorded(at: Arrival, result: StepResult, verdict: Verdict, obstacle: str | None) -> Line:
    keep, reason = f"`%durable keep {at.step.key}`", verdict.reason
    if result.outcome is Status.STOPPED:
        advice = f"if you stopped it early on purpose, {keep} accepts it as it is"
        waiting = ["its deferred writes were not sent"] * result.owes
        return Line("unrecorded", "⚠", ["not settled, since it ran on after an interrupt", *waiting, advice], loud=True)
    what = "recorded its allowed failure" if result.outcome is Status.FAILED else "recorded"
    parts = [
        f"{what} ({size(result.size) if result.size else 'nothing new to store'})",
        *at.attempt.archive.recording(result.blob).failed_commands,
    ]
    if reason and reason.why is not Why.NOT_RUN and at.step.began:
        parts.insert(0, f"ran again: {at.step.began.reason}")
    if result.disturbed:
        obstacle = f"a subshell may have changed `{result.disturbed}`; {keep} accepts that"
    if obstacle and not (reason and reason.detail == obstacle):
        parts.append(f"it will run again{_spared(at)}: {obstacle}")
    return Line("recorded", "●", parts, loud=bool(obstacle))


def _spared(at: Arrival) -> str:
    """What this execution's last checkpoint will save the next one."""
    own = (each.saves for each in at.step.checkpoints.values() if each.seq >= at.first_seq)
    saves = max([at.step.skipped, *own])
    return f", but for {age(saves)} that a checkpoint holds" if saves >= 1 else ""


@contextmanager
def transfer(at: Arrival, screen: Screen, verb: str, total: int = 0) -> Iterator[None]:
    """Show how a save or a restore is going, once it has taken a while."""
    blobs, moved = at.attempt.journal.blobs, 0
    first = due = time.monotonic() + _SLOW_TRANSFER

    def advance(count: int) -> None:
        nonlocal due, moved
        moved += count
        if time.monotonic() >= due:
            due = time.monotonic() + 0.25
            screen.progress(f"{verb}, MB", moved // 10**6, max(total, moved) // 10**6 if total >= 10**6 else None)

    blobs.progress = advance
    try:
        yield
    finally:
        blobs.progress = None
        if due != first:
            screen.end_progress()
