"""Tells what somebody has edited from what the notebook changes by itself."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Iterable

from nb_durable.analysis.cells import Cell, Outline
from nb_durable.host import files
from nb_durable.runs.model import Run

_FILE_CLOCK_LAG = 0.01
_SPANS_KEPT = 10_000


class Edits:
    def __init__(self) -> None:
        self._digests: dict[str, None] = {}  # of the cells whose effects may stand in this kernel
        self._unlogged: list[str] = []
        self._began: float | None = None
        self._spans: deque[tuple[float, float]] = deque(maxlen=_SPANS_KEPT)  # when cells were executing

    def note(self, cell: Cell) -> None:
        if cell.digest not in self._digests and not cell.only_ours:
            self._digests[cell.digest] = None
            self._unlogged.append(cell.digest)

    def executing(self, cell: Cell) -> None:
        self.note(cell)
        self._began = time.time()

    def executed(self) -> None:
        if self._began:
            self._spans.append((self._began - _FILE_CLOCK_LAG, time.time()))
        self._began = None

    def forget(self, digests: Iterable[str]) -> None:
        """Execution has gone back above these cells."""
        for digest in digests:
            self._digests.pop(digest, None)

    def joined(self) -> None:
        self._unlogged = list(self._digests)

    def take_unlogged_cells(self, run: Run) -> list[str]:
        """The cells that the run has yet to be told of."""
        digests, self._unlogged = self._unlogged, []
        return [digest for digest in digests if digest not in run.cells]

    def since(self, seq: int, run: Run, outline: Outline | None, key: str) -> bool:
        """Whether a cell new to the run has executed, other than below the step `key`."""
        below = outline.cells[outline.positions[key] + 1 :] if outline and key in outline.positions else ()
        above = self._digests.keys() - {cell.digest for cell in below}
        return any(run.cells.get(digest, seq + 1) > seq for digest in above)

    def written_during_a_cell(self, path: str) -> bool:
        """Whether the file was last written while a cell executed. That catches commands and native writers too."""
        try:
            written = os.stat(path).st_mtime
        except OSError:
            return False
        return any(began <= written <= ended for began, ended in self._spans)

    def changed_by_hand(self, path: str, since: float) -> bool:
        try:
            changed = files.changed_ns(path, os.stat(path)) / 1e9
            return changed > since - _FILE_CLOCK_LAG and not self.written_during_a_cell(path)
        except OSError:
            return False
