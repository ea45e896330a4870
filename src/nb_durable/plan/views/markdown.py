"""The plan as Markdown, for a CI comment."""

from __future__ import annotations

import re

from nb_durable.plan.model import Plan
from nb_durable.plan.views import wording
from nb_durable.plan.views.text import one_line


def as_markdown(plan: Plan) -> str:
    lines = [f"### {_literal(wording.title(plan))}", "", _literal(wording.facts(plan)), ""]
    if plan.rows:
        lines += ["| | Step | Status | Time | Reason |", "|---|---|---|--:|---|"]
    for row in plan.rows:
        cells = [row.action.value, row.name, row.status, wording.duration(row), wording.reason(row)]
        lines.append(f"| {' | '.join(map(_literal, cells))} |")
    remarks = [f"{row.name}: {row.error}" for row in plan.rows if row.error] + plan.notes
    return "\n".join([*lines, "", *(f"- {_literal(remark)}" for remark in remarks)]).rstrip() + "\n"


def _literal(text: str) -> str:
    """No markup, and no mention: GitHub finds those even in escaped text, so a joiner follows each `@`."""
    return re.sub(r"[\\`*_\[\]<>|~&#$]", r"\\\g<0>", one_line(text)).replace("@", "@&zwj;")
