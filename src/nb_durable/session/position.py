"""Where execution stands in the notebook: the cells that it has passed on its present way down."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from nb_durable.analysis.cells import Cell
from nb_durable.runs.model import StepResult
from nb_durable.validity.edits import Edits
from nb_durable.validity.file_versions import FileVersions


@dataclass(eq=False)
class PassedCell:
    name: str
    digest: str
    result: StepResult | None = None  # that it replayed or made
    wrote: tuple[str, ...] = ()  # the files that it wrote without a result
    read: tuple[str, ...] = ()  # the files that a plain cell read, while a `keep` was waiting
    used: set[str] = field(default_factory=set)  # the paths that a plain cell opened, for the plan
    unsteady: bool = False  # a plain cell asked a server, or wrote outside
    repeated: bool = False  # it was executed again straight afterwards


class Position:
    def __init__(self, edits: Edits) -> None:
        self.cells: list[PassedCell] = []
        self.last_reached: dict[str, tuple[float, Cell]] = {}  # by step: when, and as what
        self._edits = edits
        self._files: FileVersions | None = None
        self._first: dict[str, int] = {}  # by name: the index in `cells`
        self._binders: dict[str, str] = {}  # by variable: the last cell that may have bound it

    def __contains__(self, name: object) -> bool:
        return name in self._first

    def follow(self, files: FileVersions) -> None:
        """A run has been joined. What was passed before has no results in it."""
        self._files = files
        for passed in self.cells:
            passed.result, passed.wrote = None, ()

    def arrive(self, cell: Cell) -> PassedCell:
        """A cell is about to execute. Going back to an earlier one takes the later ones off the way."""
        name = cell.key if cell.options else cell.id or cell.key
        if name in self._first and self.cells[-1].name == name:
            self.cells[-1].repeated = True
        elif name in self._first:
            self._go_back(self._first[name], cell)
        if cell.options:
            self.last_reached[name] = time.time(), cell
        self._first.setdefault(name, len(self.cells))
        self.cells.append(PassedCell(name, "" if cell.ours else cell.digest))
        self._edits.executing(cell)
        return self.cells[-1]

    def note_binds(self, cell: Cell) -> set[str]:
        """Returns those of the variables that no other cell has bound since this one last executed."""
        name, binds = cell.id or cell.key, cell.code.binds if cell.code else ()
        leftovers = {variable for variable in binds if self._binders.get(variable) == name}
        self._binders.update(dict.fromkeys(binds, name))
        return leftovers

    def _go_back(self, index: int, cell: Cell) -> None:
        if not cell.options or cell.auto:  # a step may be executed again for the sake of a cell just added
            self._edits.forget(passed.digest for passed in self.cells[index:])
        del self.cells[index:]
        self._first = {name: first for name, first in self._first.items() if first < index}
        if self._files:
            self._files.rewind()
            for passed in self.cells:
                self._files.advance(passed.result, passed.wrote)

    def passed(self, result: StepResult | None, wrote: tuple[str, ...] = ()) -> None:
        """The cell that arrived last has replayed or made this result, or has written these files without one."""
        assert self._files
        self.cells[-1].result, self.cells[-1].wrote = result, wrote
        self._files.advance(result, wrote)

    def note_read(self, paths: Iterable[str]) -> None:
        self.cells[-1].read = tuple(paths)

    def note_edit(self, code: Cell) -> None:
        """Code that is no cell of the notebook has changed variables."""
        self._edits.note(code)
        self.note_binds(code)
        self.cells.append(PassedCell("", code.digest))

    def digests(self) -> set[str]:
        return {passed.digest for passed in self.cells if passed.digest}

    def results_from(self, name: str) -> list[StepResult]:
        """Of that step and of those passed since."""
        return [passed.result for passed in self.cells[self._first.get(name, len(self.cells)) :] if passed.result]
