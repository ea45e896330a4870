"""Execution has come to a step. What is known then never changes, and every part of the step's life shares it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypedDict

from nb_durable.analysis.cells import Cell, Options
from nb_durable.inside.context import Notes
from nb_durable.runs import records
from nb_durable.runs.attempt import Attempt
from nb_durable.runs.model import Step
from nb_durable.session.session import Session
from nb_durable.validity.lineage import predecessor


class StepNames(TypedDict):
    step: str
    label: str
    cell: str | None


@dataclass(frozen=True)
class Arrival:
    session: Session
    attempt: Attempt
    cell: Cell
    options: Options
    step: Step
    again: bool  # this attempt has reached the step before
    first_seq: int
    notes: Notes = field(default_factory=Notes)  # for the line under it

    @property
    def names(self) -> StepNames:
        """For a record that says that the step was reached."""
        return StepNames(step=self.cell.key, label=self.cell.label, cell=self.cell.id)


def arrive(session: Session, cell: Cell) -> Arrival:
    attempt = session.rejoin()
    session.arrive(cell)
    session.catch_up(attempt)
    run = attempt.run
    if cell.key not in run.steps and (before := predecessor(run, run.attempt, cell, session.outline())):
        attempt.write(records.Renamed(step=cell.key, before=before.key))
    step = run.step(cell.key)
    return Arrival(session, attempt, cell, cell.options or Options(), step, step.visited == run.attempt, run.seq)
