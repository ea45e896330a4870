"""The plan on the screen."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nb_durable.engine.joining import Summary
from nb_durable.engine.plan import Plan
from nb_durable.views.text import as_text

if TYPE_CHECKING:
    from nb_durable.kernel.extension import Extension


class Board:
    def __init__(self, extension: Extension) -> None:
        self._extension = extension

    def show(self, plan: Plan, *, live: bool = True) -> None:
        self._extension.screen.own({"text/plain": as_text(plan)}, {"event": "plan"})

    def show_runs(self, runs: list[Summary]) -> None:
        text = "\n".join(f"{run.id[:8]} {run.status} {run.notebook}" for run in runs)
        self._extension.screen.own({"text/plain": text or "No runs yet."}, {"event": "runs"})

    def refresh(self) -> None:
        """Called after each cell, when a step begins and as it makes progress, from any thread."""

    def close(self) -> None:
        pass
