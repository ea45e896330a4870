"""Turns the text of cells, one or a whole notebook's, into the engine's cells. Needs no running shell."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from IPython.core.inputtransformer2 import TransformerManager

from nb_durable.analysis import Code, analyse
from nb_durable.analysis.cells import Cell, Options, Outline
from nb_durable.errors import DurableError
from nb_durable.kernel.notebook import header

_CACHED = 10_000


class Sources:
    def __init__(self, transform: Callable[[str], str] | None = None) -> None:
        if transform is None:
            manager = TransformerManager()
            manager.cleanup_transforms.append(header.Hider())
            transform = manager.transform_cell
        self._transform = transform
        self._cells: dict[str, Cell] = {}

    def analyse(self, python: str) -> Code:
        return analyse(python, self._transform)

    def cell(self, source: str, python: str | None = None) -> Cell:
        """A mistyped header is left for `header.options_of` to report when the cell executes."""
        known = self._cells.get(source)
        if known and python in (None, known.python):
            return known
        options: Options | None = Options()
        with suppress(DurableError):
            options = header.options_of(source)
        code = None
        with suppress(SyntaxError, ValueError, RecursionError):
            code = self.analyse(python := python or self._transform(source))
        if len(self._cells) > _CACHED:
            self._cells.clear()
        cell = self._cells[source] = Cell(source, python or "", code, options)
        return cell

    def outline(self, notebook: dict[str, Any]) -> Outline:
        cells, twins = [], Counter[str]()
        for saved in code_cells(notebook):
            cell = self.cell(source_of(saved))
            cells.append(replace(cell, id=saved.get("id"), twin=twins[cell.digest]))
            twins[cell.digest] += not (cell.options and cell.options.name)
        return Outline(cells)


def code_cells(notebook: dict[str, Any]) -> list[dict[str, Any]]:
    return [cell for cell in notebook["cells"] if cell.get("cell_type") == "code" and source_of(cell).strip()]


def source_of(cell: dict[str, Any]) -> str:
    return "".join(cell.get("source", ""))


def tags_of(cell: dict[str, Any]) -> list[str]:
    return list(cell.get("metadata", {}).get("tags", ()))
