"""The world that steps are judged against before their variables exist."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Collection, Container
from dataclasses import dataclass, field

from nb_durable import host
from nb_durable.analysis.cells import Cell, Outline, presumed_used
from nb_durable.errors import DurableError
from nb_durable.plan.flow import Flow
from nb_durable.runs.archive import Archive
from nb_durable.runs.model import StepResult
from nb_durable.runs.recording import Recording
from nb_durable.validity.file_versions import FileVersions
from nb_durable.validity.verdict import name_input


class Forecast:
    """The world as far as it is known before the cells have run: all but the variables."""

    def __init__(self, archive: Archive, files: FileVersions, outline: Outline | None, attempt: int) -> None:
        self.now, self.attempt, self.machine = time.time(), attempt, host.machine_id()
        self.workspace = archive.workspace
        self.archive, self.files, self.outline = archive, files, outline
        self.cell: Cell | None = None

    def recording(self, result: StepResult) -> Recording:
        return self.archive.recording(result.blob)

    def changed(self, result: StepResult) -> list[str]:
        return self.files.changed(self.recording(result).inputs, result.seq)

    def rewritten(self, result: StepResult, paths: Collection[str]) -> bool:
        return False

    def lost(self, result: StepResult) -> str | None:
        return self.files.lost(result)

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
        files = FileVersions(archive, lambda key: outline is None or key in outline.positions)
        super().__init__(archive, files, outline, attempt)
        self.sight, self.flow = sight, Flow()

    def changed(self, result: StepResult) -> list[str]:
        if self.sight.looks:
            try:
                self.sight.changed[result.blob] = super().changed(result)
            except DurableError:  # a watched URL is down; the step will say so if it still is
                self.sight.changed[result.blob] = None
        found = self.sight.changed.get(result.blob) or ()
        return [key for key in found if not (_unset(key) or self.flow.newer([key], result.seq))]

    def lost(self, result: StepResult) -> str | None:
        if self.sight.looks:
            self.sight.lost[result.blob] = super().lost(result)
        return self.sight.lost.get(result.blob)

    def condition(self, result: StepResult) -> str:
        """What a replay that nothing speaks against still depends on."""
        found = self.sight.changed.get(result.blob, [])
        if found is None:
            return "what it watches can be reached, and is unchanged"
        unset = next((key for key in found if _unset(key) and key != "env:*"), None)
        return f"{name_input(unset, self.workspace)} is set as before" if unset else "its inputs hold"


def _unset(key: str) -> bool:
    return key.startswith("env:") and key.removeprefix("env:") not in os.environ
