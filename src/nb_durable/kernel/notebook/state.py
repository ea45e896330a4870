"""The kernel's notebook: its name, its saved cells, and where the executing cell stands among them."""

from __future__ import annotations

import json
import math
import os
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from nb_durable.analysis.cells import Cell, Outline
from nb_durable.errors import DurableError, Problem
from nb_durable.host import FileId, file_id
from nb_durable.joining import nearby
from nb_durable.kernel.notebook import identity
from nb_durable.kernel.notebook.sources import Sources, code_cells, source_of, tags_of

PARAMETERS = "# Parameters\n"  # how papermill's injected cell begins


def stand_in(executed: Iterable[Cell]) -> str:
    """A name for a notebook that reveals none: the code of the cells executed so far."""
    cells = (cell for cell in executed if not cell.source.startswith(PARAMETERS))
    digests = dict.fromkeys(cell.digest for cell in cells if cell.code and not cell.only_ours)
    return f"unnamed-{xxhash.xxh3_64_hexdigest(' '.join(digests).encode())[:12]}"


class _Unsaved(NamedTuple):
    at: float
    cell: Cell | None  # None: it was deleted
    after: str | None = None  # the id of the cell that executed before it


class Notebook:
    def __init__(self, shell: Any, sources: Sources) -> None:
        self._shell, self._sources = shell, sources
        self.folder = Path(shell.starting_dir if os.path.isdir(shell.starting_dir) else os.curdir).absolute()
        self._folder_id = file_id(self.folder)
        self.name: str | None = None
        self.executed: list[str] = [source for source in shell.history_manager.input_hist_raw if source.strip()]
        self._before_load = list(self.executed)
        self._stand_in: str | None = None
        self._file: str | None = None
        self._file_id: FileId | None = None
        self._stamp: tuple[int, int] | None = None
        self._content: dict[str, Any] | None = None
        self.known: Outline | None = None  # what `outline` last found; any thread may look
        self._by_id: dict[str | None, Cell] = {}
        self._twins: dict[str, list[str | None]] = {}  # code digest -> the ids of the cells that have it
        self._digests: dict[str, str] = {}
        self._counts = Counter[str]()
        self._named: dict[str, Cell] = {}
        self._names: dict[str, str] = {}  # by cell id
        self._way: dict[str | None, None] = {self.request().get("metadata", {}).get("cellId"): None}  # ids, going down
        self._unsaved: dict[str, _Unsaved] = {}  # by cell id
        self._saved_sources: dict[str | None, str] = {}  # likewise
        self._runnable: list[dict[str, Any]] = []
        self._cursor = self._followed = 0
        self._strayed = False

    def note_executed(self, source: str) -> None:
        self.executed.append(source)

    def request(self) -> dict[str, Any]:
        """The message that asked for the executing cell."""
        message: dict[str, Any] = self._shell.get_parent() if hasattr(self._shell, "kernel") else {}
        return message or {}

    @property
    def headless(self) -> bool:
        if not hasattr(self._shell, "kernel"):
            return bool(identity.script_of(self._shell))
        request = self.request()
        # Some interactive front ends forbid input too, but only they say which cell this is.
        return not (request.get("content", {}).get("allow_stdin", True) or request.get("metadata", {}).get("cellId"))

    def identify(self) -> str | None:
        if self.name is None:
            self.name = self._revealed()
            self._open(self.name)
        return self.name

    def _revealed(self) -> str | None:
        return identity.revealed(self._shell, self.folder, headless=self.headless, request=self.request())

    def _open(self, path: str | None) -> None:
        self._file = path if path and os.path.isabs(path) else None
        self._file_id = file_id(self._file) if self._file else None

    def relocate(self) -> bool:
        """Catch up with a rename or a move of the notebook or its folder. Returns whether its file is another now."""
        before = self.name, self._file_id, self.folder
        if not self.headless:  # a runner has read its notebook, and does not look again
            self._follow_folder()
            self._follow_file()
        return before != (self.name, self._file_id, self.folder)

    def _follow_folder(self) -> None:
        """The working folder goes along when it, or one above it, is renamed."""
        if file_id(self.folder) == self._folder_id:
            return
        with suppress(OSError):
            here = Path.cwd()
            if folder := next((path for path in (here, *here.parents) if file_id(path) == self._folder_id), None):
                if self._file and Path(self._file).is_relative_to(self.folder):
                    self._moved_to(folder / Path(self._file).relative_to(self.folder))
                self.folder = folder

    def _follow_file(self) -> None:
        if not self._file or (now := file_id(self._file)) == self._file_id:
            return
        if path := self._file_id and nearby.locate(self._file_id, Path(self._file).parent):
            self._moved_to(path)
        else:  # it was saved by replacement, or is out of sight
            self._file_id = now

    def _moved_to(self, path: Path) -> None:
        self.name, self._file = str(path) if self.name == self._file else self.name, str(path)

    def executed_cells(self) -> list[Cell]:
        """With their ids, as far as those are known."""
        ids = {digest: cell_id for cell_id, digest in self._digests.items()}
        cells = [replace(cell, id=ids.get(cell.digest)) for cell in map(self._sources.cell, self.executed)]
        return [*cells, *self._named.values()]

    def call(self, name: str, content: dict[str, Any] | None = None) -> None:
        """`content`: what is being executed, where that is not the file."""
        self.name, self._stamp = identity.named(name, self.folder), None
        if content:
            self._open(None)
        else:  # a word names the run, but the saved cells still tell what comes later
            self._open(self.name if os.path.isabs(self.name) else self._file or self._revealed())
        self._take(content)

    def stand_in(self) -> str:
        return self._stand_in or stand_in(map(self._sources.cell, self.executed))

    def is_settled(self) -> bool:
        """Whether its runs can be told yet: without a name, that takes the cells up to the first step."""
        return bool(self.identify() or self._stand_in)

    def joining(self) -> list[Cell]:
        """The stand-in stays from here on. Returns, once, the cells that executed before the extension saw any."""
        self._stand_in = None if self.name else self.stand_in()
        unseen, self._before_load = self._before_load, []
        return [self._sources.cell(source) for source in unseen]

    @property
    def workspace(self) -> Path:
        return Path(self.name).parent if self.name and os.path.isabs(self.name) else self.folder.resolve()

    @property
    def parameters(self) -> str:
        """The injected cell. One of the notebook's own that begins alike counts only where there is no other."""
        alike = [source for source in reversed(self.executed) if source.startswith(PARAMETERS)]
        return min(alike, key=lambda source: source in map(source_of, self._runnable), default="")

    def content(self) -> dict[str, Any] | None:
        """As last saved. A file that is missing or half written just leaves the notebook unknown."""
        if not self._file or (self._content and self.headless):  # a runner reads it once
            return self._content
        try:
            stat = os.stat(self._file)
            if (stamp := (stat.st_mtime_ns, stat.st_size)) != self._stamp:
                self._stamp, content = stamp, json.loads(Path(self._file).read_bytes())
                code_cells(content)
                self._take(content)
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            self._take(None)
        return self._content

    def _take(self, content: dict[str, Any] | None) -> None:
        self._content, self.known, self._by_id = content, None, {}
        self._runnable = [c for c in code_cells(content) if "skip-execution" not in tags_of(c)] if content else []
        self._saved_sources = {cell.get("id"): source_of(cell) for cell in self._runnable}

    def has_changed_on_disk(self) -> bool:
        """Any thread may ask."""
        try:
            return bool(self._file) and ((stat := os.stat(self._file or "")).st_mtime_ns, stat.st_size) != self._stamp
        except OSError:
            return self._content is not None

    @property
    def saved_at(self) -> float:
        return self._stamp[0] / 1e9 if self._stamp else math.inf

    def outline(self) -> Outline | None:
        if (content := self.content()) and self.known is None:
            self.known = self._sources.outline(content)
            self._by_id = {cell.id: cell for cell in self.known.cells if cell.id}
        return self.known

    def deleted(self) -> list[str]:
        """The ids of the cells that the editor has lost since its last request."""
        return list(self.request().get("metadata", {}).get("deletedCells") or ())

    def is_saved(self, cell: Cell) -> bool:
        """As far as can be told. Not every front end's ids are those of the file."""
        if not cell.id or not self.content():
            return True
        if cell.id in self._saved_sources:
            return self._saved_sources[cell.id] == cell.source
        has_the_files_ids = any(key in self._saved_sources for key in self._way if key)
        return not has_the_files_ids and any(source_of(saved) == cell.source for saved in self._runnable)

    def edited(self) -> set[str]:
        """The ids of the saved cells that `as_edited` has replaced or left out."""
        return {key for key, edit in self._unsaved.copy().items() if edit.at > self.saved_at and key in self._by_id}

    def as_edited(self) -> Outline | None:
        """The outline, with what this kernel has seen of the editor since it was saved. Any thread may ask."""
        edits = {key: edit for key, edit in self._unsaved.copy().items() if edit.at > self.saved_at}
        if not ((known := self.known) and edits):
            return known
        cells = [cell for saved in known.cells if (cell := edits[saved.id].cell if saved.id in edits else saved)]
        for key, (_, new, after) in edits.items():
            if new and key not in self._by_id:
                namesake = next((index for index, cell in enumerate(cells) if cell.key == new.key), None)
                below = next((index + 1 for index, cell in enumerate(cells) if cell.id == after), len(cells))
                cells[slice(below, below) if namesake is None else slice(namesake, namesake + 1)] = [new]
        return Outline(cells)

    def place(self, cell: Cell, cell_id: str | None) -> Cell:
        """A cell is about to execute. Gives it with its id, and which of its twins it is."""
        for deleted in self.deleted():
            self._forget(deleted)
            self._unsaved[deleted] = _Unsaved(time.time(), None)
        cell = self._among_twins(cell, cell_id)
        if cell_id:
            while cell_id in self._way:
                self._way.popitem()
            earlier = self._unsaved.pop(cell_id, None)
            if not self.is_saved(cell):
                typed = replace(cell, options=None, auto=False) if cell.auto else cell
                above = next(reversed(self._way), earlier.after if earlier else None)
                self._unsaved[cell_id] = _Unsaved(time.time(), typed, above)
            self._way[cell_id] = None
        return cell

    def _among_twins(self, cell: Cell, cell_id: str | None) -> Cell:
        """Tell a cell that is executed twice from its twin."""
        if cell.options and cell.options.name:
            return replace(cell, id=cell_id)
        if cell_id is None:
            twin = self._counts[cell.digest]
            self._counts[cell.digest] += 1
            if twin and not self.headless:
                outline = self.outline()
                twin %= max(1, sum(other.digest == cell.digest for other in outline.cells) if outline else 1)
            return replace(cell, twin=twin)
        if self._digests.get(cell_id) != cell.digest:
            self._forget(cell_id)
            self._digests[cell_id] = cell.digest
            twins = self._twins.setdefault(cell.digest, [])
            if None in twins:
                twins[twins.index(None)] = cell_id
            else:
                twins.append(cell_id)
        saved = self._by_id.get(cell_id)
        twin = saved.twin if saved and saved.digest == cell.digest else self._twins[cell.digest].index(cell_id)
        return replace(cell, id=cell_id, twin=twin)

    def _forget(self, cell_id: str) -> None:
        if digest := self._digests.pop(cell_id, None):
            self._twins[digest][self._twins[digest].index(cell_id)] = None
        if (name := self._names.pop(cell_id, "")) in self._named and self._named[name].id == cell_id:
            del self._named[name]

    def claim_name(self, cell: Cell) -> None:
        """Refuse a second cell with a name that another has taken in this kernel."""
        if not (cell.options and (name := cell.options.name)):
            return
        if cell.id:
            self._forget(cell.id)  # it may have had another name, or none
        other = self._named.get(name)
        if other:
            outline = self.outline()
            bearers = [c for c in outline.cells if c.options and c.options.name == name] if outline else []
            if cell.id:
                # One that has not executed on this way down may have another name by now. The file may show that too.
                renamed = len(bearers) == 1 and bearers[0].source == cell.source and bearers[0].id != other.id
                is_file_behind = other.id in self._unsaved and self._unsaved[other.id].at > self.saved_at
                clash = other.id in self._way and (is_file_behind or not renamed)
            else:
                clash = len(bearers) > 1 or (self.headless and other.source != cell.source)
            if clash:
                message = f'two cells are named "{name}". Rename one; if the other is gone, save the notebook.'
                raise DurableError(Problem.USAGE, message, {"name": "is taken by another cell"})
        self._named[name] = cell
        if cell.id:
            self._names[cell.id] = name

    def follow(self) -> dict[str, Any] | None:
        """The saved cell that a runner executed last, so long as it has kept to the saved notebook."""
        self.content()
        for source in self.executed[self._followed :]:
            ahead = range(self._cursor, len(self._runnable))
            index = next((i for i in ahead if source_of(self._runnable[i]).split() == source.split()), None)
            if index is not None:
                self._cursor = index + 1
            elif not source.startswith(PARAMETERS):
                self._strayed = True
        self._followed = len(self.executed)
        return None if self._strayed or not self._cursor else self._runnable[self._cursor - 1]

    def is_last(self, saved: dict[str, Any]) -> bool:
        return saved is self._runnable[-1]
