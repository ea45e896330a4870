"""Matches the saved notebook's cells with the run's steps, to give the plan's order."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from dataclasses import replace
from typing import NamedTuple

from nb_durable.analysis.cells import Cell, Outline
from nb_durable.runs.archive import Archive
from nb_durable.runs.model import PLAIN, Run, Step
from nb_durable.runs.records import Status
from nb_durable.validity.lineage import predecessor


class ListedCell(NamedTuple):
    step: Step | None  # None: a plain cell, or one that auto mode treats much as such
    cell: Cell | None
    gone: bool = False  # it has left the notebook, and is listed only because it failed


def listing(
    archive: Archive, outline: Outline | None, attempt: int, saved_at: float, deleted: Container[str | None]
) -> Iterator[ListedCell]:
    """`attempt` is the one being planned. A step that began after `saved_at` may be in the editor alone.

    `deleted` has the ids of the cells that have left the editor since.
    """
    run = archive.run
    if outline is None:
        yield from (ListedCell(step, None) for step in _declared(run) if _worth_listing(step))
        return
    others = {key: step for key, step in run.steps.copy().items() if key != PLAIN and key not in outline.positions}
    # The steps that a cell may turn out to be, as the kernel will see them on reaching it.
    ahead = replace(run, steps=others)
    for cell in outline.cells:
        step = run.steps.get(cell.key)
        before = predecessor(ahead, attempt, cell, outline) if others and not step else None
        if before and (cell.options or before.auto):
            step = others.pop(before.key)
        elif cell.options and not step:
            step = Step(cell.key, cell.label, "")
        yield ListedCell(step if step and _worth_listing(step) else None, cell)
    ids = {cell.id for cell in outline.cells}
    for step in filter(_worth_listing, others.values()):
        is_ahead_of_file = step.visited == attempt if saved_at == math.inf else (step.started or 0) > saved_at
        if is_ahead_of_file and step.cell not in deleted and not (step.cell and step.cell in ids):
            yield ListedCell(step, None)
        elif step.status is Status.FAILED and not step.auto:
            yield ListedCell(step, None, gone=True)


def _declared(run: Run) -> Iterator[Step]:
    """Those that the latest attempt set out with, then those that only the journal knows."""
    declared = {step[0]: step[1] for step in run.attempts[-1].steps} if run.attempts else {}
    for key, label in declared.items():
        yield run.steps.get(key) or Step(key, label, "")
    for key, step in run.steps.copy().items():
        gone = declared and step.visited < run.attempt and (step.auto or step.status is not Status.FAILED)
        if key not in declared and key != PLAIN and not gone:
            yield step


def _worth_listing(step: Step) -> bool:
    return not (step.auto and step.status is Status.COMPLETED and all(result.cheap for result in step.results))
