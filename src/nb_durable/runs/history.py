"""Folds a journal's records into a run. No I/O.

The rules:
- A run opens with `Created`, and nothing follows its completion.
- Only the owner of a running attempt settles, marks, writes or spends.
- A receipt follows its intent, and a step's deferred writes finish only after it has settled.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from heapq import merge

from nb_durable.errors import DurableError, Problem
from nb_durable.runs import records as r
from nb_durable.runs.model import Run, Step, StepResult, Write
from nb_durable.runs.records import Record, Status

_UNFINISHED = frozenset({Status.PENDING, Status.RUNNING, Status.FAILED, Status.STOPPED})
# The statuses in which a record may join the chain. One that is not listed needs a running attempt.
_LEGAL: dict[type[Record], frozenset[Status | None]] = {
    r.Created: frozenset({None}),
    r.Queued: _UNFINISHED,
    r.AttemptBegan: _UNFINISHED,
    r.Ended: _UNFINISHED,
}
_WHILE_RUNNING = frozenset({Status.RUNNING})


def fold(run_id: str, chain: Sequence[Record], side_log: Iterable[Record] = ()) -> Run:
    run = Run(run_id)
    for _, chained, record in in_order(chain, side_log):
        apply(run, record, chained=chained)
    return run


def in_order(chain: Sequence[Record], side_log: Iterable[Record]) -> Iterable[tuple[int, bool, Record]]:
    """The records as they were made, each with the chain's length then and whether it is of the chain."""
    side = ((record.seq, False, record) for record in side_log)
    return merge(side, ((seq, True, record) for seq, record in enumerate(chain)), key=lambda item: item[:2])


def apply(run: Run, record: Record, *, chained: bool) -> None:
    name = getattr(record, "type", None) or type(record).__name__
    if chained and run.status not in _LEGAL.get(type(record), _WHILE_RUNNING):
        raise _impossible(run, f"`{name}` cannot come while the run is {run.status or 'not created'}")
    try:
        if isinstance(record, r.Reached):
            _reach(run, run.step(record.step), record)
        elif isinstance(record, r.StepRecord):
            _change_step(run, record)
        else:
            _change_run(run, record)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise _impossible(run, f"`{name}` does not fit what came before ({error!r})") from None
    run.seq += chained


def _impossible(run: Run, why: str) -> DurableError:
    message = f"record {run.seq} of run {run.id[:8]}: {why}. Start afresh with `%durable new` or `--new`."
    return DurableError(Problem.IMPOSSIBLE_SEQUENCE, message)


def _change_run(run: Run, record: Record) -> None:
    match record:
        case r.Created():
            run.status, run.started, run.advanced, run.args = Status.PENDING, record.at, record.at, record.args or {}
        case r.Queued() | r.AttemptBegan():
            run.abandon()
            run.finished, run.error, run.source = None, None, record.source or run.source
            if isinstance(record, r.Queued):
                run.status, run.queued, run.runner = Status.PENDING, record, record.runner
                run.args = run.args if record.args is None else record.args
            else:
                run.status = Status.RUNNING
                run.attempts.append(record)
        case r.Ended():
            run.abandon()
            run.status, run.finished, run.error, run.runner = Status(record.status), record.at, record.error, None
        case r.Compacted():
            run.dead = 0
        case r.CellsExecuted():
            for digest in record.digests:
                run.cells.setdefault(digest, run.seq)
        case r.PlainCellWrote():
            run.plain_writes[record.label] = record.marks
        case r.BudgetSet():
            run.budget = record.limits
        case _:
            raise LookupError("no such kind of record")


def _reach(run: Run, step: Step, record: r.Reached) -> None:
    step.visited, step.replayed, step.error, step.changed = run.attempt, False, record.error, record.changed
    step.label, step.cell, step.problem, step.refused = (
        record.label or step.label,
        record.cell or step.cell,
        None,
        False,
    )
    if step.cell:
        run.keys_by_cell[step.cell] = step.key
    match record:
        case r.Began():
            step.status, step.started, step.finished = Status.RUNNING, record.at, None
            step.began, step.progress, step.paced_from, step.skipped = record, None, None, 0.0
        case r.Settled():
            _settle(run, step, record)
        case r.Replayed():
            result = _result(run, step, record.answer)
            result.used = run.attempt
            if step.results[-1] is not result:
                step.results.remove(result)
                step.results.append(result)
            run.passes.append((run.attempt, result))
            step.status, step.started, step.finished = result.outcome, result.started, result.finished
            step.replayed, step.allowed, step.keep = True, step.allowed and result.owes, None
        case r.Left():
            step.status, step.finished = Status(record.status), record.at
            step.problem, step.refused = record.problem, record.refused


def _settle(run: Run, step: Step, record: r.Settled) -> None:
    step.status, step.started, step.finished = Status(record.outcome), record.started, record.finished
    step.marks, step.unsandboxed = list(record.marks), record.unsandboxed
    step.redo, step.keep, step.progress = False, None, None
    if step.status is not Status.STOPPED:
        run.advanced, step.starts = record.at, []
    result = run.results[record.seq] = StepResult.of(record, step, run.attempt)
    step.executions.append(result)
    step.add(result)
    run.passes.append((run.attempt, result))


def _change_step(run: Run, record: r.StepRecord) -> None:
    if isinstance(record, r.Renamed):
        run.steps[record.step] = run.steps.pop(record.before)
        run.steps[record.step].key = record.step
    step = run.step(record.step)
    match record:
        case r.Passed():
            _discard(run, step, None)
            step.status, step.marks = Status.COMPLETED, []
        case r.Discarded():
            _retain_checkpoints(run, step, ())
            step.log, step.progress, step.starts = f"calls:{step.key}:{run.seq}+", None, []
            step.discarded_at = record.at
            if isinstance(record, r.Redo):  # its results stay in its history
                step.redo, step.keep, step.decisions = True, None, {}
                step.withdraw(lambda result: True)
            else:
                _discard(run, step, record.answers)
        case r.Kept():
            step.keep = record.covers
        case r.Decided():
            step.decisions[record.code] = record
        case r.Pinned():
            step.pinned.add(record.path)
        case r.StartedFrom():
            step.starts.append(record)
        case r.Progressed():
            _progress(run, step, record)
        case r.Checkpointed():
            _retain_checkpoints(run, step, set(record.keeps or step.checkpoints) - {record.loop})
            step.checkpoints[record.loop], run.advanced = record, record.at
            step.progress = (record.done, record.total) if record.done else None
        case r.Withdrawn():
            _retain_checkpoints(run, step, ())
        case r.WentOn():
            step.skipped = record.saved
        case r.Spent():
            run.spend.update(record.amounts)
            step.spend.update(record.amounts)
        case r.Marked():
            step.marks, step.marked_in = list(dict.fromkeys([*step.marks, record.what])), run.attempt
            step.last_marked[record.appended] = run.seq
            _overtake(step)
        case r.Unsandboxed():
            step.unsandboxed = True
        case r.Allowed():
            step.allowed = True
        case r.AllowanceUsed():
            step.allowed, step.marked_in = False, run.attempt
        case r.Intent():
            first_try = step.writes[record.write].at if record.write in step.writes else record.at
            step.writes[record.write] = Write(record, first_try)
            _overtake(step)
        case r.Receipt():
            step.writes[record.write].receipt, run.advanced = record.blob, record.at
        case r.Delivered():
            result = _result(run, step, record.answer)
            result.owes, step.status, step.error, step.problem = False, result.outcome, None, None


def _progress(run: Run, step: Step, record: r.Progressed) -> None:
    step.progress = record.done, record.total
    if record.new:
        run.advanced = record.at
    if (first := step.paced_from) and first.total == record.total and first.done < record.done:
        step.pace = (record.at - first.at) / (record.done - first.done)
    else:
        step.paced_from = record


def _overtake(step: Step) -> None:
    """It writes outside, in its body or after a replay, so the world is no longer as its earlier results left it."""
    if step.replayed and step.results:
        step.wrote_from = max(step.wrote_from, step.results[-1].seq)
    elif step.began:
        step.wrote_from = step.began.seq


def _discard(run: Run, step: Step, seqs: Collection[int] | None) -> None:
    for result in step.executions:
        if result.kept and (seqs is None or result.seq in seqs):
            run.dead, result.kept = run.dead + result.size, False
    step.withdraw(lambda result: not result.kept)


def _retain_checkpoints(run: Run, step: Step, names: Collection[str]) -> None:
    run.dead += sum(record.size for name, record in step.checkpoints.items() if name not in names)
    step.checkpoints = {name: record for name, record in step.checkpoints.items() if name in names}


def _result(run: Run, step: Step, seq: int) -> StepResult:
    if (result := run.results[seq]).step is not step or not result.may_replay:
        raise LookupError(seq)
    return result
