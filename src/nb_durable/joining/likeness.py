"""How far a notebook's cells are those that a run knows."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nb_durable.analysis.cells import Cell
from nb_durable.runs.archive import Archive

_STEP_NAME = re.compile(r"^(?:%%|#\s*durable:\s*)step[ \t]+([^-\s]\S*)", re.MULTILINE)
_IN_ANY_NOTEBOOK = ("#", "import ", "from ", "%load_ext", "%durable")
# Shorter ids, such as "1", are typed by tools, and VS Code's are URIs that give a position.
_RANDOM_ID = re.compile(r"[\w-]{8,}")


@dataclass
class Traits:
    lines: set[str] = field(default_factory=set)
    ids: set[str] = field(default_factory=set)
    step_names: set[str] = field(default_factory=set)
    # Of the code of executed cells. They are all there is where the file is unsaved, or on another machine.
    digests: set[str] = field(default_factory=set)
    step_digests: set[str] = field(default_factory=set)

    @classmethod
    def of_notebook(cls, content: dict[str, Any] | None, executed: Iterable[Cell] = ()) -> Traits:
        traits = cls()
        for saved in content["cells"] if content else ():
            if saved.get("cell_type") == "code":
                traits._add("".join(saved.get("source", "")), saved.get("id"))
        for cell in executed:
            traits._add(cell.source, cell.id)
            if not cell.only_ours:
                traits.digests.add(cell.digest)
            if cell.options:
                traits.step_digests.add(cell.digest)
        return traits

    @classmethod
    def of_file(cls, path: str | Path) -> Traits:
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            return cls.of_notebook(json.loads(Path(path).read_bytes()))
        return cls()

    @classmethod
    def of_run(cls, archive: Archive) -> Traits:
        traits = cls.of_notebook(archive.source())
        traits.digests.update(archive.run.cells)
        for step in archive.run.steps.values():
            traits._add_id(step.cell)
            traits.step_digests.update(result.code for result in step.results)
            if step.key and not step.key.startswith("#"):
                traits.step_names.add(step.key)
        return traits

    def _add(self, source: str, cell_id: str | None) -> None:
        if source.startswith("# Parameters\n"):  # a runner has injected it
            return
        lines = {line for line in map(str.strip, source.splitlines()) if line and not line.startswith(_IN_ANY_NOTEBOOK)}
        self.lines |= lines
        self.step_names.update(_STEP_NAME.findall(source))
        if lines:
            self._add_id(cell_id)

    def _add_id(self, cell_id: object) -> None:
        if isinstance(cell_id, str) and _RANDOM_ID.fullmatch(cell_id):
            self.ids.add(cell_id)

    @property
    def blank(self) -> bool:
        return not (self.lines or self.step_names or self.step_digests)

    def same_code_as(self, other: Traits) -> bool:
        return bool(self.lines) and self.lines == other.lines

    def same_cells_in(self, other: Traits) -> bool:
        """Whether most of these cells stand in the other, however much they were edited."""
        return _mostly(self.ids, other.ids)

    def mostly_in(self, other: Traits) -> bool:
        return self.same_cells_in(other) or _mostly(self.lines, other.lines)

    def shares_a_step_with(self, other: Traits) -> bool:
        """One of the same name is enough to repeat a write, whatever its code."""
        return bool(self.step_names & other.step_names or self.digests & other.step_digests)


def _mostly(these: set[str], those: set[str]) -> bool:
    return 2 * len(these & those) > len(these)
