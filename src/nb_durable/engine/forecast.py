"""The world that steps are judged against before their variables exist."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Collection, Container
from dataclasses import dataclass, field

from nb_durable import host
from nb_durable.engine.archive import Archive
from nb_durable.engine.cells import Cell, Outline, presumed_used
from nb_durable.engine.decide import name_input
from nb_durable.engine.files import Ledger
from nb_durable.engine.flow import Flow
from nb_durable.engine.recording import Recording
from nb_durable.engine.run import Answer
from nb_durable.errors import DurableError


class Forecast:
    """The world as far as it is known before the cells have run: all but the variables."""

    def __init__(self, archive: Archive, ledger: Ledger, outline: Outline | None, attempt: int) -> None:
        self.now, self.attempt, self.machine = time.time(), attempt, host.machine_id()
        self.workspace = archive.workspace
        self.archive, self.ledger, self.outline = archive, ledger, outline
        self.cell: Cell | None = None

    def recording(self, answer: Answer) -> Recording:
        return self.archive.recording(answer.blob)

    def changed(self, answer: Answer) -> list[str]:
        return self.ledger.changed(self.recording(answer).inputs, answer.seq)

    def rewritten(self, answer: Answer, paths: Collection[str]) -> bool:
        return False

    def lost(self, answer: Answer) -> str | None:
        return self.ledger.lost(answer)

    def needed(self, names: Collection[str]) -> str | None:
        return self.outline.used_after(self.cell, names) if self.outline and self.cell else presumed_used(names)


@dataclass
class Sight:
    """What a kernel knows beyond the journal."""

    trail: Container[str] | None = None  # the steps passed on the present way down the notebook
    saved_at: float = math.inf  # the editor may be ahead of the outline by what executed after this
    looks: bool = True  # False: go by `changed` and `lost` as an earlier plan left them, and touch no input
    changed: dict[str, list[str] | None] = field(default_factory=dict)  # by blob; None: an input cannot be reached
    lost: dict[str, str | None] = field(default_factory=dict)


class FromTheTop(Forecast):
    """The world from the top of the notebook: the cells above a step may still make its files and environment."""

    def __init__(self, archive: Archive, outline: Outline | None, attempt: int, sight: Sight) -> None:
        ledger = Ledger(archive, lambda key: outline is None or key in outline.positions)
        super().__init__(archive, ledger, outline, attempt)
        self.sight, self.flow = sight, Flow()

    def changed(self, answer: Answer) -> list[str]:
        if self.sight.looks:
            try:
                self.sight.changed[answer.blob] = super().changed(answer)
            except DurableError:  # a watched URL is down; the step will say so if it still is
                self.sight.changed[answer.blob] = None
        found = self.sight.changed.get(answer.blob) or ()
        return [key for key in found if not (_unset(key) or self.flow.newer([key], answer.seq))]

    def lost(self, answer: Answer) -> str | None:
        if self.sight.looks:
            self.sight.lost[answer.blob] = super().lost(answer)
        return self.sight.lost.get(answer.blob)

    def condition(self, answer: Answer) -> str:
        """What a replay that nothing speaks against still depends on."""
        found = self.sight.changed.get(answer.blob, [])
        if found is None:
            return "what it watches can be reached, and is unchanged"
        unset = next((key for key in found if _unset(key) and key != "env:*"), None)
        return f"{name_input(unset, self.workspace)} is set as before" if unset else "its inputs hold"


def _unset(key: str) -> bool:
    return key.startswith("env:") and key.removeprefix("env:") not in os.environ
