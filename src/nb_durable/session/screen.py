"""What the engine needs from a front end."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, Protocol

from nb_durable.runs.recording import Output


class Screen(Protocol):
    def outputs(self, without: Collection[str] = ()) -> list[Output]:
        """What the cell has shown so far, folded and redacted, less the widgets with these ids."""

    def show_widget(self, widget: object) -> None: ...

    def show(self, outputs: list[Output], *, clear: bool = False) -> None:
        """Show recorded outputs as the cell's own; with `clear`, in place of what it has shown."""

    def progress(self, text: str, done: int, total: int | None) -> None:
        """Draw or move the cell's progress bar."""

    def end_progress(self) -> None: ...

    def say(self, text: str, *, loud: bool = False, **facts: Any) -> None:
        """Show a line of nb_durable's own. The `facts` go in its metadata."""
