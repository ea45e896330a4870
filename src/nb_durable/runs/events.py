"""The records that others may watch, in the one form that `--stream` and the server give them."""

from __future__ import annotations

from datetime import UTC, datetime

from nb_durable.runs import records
from nb_durable.runs.records import Json, Status


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def run_event(run: str | None, status: Status, at: float, error: Json | None = None) -> Json:
    return _event("run", run, at, status=status, error=error)


def event_of(run: str, record: records.Record) -> Json | None:
    def of_step(step: str, status: Status, reason: str | None = None) -> Json:
        replayed = isinstance(record, records.Replayed)
        return _event("step", run, record.at, step=step, status=status, replayed=replayed, reason=reason)

    match record:
        case records.Queued():
            return run_event(run, Status.PENDING, record.at)
        case records.AttemptBegan():
            return run_event(run, Status.RUNNING, record.at)
        case records.Ended():
            return run_event(run, record.status, record.at, record.error)
        case records.Began():
            return of_step(record.label or record.step, Status.RUNNING, record.reason)
        case records.Settled(outcome=status) | records.Left(status=status):
            return of_step(record.label or record.step, status, record.error)
        case records.Replayed():
            return of_step(record.label or record.step, Status.COMPLETED)
        case records.Passed():
            return of_step(record.step, Status.COMPLETED)
        case records.Progressed() | records.Checkpointed(in_loop=True):
            return _event("progress", run, record.at, step=record.step, done=record.done, total=record.total)
    return None


def _event(kind: str, run: str | None, at: float, **facts: object) -> Json:
    known = {name: fact for name, fact in facts.items() if fact is not None}
    return {"type": kind, "run": run, **known, "at": timestamp(at)}
