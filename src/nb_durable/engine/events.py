"""The records that others may watch, in the one form that `--stream` and the server give them."""

from __future__ import annotations

from datetime import UTC, datetime

from nb_durable.engine.run import Record, Status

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


def event_of(run: str | None, record: Record) -> Record | None:
    kind = record["type"]
    status = record.get("status") or record.get("outcome")
    if kind in _OF_A_RUN:
        event = {"type": "run", "status": _OF_A_RUN[kind] or status}
    elif kind in _OF_A_STEP:
        event = {"type": "step", "status": _OF_A_STEP[kind] or status, "replayed": kind == "replayed"}
    elif kind in ("progress", "checkpoint"):
        event = {"type": "progress", "done": record["done"], "total": record["total"]}
    else:
        return None
    facts = {
        "step": record.get("label", record.get("step")),
        "reason": record.get("reason"),
        "error": record.get("error"),
    }
    return {**event, "run": run, **{name: fact for name, fact in facts.items() if fact}, "at": timestamp(record["at"])}
