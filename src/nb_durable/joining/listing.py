"""What the list of runs says of each, from its newest record alone, so that a thousand runs list quickly."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from nb_durable.errors import Problem, Refusal
from nb_durable.joining.lanes import last_record
from nb_durable.journal import RunRef, Store
from nb_durable.runs import records, runner
from nb_durable.runs.records import Status


def status_of(ref: RunRef) -> Status:
    last = last_record(ref)
    if isinstance(last, records.Ended):
        return Status(last.status)
    command = last.runner if isinstance(last, records.Queued) else None
    if isinstance(last, records.Created | records.Queued) and runner.is_starting(command, last.at):
        return Status.PENDING
    return Status.RUNNING if ref.owner() is not None else Status.STOPPED


@dataclass(frozen=True)
class RunSummary:
    """A line in the list of runs."""

    id: str
    status: Status
    notebook: str
    started: float
    finished: float | None
    size: int
    fault: Problem | None


def summarise(ref: RunRef) -> RunSummary:
    try:
        last, fault = records.Record.decode(ref.last()), None
    except Refusal as refusal:
        last, fault = None, refusal.problem
    finished = last.at if isinstance(last, records.Ended) else None
    return RunSummary(ref.id, status_of(ref), ref.meta.notebook, ref.meta.created, finished, ref.size(), fault)


def summaries(store: Store, workspace: Path | None = None, limit: int | None = 20) -> list[RunSummary]:
    return [summarise(ref) for ref in store.runs(workspace)[:limit]]
