"""Where a run's kernels have died, and how much memory the last one held."""

from __future__ import annotations

from nb_durable.plan.notes import PlanNotes
from nb_durable.runs.archive import Archive
from nb_durable.runs.records import AttemptBegan, Ended, Status
from nb_durable.units import size

_NEARLY_FULL = 0.8


def place_of_death(archive: Archive, notes: PlanNotes, attempt: int) -> str | None:
    """None if that attempt said how it ended. Only until the next one reaches a step."""
    steps = [step for step in [*archive.run.steps.values()] if step.visited == attempt]
    if cut_short := next((step for step in steps if step.status is Status.STOPPED and not step.finished), None):
        return f'in "{cut_short.label}"'
    if attempt < 1 or any(each["type"] == Ended.stored_as for each in _records_of(archive, attempt)):
        return None
    memory = notes.memory.get(attempt)
    return f"in the plain cell `{memory.cell}`" if memory and memory.cell else "between steps"


def _records_of(archive: Archive, attempt: int) -> list[dict[str, object]]:
    first = archive.run.attempts[attempt - 1].seq + 1
    records = archive.reader.records[first:]
    end = next((index for index, each in enumerate(records) if each["type"] == AttemptBegan.stored_as), len(records))
    return list(records[:end])


def death_notes(archive: Archive, notes: PlanNotes) -> list[str]:
    """Of the last attempt that is over."""
    run = archive.run
    attempt = run.attempt - (run.status is Status.RUNNING)
    deaths = dict(notes.deaths)
    if run.status not in (Status.RUNNING, Status.COMPLETED) and (place := place_of_death(archive, notes, attempt)):
        deaths[attempt] = place
    if attempt not in deaths:
        return []
    there = [*deaths.values()].count(deaths[attempt])
    text = f"The kernel died {deaths[attempt]}"
    text += f", {there} times" * (there > 1) + f" ({len(deaths)} times in this run)" * (len(deaths) > there) + "."
    if memory := notes.memory.get(attempt):
        text += f" It last held {size(memory.held)} of the {size(memory.limit)} that it may use."
        text += " It probably ran out of memory." * (memory.held > _NEARLY_FULL * memory.limit)
    return [text]
