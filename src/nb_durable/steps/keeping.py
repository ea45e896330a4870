"""`%durable keep`: names how a step's records are out of date, and accepts those differences and no others."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from nb_durable.analysis.cells import Cell, Options
from nb_durable.errors import DurableError, Problem
from nb_durable.inputs import INSTALLED_KINDS, InputKey, InputKind, is_outside, kind_of, name_changes, subject_of
from nb_durable.inside.calls.log import outside_inputs
from nb_durable.observe import current, holds
from nb_durable.runs import records
from nb_durable.runs.model import Step
from nb_durable.runs.reasons import Cause, Reason, Why
from nb_durable.session.session import Session
from nb_durable.state import Reading
from nb_durable.steps.arrival import Arrival
from nb_durable.steps.deciding import judge_of, present_at
from nb_durable.validity.check import Evidence, Present, differences


def accept(session: Session, step: Step, cell: Cell | None, *, fed_by_an_edit: bool) -> str:
    """Returns what it has accepted, in words. `cell` is the step as it stands now, where that is known."""
    attempt, outline = session.join(), session.outline()
    above = outline.cells[: outline.positions.get(cell.key if cell else step.key, 0)] if outline else []
    reading = session.scope.read(cell.code) if cell and cell.code else None
    recorded_code = [*(result.code for result in step.results), *(start.code for start in step.starts)]
    code = cell.digest if cell else "".join(recorded_code[-1:])
    exact = present_at(session, code, cell.options.ttl if cell and cell.options else None, reading)
    in_place = partial(_is_in_place, session, step, above)
    present = replace(exact, holds=lambda key, token: not in_place(key) or exact.holds(key, token))

    found = _differences(session, step, cell, present)
    if found is None:
        raise _refusal(step, "has recorded nothing, so there is nothing to keep.")
    if obstacle := next((reason for reason in found if reason.cause is Cause.OBSTACLE), None):
        raise _refusal(step, f"cannot be kept: {obstacle}.")
    # Execution is not at the step, so its last visit knows more of the variables than can be seen now.
    keys = list(dict.fromkeys([*(key for each in found for key in each.inputs), *_inside(step.changed)]))
    others = [reason for reason in found if not reason.inputs]
    coming = fed_by_an_edit or _awaits_edited_cell(session, step, above)
    worded = [str(reason) for reason in found if list(reason.inputs) == keys]
    changes = (worded[:1] or [name_changes(keys, session.files.workspace)]) if keys else []
    words = [*dict.fromkeys(map(str, others)), *changes]
    if not (words := words + ["a cell above is edited or has yet to run again"] * coming):
        advice = "If you have changed something, save the notebook and execute the cells above the step first."
        raise _refusal(step, f"is up to date, as far as this kernel can see, so there is nothing to keep. {advice}")

    digest = attempt.journal.digest
    covers = records.Keep(
        attempt=attempt.run.attempt,
        seq=attempt.run.seq,
        at=time.time(),
        code=code,
        reasons=[_label(reason) for reason in others],
        tokens={
            key: current(key, digest) if is_outside(key) else reading.token(key) if reading else None for key in keys
        },
        cells=sorted(session.position.digests() | (outline.digests if outline else set())),
        any_variable=coming,
    )
    attempt.write(records.Kept(step=step.key, covers=covers))
    attempt.journal.sync()
    return ", and ".join(words)


def review(at: Arrival, reading: Reading) -> None:
    """At the step: withdraw the keep if anything else differs by now."""
    session, keep = at.session, at.step.keep
    assert keep
    unedited = session.position.digests().issubset(keep["cells"])

    def covers(key: InputKey) -> bool:
        token, outside = keep["tokens"].get(key), is_outside(key)
        if token and (holds(key, token, at.attempt.journal.digest) if outside else token == reading.token(key)):
            return True
        # With no edit since, a cell above may make the same difference in another way: an unseeded one does.
        remade = not outside or session.edits.written_during_a_cell(subject_of(key))
        if not (unedited and remade):
            return False
        return _only_by_chance(at, keep, key) if token else key in keep["tokens"] or keep["any_variable"]

    present = present_at(session, at.cell.digest, at.options.ttl, reading)
    for reason in _differences(session, at.step, at.cell, present) or ():
        if reason.inputs:
            uncovered = [key for key in reason.inputs if not covers(key)]
            other = name_changes(uncovered, session.files.workspace) if uncovered else None
        else:
            same = _label(reason) in keep["reasons"] and keep["code"] == at.cell.digest
            other = None if same else str(reason)
        if other:
            at.notes.add(f"`keep` did not cover this: {other}")
            return at.attempt.write(records.Kept(step=at.step.key))
    return None


def _only_by_chance(at: Arrival, keep: records.Keep, key: InputKey) -> bool:
    """Whether the input can differ only by randomness: the same kernel, nothing redone, no file edited by hand."""
    session = at.session
    if keep["attempt"] != at.attempt.run.attempt or session.redone.explains([key], keep["seq"] - 1):
        return False
    read = {path for passed in session.position.cells for path in passed.read}
    return not any(session.edits.changed_by_hand(path, keep["at"]) for path in read)


def _differences(session: Session, step: Step, cell: Cell | None, present: Present) -> list[Reason] | None:
    """Of the step's nearest result, or else of its calls and checkpoints. None: it has recorded nothing."""
    judge = judge_of(session, step, cell, (cell and cell.options) or Options(allow_fail=True), present)
    found = [*judge.objections(step.results[-1])] if step.results else None
    if found is not None and all(reason.cause is not Cause.OBSTACLE for reason in found):
        return found
    attempt, now = session.join(), replace(present, ttl=None)
    if (calls := outside_inputs(attempt, step)) is None and not step.checkpoints:
        return found
    # The first release did not note what an unfinished execution started from.
    code = present.code if step.starts or present.code in attempt.run.cells else ""
    starts = [Evidence(start.code, start.at, start.seq, start.inputs) for start in step.starts]
    found = [reason for each in (*starts, Evidence(code, 0, 0, calls or {})) for reason in differences(each, now)]
    for record in step.checkpoints.values():
        inputs = attempt.archive.recording(record.blob).outside_inputs()
        found += differences(Evidence(present.code, record.at, record.seq, inputs), present)
    return found


def _is_in_place(session: Session, step: Step, above: Sequence[Cell], key: InputKey) -> bool:
    """Whether an input inside the process stands as the step would find it, although execution is elsewhere."""
    position, name = session.position, subject_of(key)
    if kind_of(key) is InputKind.VARIABLE:
        since = (session.join().archive.recording(result.blob) for result in position.results_from(step.key))
        return name in session.namespace and not any(name in recording.names for recording in since)
    just_above = step.key not in position and above and above[-1].digest in position.digests()
    return kind_of(key) in INSTALLED_KINDS or bool(just_above)


def _awaits_edited_cell(session: Session, step: Step, above: Sequence[Cell]) -> bool:
    run, executed = session.join().run, session.position.digests()
    since = step.results[-1].seq if step.results else min((start.seq for start in step.starts), default=run.seq)
    return any(
        run.cells.get(cell.digest, since + 1) > since and cell.digest not in executed
        for cell in above
        if cell.code and not (cell.ours or cell.options) and (cell.code.binds or cell.code.assigned or cell.code.filled)
    )


def _inside(keys: Sequence[InputKey]) -> list[InputKey]:
    return [key for key in keys if not is_outside(key)]


def _label(reason: Reason) -> str:
    return reason.why if reason.why is Why.EXPIRED else f"{reason.why} {reason.detail}"


def _refusal(step: Step, what: str) -> DurableError:
    return DurableError(Problem.NOT_ALLOWED, f'step "{step.label}" {what}')
