"""What the engine needs from a front end."""

from __future__ import annotations

from typing import Protocol

from nb_durable.runs.recording import Output


class Screen(Protocol):
    def outputs(self) -> list[Output]:
        """What the cell has shown so far, folded and redacted."""

    def show(self, outputs: list[Output], *, clear: bool = False) -> None:
        """Show recorded outputs as the cell's own; with `clear`, in place of what it has shown."""

    def progress(self, text: str, done: int, total: int | None) -> None:
        """Draw or move the cell's progress bar."""
