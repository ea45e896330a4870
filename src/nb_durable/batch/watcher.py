"""Whoever follows a client's run: by default, its log."""

from __future__ import annotations

from logging import Logger
from typing import Any

from nb_durable.batch.claim import Claim, Launch
from nb_durable.runs.records import Json


class Watcher:
    wants_events = False  # they cost the kernel a message each

    def __init__(self, log: Logger) -> None:
        self._log = log

    def note(self, text: str) -> None:
        self._log.warning("%s", text)

    def queued(self, launch: Launch, claim: Claim) -> None:
        """A kernel is about to start: the first, or one in a dead one's place."""

    def cell(self, index: int) -> None:
        """That cell is about to execute."""

    def message(self, kind: str, content: dict[str, Any]) -> None:
        """From the kernel, about the executing cell."""

    def event(self, event: Json) -> None:
        """See `runs/events.py`."""

    def tick(self) -> None:
        """Many times a second, while there is a kernel."""
