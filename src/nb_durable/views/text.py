"""The plan and the list of runs, as plain text."""

from __future__ import annotations

from nb_durable.engine.plan import Plan
from nb_durable.engine.units import age


def as_text(plan: Plan) -> str:
    lines = [f"Run {plan.run[:8]}, attempt {plan.attempt}, {plan.notebook}: replay saves {age(plan.saved)}"]
    lines += [f"{row.number:>3} {row.mark.value} {row.name}: {row.reason}" for row in plan.rows]
    return "\n".join(lines + plan.notes)
