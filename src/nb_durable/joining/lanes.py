"""A notebook's runs go side by side in lanes: one for each key, one for each set of parameters, one interactive."""

from __future__ import annotations

from collections.abc import Iterable

from nb_durable.errors import Refusal
from nb_durable.journal import RunRef
from nb_durable.runs.records import Ended, Record, Status

Lane = tuple[str, str]


def by_notebook(refs: Iterable[RunRef]) -> list[list[RunRef]]:
    """What a run with a fault claims must not overtake a real one, so each of those stands alone."""
    notebooks: dict[str, list[RunRef]] = {}
    for ref in refs:
        notebooks.setdefault(ref.id if ref.fault else ref.meta.notebook_id, []).append(ref)
    return list(notebooks.values())


def lane(ref: RunRef) -> Lane:
    labels = ref.meta.labels
    return next(((name, labels[name]) for name in ("run", "parameters") if name in labels), ("interactive", ""))


def newest_by_lane(refs: Iterable[RunRef]) -> dict[Lane, RunRef]:
    """The newest run of each lane, newest first. One that a fresh start has overtaken is never joined again."""
    found: dict[Lane, RunRef] = {}
    for ref in sorted(refs, key=lambda ref: max(ref.meta.created, ref.meta.sighting.adopted), reverse=True):
        found.setdefault(lane(ref), ref)
    return found


def last_record(ref: RunRef) -> Record | None:
    """A run whose head cannot be trusted counts as unfinished, so that joining it reports the fault."""
    try:
        return Record.decode(ref.last())
    except Refusal:
        return None


def has_ended(ref: RunRef) -> bool:
    """Whether its last attempt has said how it ended."""
    return isinstance(last_record(ref), Ended)


def is_completed(ref: RunRef) -> bool:
    last = last_record(ref)
    return isinstance(last, Ended) and last.status == Status.COMPLETED


def last_active(ref: RunRef) -> float:
    return last.at if (last := last_record(ref)) else ref.meta.created
