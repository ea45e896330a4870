"""Which step feeds which, as a Mermaid flowchart."""

from __future__ import annotations

import re

from nb_durable.plan.model import Plan
from nb_durable.plan.views.text import one_line


def as_mermaid(plan: Plan) -> str:
    nodes = [f'    s{row.number}["{row.action.value} {_literal(row.name)}"]' for row in plan.rows]
    edges = [f"    s{feeder} --> s{row.number}" for row in plan.rows for feeder in row.needs]
    return "\n".join(["flowchart TD", *nodes, *edges])


def _literal(text: str) -> str:
    return re.sub(r"[^\w .,=-]", lambda match: f"#{ord(match[0])};", one_line(text))
