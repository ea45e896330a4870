"""Builds the `Present` and the `Judge` for a step in the kernel, and refuses executions that are costly or unsafe."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from nb_durable.analysis.cells import Cell, Options, needed_after
from nb_durable.errors import DurableError, DurableStop, Problem
from nb_durable.inputs import InputKey, InputKind, kind_of, name_changes, subject_of
from nb_durable.runs.model import Step
from nb_durable.runs.reasons import Cause
from nb_durable.session import set_order
from nb_durable.session.pinning import require_current
from nb_durable.session.session import Session
from nb_durable.state import Reading
from nb_durable.state.inputs.summaries import Summaries, differing_parts
from nb_durable.steps.arrival import Arrival
from nb_durable.units import age
from nb_durable.validity.check import Present
from nb_durable.validity.verdict import Judge, Verdict

_MOST_PARTS = 3  # with more that differ, the variable as a whole has


def present_at(session: Session, code: str, ttl: float | None, reading: Reading | None) -> Present:
    def remade(keys: list[InputKey], seq: int) -> bool:
        return all(session.edits.written_during_a_cell(subject_of(key)) for key in keys) and not session.edited_since(
            seq, keys
        )

    if reading is None:
        return Present(session.files, code, ttl, remade=remade)
    return Present(session.files, code, ttl, lambda key, token: reading.token(key) == token, remade, reading.token)


def judge_of(session: Session, step: Step, cell: Cell | None, options: Options, present: Present) -> Judge:
    attempt, needed = session.join(), partial(needed_after, session.outline(), cell)
    return Judge(step, options, present, attempt.run.attempt, attempt.archive.recording, needed)


def with_parts_named(at: Arrival, verdict: Verdict, reading: Reading) -> Verdict:
    """Says "`config.rate` changed" in place of "`config` changed", where the part can be told."""
    reason, archive = verdict.reason, at.attempt.archive
    if not (
        reason and reason.inputs and verdict.result and reason.detail == name_changes(reason.inputs, archive.workspace)
    ):
        return verdict
    then, keys = Summaries.load(archive.reader.blobs, archive.recording(verdict.result.blob).summaries), []
    for key in reason.inputs:
        name = subject_of(key) if kind_of(key) is InputKind.VARIABLE else ""
        parts = differing_parts(then.parts[name], reading.parts_of(name)) if name in then.parts else []
        keys += [InputKind.VARIABLE.key(name + part) for part in parts] if 0 < len(parts) <= _MOST_PARTS else [key]
    return replace(verdict, reason=replace(reason, detail=name_changes(keys, archive.workspace)))


def explain_drift(at: Arrival, verdict: Verdict) -> None:
    if (result := verdict.result) and verdict.cause is Cause.DRIFT:
        hints = set_order.on_drift(at.attempt.archive.recording(result.blob), at.session.namespace, verdict.changed)
        if hints and not at.session.edited_since(result.seq, verdict.changed):
            at.notes.add(*hints)


def refuse_if_costly(at: Arrival, verdict: Verdict, *, saved: float) -> None:
    """Hours of work, or money, must not be thrown away for a change that nobody made. A checkpoint has `saved` some."""
    session, step, result = at.session, at.step, verdict.result
    if not result or verdict.cause is not Cause.DRIFT or session.headless:
        return
    has_spend = any(step.spend.values())
    costly = result.seconds - saved > session.settings.costly_after or has_spend
    if costly and not session.edited_since(result.seq, verdict.changed):
        cost = f"took {age(result.seconds)}" + " and has spend" * has_spend
        message = (
            f'step "{at.cell.label}" {cost}, and {verdict.reason} although nobody edited anything.\n'
            f"Run `%durable keep {step.key}` to use its record, or `%durable redo {step.key}`."
        )
        raise DurableError(Problem.COSTLY_STEP, message)


def count_against_max_steps(session: Session) -> None:
    if (limit := session.orders.max_steps) is not None and session.steps_executed >= limit:
        raise DurableStop(Problem.BUDGET_PASSED, f"{limit} steps have executed. Resume, or raise --max-steps.")
    session.count_execution()


def refuse_replaced_files(at: Arrival, verdict: Verdict) -> None:
    """It read these files last time, so it is better stopped now than half way."""
    for key in at.attempt.archive.recording(verdict.result.blob).inputs if verdict.result else ():
        if kind_of(key) is InputKind.FILE:
            require_current(at.session, subject_of(key))
