"""A cell as the engine sees it: its header's options, what its code reads, and its identity in a run."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from nb_durable.analysis import Code
from nb_durable.redact import redact

_OURS = re.compile(r"^[ \t]*%(?:durable\b|\w*load_ext\s+nb_durable).*", re.MULTILINE)
_LAZY = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.GeneratorExp)


@dataclass(frozen=True)
class Options:
    """A step's header."""

    name: str | None = None
    when: str | None = None
    check: tuple[str, ...] = ()
    allow_fail: bool = False
    retries: int = 0
    timeout: float | None = None
    ttl: float | None = None
    watch: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    read_only: bool = False
    writes: bool = False


@dataclass(frozen=True)
class Cell:
    source: str
    python: str  # after IPython's transformations
    code: Code | None  # None: it does not parse
    options: Options | None = None  # None: a plain cell
    id: str | None = None  # the front end's; a hint, never part of a key
    twin: int = 0  # how many cells with the same code stand above it
    auto: bool = False  # a step only because auto mode is on

    @property
    def digest(self) -> str:
        return self.code.digest if self.code else ""

    @cached_property
    def key(self) -> str:
        """The name, or else the code and which of its twins this is."""
        if self.options and self.options.name:
            return self.options.name
        return f"#{self.digest[:12]}.{self.twin}"

    @cached_property
    def label(self) -> str:
        """What to call it: an unnamed cell goes by its first line of code."""
        if self.options and self.options.name:
            return self.options.name
        lines = (line.strip() for line in redact(self.source).splitlines())
        first = next((line for line in lines if line and not line.startswith(("#", "%%step"))), "(empty)")
        return first if len(first) <= 40 else first[:39] + "…"

    @property
    def ours(self) -> bool:
        """It speaks to nb_durable itself, so it is never a step in auto mode."""
        return bool(_OURS.search(self.source))

    @property
    def only_ours(self) -> bool:
        """It does nothing else, so it is no sign of an edit, nor of which notebook this is."""
        return self.ours and not re.search(r"^\s*[^#\s]", _OURS.sub("", self.source), re.MULTILINE)

    @property
    def gist(self) -> str:
        return " ".join(re.findall(r"\w+|[^\w\s]", redact(self.source)[:2000]))

    @cached_property
    def closures(self) -> list[tuple[frozenset[str], frozenset[str]]]:
        """For each function made here: the names that it may use later, and the variables that may hold it."""
        if self.code is None:
            return []
        found = [(self.code.mentions, frozenset(self.code.latent))] if "run_cell_magic" in self.python else []
        for statement in ast.parse(self.python).body:
            if used := {name for node in ast.walk(statement) if isinstance(node, _LAZY) for name in _names(node)}:
                named = getattr(statement, "name", None)
                holders = {named} if named else _names(statement) | set(self.code.latent)
                found.append((frozenset(used), frozenset(holders)))
        return found


def _names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def needed_after(outline: Outline | None, cell: Cell | None, names: Iterable[str]) -> str | None:
    """One of these variables that a cell below this one may use."""
    return outline.used_after(cell, names) if outline and cell else _presumed_used(names)


def _presumed_used(names: Iterable[str]) -> str | None:
    """Where the later cells are unknown, they may use any variable, but hardly one attribute of it."""
    return next((name for name in names if "." not in name), None)


class Outline:
    """The code cells of a saved notebook, in order."""

    def __init__(self, cells: Sequence[Cell]) -> None:
        self.cells = cells
        self.positions = {cell.key: index for index, cell in enumerate(cells)}
        self.digests = {cell.digest for cell in cells}

    def used_after(self, cell: Cell, names: Iterable[str]) -> str | None:
        """The first of `names` that a later cell may use, directly or through a function defined above."""
        index = self.positions.get(cell.key)
        if index is None or self.cells[index].digest != cell.digest:
            return _presumed_used(names)  # the saved notebook is behind the editor
        return next((name for name in names if self._uses(index, name)), None)

    def _codes_after(self, index: int) -> list[Code]:
        """The later cells, and those above whose functions they may call."""
        return [cell.code for n, cell in enumerate(self.cells) if cell.code and (n > index or cell.closures)]

    def _uses(self, index: int, name: str) -> bool:
        name, _, attribute = name.partition(".")  # the value was saved, but for this one attribute
        if attribute and not any(attribute in code.attributes for code in self._codes_after(index)):
            return False
        above = [closure for cell in self.cells[: index + 1] for closure in cell.closures]
        ways = {name}
        while more := {holder for used, holders in above if ways & used for holder in holders} - ways:
            ways |= more
        for cell in self.cells[index + 1 :]:
            code = cell.code
            if code is None or code.dynamic or ways & (code.reads | code.words):
                return True
            if name in code.always_binds and not (cell.options and cell.options.when):
                return False
            if ways & code.mentions:
                ways |= code.binds
        return False
