"""Code that a subshell runs beside a step. What it sets is not the step's doing."""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from nb_durable.analysis.cells import Cell
from nb_durable.analysis.usage import may_change
from nb_durable.session.background import SUBSHELL

outside_notebook = ContextVar("nb_durable_outside_notebook", default=False)  # calls made here are not recorded


def in_subshell() -> bool:
    return threading.current_thread().name.startswith(SUBSHELL)


@dataclass
class _SubshellCode:
    cell: Cell
    binds: frozenset[str]
    changes: set[str]  # the variables that it may change in place, or bind through a function
    left: dict[str, int] | None = field(default=None)  # once it has ended: the id of what it left in each name


class Subshells:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self.hidden: Collection[str] = ()  # the variables that the record being made must leave out
        self._executions: list[_SubshellCode] = []  # those that have overlapped the notebook's present cell

    @contextmanager
    def executing(self, cell: Cell) -> Iterator[None]:
        """On the subshell's thread."""
        changes = may_change(cell.python, self._namespace) if cell.code else set()
        execution = _SubshellCode(cell, cell.code.binds if cell.code else frozenset(), changes)
        self._executions.append(execution)
        try:
            yield
        finally:
            execution.left = {name: id(self._namespace.get(name)) for name in execution.binds}

    def take(self) -> list[Cell]:
        """Between cells: the code that has run since the last time, or is still running."""
        executions = list(self._executions)
        for execution in executions:
            if execution.left is not None:
                self._executions.remove(execution)
        return [execution.cell for execution in executions]

    @contextmanager
    def hiding(self, besides: Collection[str]) -> Iterator[None]:
        """Hide the variables that hold what a subshell put there."""
        self.hidden = {
            name
            for execution in list(self._executions)
            for name in execution.binds.difference(besides)
            if execution.left is None or execution.left[name] == id(self._namespace.get(name))
        }
        try:
            yield
        finally:
            self.hidden = ()

    def meddled(self, used: Collection[str], changed: Collection[str]) -> str | None:
        """A variable that the step uses and a subshell bound, or one of whose changes may be a subshell's."""
        for execution in list(self._executions):
            if names := execution.binds.intersection(used) | execution.changes.intersection(changed):
                return min(names)
        return None
