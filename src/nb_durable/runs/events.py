"""The records that others may watch, in the one form that `--stream` and the server give them."""

from __future__ import annotations

from datetime import UTC, datetime

from nb_durable.runs.model import Record, Status

_OF_A_RUN = {"queued": Status.PENDING, "attempt": Status.RUNNING, "ended": None}
_OF_A_STEP = {
    "began": Status.RUNNING,
    "replayed": Status.COMPLETED,
    "passed": Status.COMPLETED,
    "settled": None,
    "left": None,
}


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def run_event(run: str | None, status: Status, at: float, error: Record | None = None) -> Record:
    return _event("run", run, at, status=status, error=error)


def event_of(run: str, record: Record) -> Record | None:
    kind, at, step = record["type"], record["at"], record.get("label", record.get("step"))
    if kind in _OF_A_RUN:
        return run_event(run, _OF_A_RUN[kind] or record["status"], at, record.get("error"))
    if kind in _OF_A_STEP:
        status = _OF_A_STEP[kind] or record.get("status") or record["outcome"]
        why = record.get("reason") or record.get("error")
        return _event("step", run, at, step=step, status=status, replayed=kind == "replayed", reason=why)
    if kind in ("progress", "checkpoint"):
        return _event("progress", run, at, step=step, done=record["done"], total=record["total"])
    return None


def _event(kind: str, run: str | None, at: float, **facts: object) -> Record:
    known = {name: fact for name, fact in facts.items() if fact is not None}
    return {"type": kind, "run": run, **known, "at": timestamp(at)}
