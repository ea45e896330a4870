"""The plan and the list of runs, as plain text."""

from __future__ import annotations

import re
from collections.abc import Sequence

from nb_durable.joining.listing import RunSummary
from nb_durable.plan.model import Plan
from nb_durable.plan.views import wording

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]+")


def as_text(plan: Plan, detail: bool = False) -> str:
    """`detail`: with each step's inputs, variables, writes, marks, spend and error."""
    lines = [wording.title(plan), wording.facts(plan)]
    digits = len(str(len(plan.rows)))
    width = max((len(row.name) for row in plan.rows), default=0)
    for row in plan.rows:
        took = wording.duration(row)
        lines.append(
            f"  {row.number:>{digits}} {row.action.value} {row.name:<{width}}  {took:>7}  {wording.reason(row)}"
        )
        if detail:
            lines += [f"{'':{digits + 7}}{label}: {text}" for label, text in wording.details(row)]
    return "\n".join(map(one_line, lines + plan.notes))


def runs_as_text(summaries: Sequence[RunSummary]) -> str:
    if not summaries:
        return wording.NO_RUNS
    table = [wording.RUN_COLUMNS, *map(wording.run_cells, summaries)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(one_line("  ".join(map(str.ljust, cells, widths))) for cells in table)


def one_line(text: str) -> str:
    """A name or an error can neither steer a terminal nor pose as another line."""
    return _CONTROLS.sub(" ", text).rstrip()
