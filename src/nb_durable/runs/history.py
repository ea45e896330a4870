"""Folds a journal's records into a run. No I/O.

The rules:
- A run opens with `created`, and nothing follows its completion.
- Only the owner of a running attempt settles, marks, writes or spends.
- A receipt follows its intent, and a step's deferred writes finish only after it has settled.

Records are the synced chain. Events ride in a side log, carry the chain's length when they were made, and hold
only what a run can do without after a power cut.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from heapq import merge

from nb_durable.errors import DurableError, Problem
from nb_durable.runs.model import Keep, Record, Run, Status, Step, StepResult, Write

ANSWERS_PER_STEP = 16

_UNFINISHED = frozenset({Status.PENDING, Status.RUNNING, Status.FAILED, Status.STOPPED})
# The statuses in which a record may arrive. One that is not listed needs a running attempt.
_LEGAL: dict[str, frozenset[Status | None]] = {
    "created": frozenset({None}),
    "queued": _UNFINISHED,
    "attempt": _UNFINISHED,
    "ended": _UNFINISHED,
}
_WHILE_RUNNING = frozenset({Status.RUNNING})


def fold(run_id: str, records: Sequence[Record], events: Iterable[Record] = ()) -> Run:
    run = Run(run_id)
    for _, chained, record in in_order(records, events):
        (apply if chained else note)(run, record)
    return run


def in_order(records: Sequence[Record], events: Iterable[Record]) -> Iterable[tuple[int, bool, Record]]:
    """Records and events as they were made, each with the chain's length then and whether it is of the chain."""
    chain = ((seq, True, record) for seq, record in enumerate(records))
    side = ((event["seq"], False, event) for event in events)
    return merge(side, chain, key=lambda item: item[:2])


def apply(run: Run, record: Record) -> None:
    """Take the chain's next record."""
    kind = record.get("type", "")
    if run.status not in _LEGAL.get(kind, _WHILE_RUNNING):
        raise _impossible(run, f"`{kind}` cannot come while the run is {run.status or 'not created'}")
    note(run, record)
    run.seq += 1


def note(run: Run, record: Record) -> None:
    """Take an event, or the content of a record."""
    try:
        _EFFECTS[record["type"]](run, record)
    except (LookupError, TypeError, ValueError) as error:
        raise _impossible(run, f"`{record.get('type')}` does not fit what came before ({error!r})") from None


def _impossible(run: Run, why: str) -> DurableError:
    message = f"record {run.seq} of run {run.id[:8]}: {why}. Start afresh with `%durable new` or `--new`."
    return DurableError(Problem.IMPOSSIBLE_SEQUENCE, message)


def _created(run: Run, record: Record) -> None:
    run.status, run.started, run.advanced = Status.PENDING, record["at"], record["at"]
    run.args = record.get("args", {})


def _queued(run: Run, record: Record) -> None:
    run.abandon()
    run.status, run.finished, run.error = Status.PENDING, None, None
    run.source = record.get("source") or run.source
    if record["type"] == "queued":
        run.queued, run.runner, run.args = record, record.get("runner"), record.get("args", run.args)


def _attempt(run: Run, record: Record) -> None:
    _queued(run, record)
    run.status = Status.RUNNING
    run.attempts.append(record)


def _ended(run: Run, record: Record) -> None:
    run.abandon()
    run.status, run.finished, run.error = Status(record["status"]), record["at"], record.get("error")
    run.runner = None


def _visit(run: Run, record: Record, status: Status) -> Step:
    step = run.step(record["step"])
    step.status, step.visited, step.replayed, step.error = status, run.attempt, False, record.get("error")
    step.refused, step.changed = record.get("refused", False), record.get("changed", [])
    step.label, step.cell = record.get("label", step.label), record.get("cell", step.cell)
    if step.cell:
        run.keys_by_cell[step.cell] = step.key
    return step


def _began(run: Run, record: Record) -> None:
    step = _visit(run, record, Status.RUNNING)
    step.started, step.finished, step.progress, step.paced_from = record["at"], None, None, None
    step.reason, step.auto, step.text = record["reason"], record["auto"], record["text"]


def _settled(run: Run, record: Record) -> None:
    step = _visit(run, record, Status(record["outcome"]))
    facts = {name: record[name] for name in ("code", "blob", "started", "finished", "size")}
    flags: Record = {name: record[name] for name in ("owes", "files", "cheap", "disturbed") if record.get(name)}
    step.results.append(StepResult(run.seq, step, outcome=step.status, used=run.attempt, **facts, **flags))
    step.started, step.finished, step.progress = record["started"], record["finished"], None
    step.marks, step.unsandboxed = record.get("marks", []), record.get("unsandboxed", False)
    step.redo, step.keep = False, None
    if step.status is not Status.STOPPED:
        run.advanced, step.starts = record["at"], []
    attempts = sorted({result.used for result in step.results})[-2:]
    codes = list(dict.fromkeys(result.code for result in reversed(step.results)))[:2]
    _retain(run, step, [a for a in step.results if a.used in attempts and a.code in codes][-ANSWERS_PER_STEP:])


def _retain(run: Run, step: Step, results: list[StepResult]) -> None:
    run.dead += sum(result.size for result in step.results) - sum(result.size for result in results)
    step.results = results


def _result(run: Run, record: Record) -> StepResult:
    return {result.seq: result for result in run.steps[record["step"]].results}[record["answer"]]


def _replayed(run: Run, record: Record) -> None:
    result = _result(run, record)
    step = _visit(run, record, result.outcome)
    result.used, step.replayed, step.started, step.finished = run.attempt, True, result.started, result.finished
    result.checked, step.allowed, step.keep = run.seq, step.allowed and result.owes, None


def _delivered(run: Run, record: Record) -> None:
    result = _result(run, record)
    result.owes, result.step.status, result.step.error = False, result.outcome, None


def _left(run: Run, record: Record) -> None:
    """The step ended with no answer: failed, stopped, skipped, or completed but not recorded."""
    _visit(run, record, Status(record["status"])).finished = record["at"]


def _passed(run: Run, record: Record) -> None:
    """Auto mode found a cell not worth a record."""
    step = run.steps[record["step"]]
    _retain(run, step, [])
    step.status, step.marks = Status.COMPLETED, []


def _renamed(run: Run, record: Record) -> None:
    step = run.steps[record["step"]] = run.steps.pop(record["from"])
    step.key = record["step"]


def _discarded(run: Run, record: Record) -> None:
    step = run.step(record["step"])
    run.dead += sum(checkpoint["size"] for checkpoint in step.checkpoints.values())
    step.log, step.checkpoints, step.progress, step.starts = f"calls:{step.key}:{run.seq}+", {}, None, []
    _retain(run, step, [])


def _redo(run: Run, record: Record) -> None:
    _discarded(run, record)
    step = run.step(record["step"])
    step.redo, step.keep, step.decisions = True, None, {}


def _keep(run: Run, record: Record) -> None:
    run.step(record["step"]).keep = Keep(**record["covers"]) if "covers" in record else None


def _started_from(run: Run, record: Record) -> None:
    run.step(record["step"]).starts.append(record)


def _allowed(run: Run, record: Record) -> None:
    run.step(record["step"]).allowed = True


def _spent_allowance(run: Run, record: Record) -> None:
    step = run.step(record["step"])
    step.allowed, step.marked_in = False, run.attempt


def _marked(run: Run, record: Record) -> None:
    step = run.step(record["step"])
    step.marked_in = run.attempt
    if record["what"] not in step.marks:
        step.marks.append(record["what"])


def _unsandboxed(run: Run, record: Record) -> None:
    run.step(record["step"]).unsandboxed = True


def _decided(run: Run, record: Record) -> None:
    run.step(record["step"]).decisions[record["code"]] = record


def _checkpoint(run: Run, record: Record) -> None:
    step = run.step(record["step"])
    run.dead += step.checkpoints.get(record["loop"], {}).get("size", 0)
    step.checkpoints[record["loop"]], run.advanced = record, record["at"]
    step.progress = record["done"], record["total"]


def _progress(run: Run, record: Record) -> None:
    step = run.step(record["step"])
    step.progress = record["done"], record["total"]
    if record.get("new"):
        run.advanced = record["at"]
    if (first := step.paced_from) and first["total"] == record["total"] and first["done"] < record["done"]:
        step.pace = (record["at"] - first["at"]) / (record["done"] - first["done"])
    else:
        step.paced_from = record


def _intent(run: Run, record: Record) -> None:
    facts = {name: record[name] for name in ("function", "at", "round", "basis", "ordered", "likeness", "blind")}
    writes = run.step(record["step"]).writes
    # A lookup must search back to the first try.
    facts["at"] = writes[record["write"]].at if record["write"] in writes else facts["at"]
    writes[record["write"]] = Write(record["write"], seq=run.seq, attempt=run.attempt, **facts)


def _receipt(run: Run, record: Record) -> None:
    run.steps[record["step"]].writes[record["write"]].receipt, run.advanced = record["blob"], record["at"]


def _spent(run: Run, record: Record) -> None:
    run.spend.update(record["amounts"])
    run.step(record["step"]).spend.update(record["amounts"])


def _budget(run: Run, record: Record) -> None:
    run.budget = record["limits"]


def _cells(run: Run, record: Record) -> None:
    for digest in record["digests"]:
        run.cells.setdefault(digest, run.seq)


def _pinned(run: Run, record: Record) -> None:
    run.step(record["step"]).pinned.add(record["path"])


def _plain_wrote(run: Run, record: Record) -> None:
    run.plain_writes[record["label"]] = record["marks"]


def _compacted(run: Run, record: Record) -> None:
    run.dead = 0


_EFFECTS: dict[str, Callable[[Run, Record], None]] = {
    "created": _created,
    "queued": _queued,
    "attempt": _attempt,
    "ended": _ended,
    "began": _began,
    "settled": _settled,
    "replayed": _replayed,
    "delivered": _delivered,
    "left": _left,
    "passed": _passed,
    "renamed": _renamed,
    "discarded": _discarded,
    "redo": _redo,
    "keep": _keep,
    "started-from": _started_from,
    "allowed": _allowed,
    "spent-allowance": _spent_allowance,
    "marked": _marked,
    "unsandboxed": _unsandboxed,
    "decided": _decided,
    "checkpoint": _checkpoint,
    "progress": _progress,
    "intent": _intent,
    "receipt": _receipt,
    "spent": _spent,
    "budget": _budget,
    "cells": _cells,
    "pinned": _pinned,
    "plain-wrote": _plain_wrote,
    "compacted": _compacted,
}
