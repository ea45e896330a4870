"""Finds the step that a user means."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nb_durable.errors import DurableError, Problem

if TYPE_CHECKING:
    from nb_durable.plan.model import Row


def pick(rows: list[Row], step: str) -> Row:
    found = [row for row in rows if step == row.key]
    found = found or [row for row in rows if step in (row.name, str(row.number))]
    if not found:
        known = ", ".join(str(row.number) if row.key.startswith("#") else row.key for row in rows[:20])
        raise DurableError(Problem.USAGE, f"there is no step {step!r}. " + (f"Use one of {known}." if rows else ""))
    return found[0]
