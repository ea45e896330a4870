"""Recognises a step that was renamed, or an unnamed one that was edited, so that its history follows it."""

from __future__ import annotations

from difflib import SequenceMatcher

from nb_durable.analysis.cells import Cell, Outline
from nb_durable.runs.model import PLAIN, Run, Step

_ALIKE = 0.6


def predecessor(run: Run, attempt: int, cell: Cell, outline: Outline | None) -> Step | None:
    """The step that this cell, new to the run, used to be. Its results still replay only if their code is the same."""
    step = run.steps.get(run.keys_by_cell.get(cell.id or "", PLAIN))
    # Receipts belong to the name: a cell that takes it up again must find them.
    if step and cell.id and step.cell == cell.id and not step.writes:
        moved = outline and step.key in outline.positions and outline.cells[outline.positions[step.key]].id != cell.id
        # An editor that is ahead of the file, and whose ids are not the file's, leaves only the text to go by.
        if not moved or (outline and cell.key not in outline.positions and _likeness(step, cell) >= _ALIKE):
            return step
    if attempt == 1:
        return None
    if outline and cell.key not in outline.positions:
        outline = None  # it is behind the editor, so it cannot say which steps are gone
    unnamed = cell.key.startswith("#")
    gone = [
        step
        for step in run.steps.values()
        if step.key != PLAIN
        and step.visited < attempt
        and not step.writes
        # Without the notebook, a step that has not come yet cannot be told from one that is gone.
        and (step.key not in outline.positions if outline else unnamed and step.key.startswith("#"))
    ]
    if outline and (same := next((s for s in gone if any(a.code == cell.digest for a in s.results)), None)):
        return same
    if not unnamed:
        return None
    # Only history that outlives an edit is worth a guess: marks, calls and checkpoints.
    earlier = [step for step in gone if step.text and (outline or not step.results)]
    likeness = {step.key: _likeness(step, cell) for step in earlier}
    best = max(earlier, key=lambda step: likeness[step.key], default=None)
    return best if best and likeness[best.key] >= _ALIKE else None


def _likeness(step: Step, cell: Cell) -> float:
    return SequenceMatcher(None, step.text.split(), cell.gist.split()).ratio()
