"""The run's own changes to files that no step's record accounts for.

They are made by an execution that died, failed or was interrupted, and by declared writes, which another execution
does not make again. Each leads from one version of a file to another, so the steps above can look past it.

A kernel that dies cannot say which version it left. So an execution notes each change before it makes it, and keeps
noting that it is alive (`change_watch.py`). A file that last changed while it was alive is as it left it.
"""

from __future__ import annotations

import json
import os
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, ClassVar

from nb_durable.errors import DurableStop
from nb_durable.inputs import shorten
from nb_durable.journal import Journal
from nb_durable.observe import ABSENT, file_is, same_version, version_left
from nb_durable.runs.archive import Archive
from nb_durable.runs.records import Status

# Side logs: each step's changes, where its last entry counts; and what the execution under way has noted.
_BY_STEP, _UNDER_WAY = "file changes", "file changes under way"


class ChangeKind(StrEnum):
    SENT = "sent"  # by a declared write, so it outlasts the step's later executions
    BUILT_UPON = "kept"  # the step's next execution goes on over it
    REPLACED = "replaced"  # the next execution replaces it again, and nothing may read it until then
    COPIED = "copied"  # the next execution needs the file as it was, and there is a copy to put back
    SPOILT = "spoilt"  # likewise with no copy, so the step that wrote the file must run again
    LOOP = "loop"  # made after a checkpoint, from which the loop may still go on


@dataclass
class FileChange:
    step: str
    path: str
    kind: ChangeKind
    seq: int
    before: str
    after: str | None = None  # None while its execution is under way
    copy: str | None = None  # the side log that holds the file as it was


@dataclass
class OpenExecution:
    step: str
    attempt: int
    began: float
    alive_until: float
    changes: dict[str, FileChange] = field(default_factory=dict)
    loops: dict[str, list[str]] = field(default_factory=dict)  # those with a checkpoint -> files only appended to


class Unsettled:
    _known: ClassVar[weakref.WeakKeyDictionary[Archive, Unsettled]] = weakref.WeakKeyDictionary()

    @classmethod
    def of(cls, archive: Archive) -> Unsettled:
        """Best asked before any cell opens the files: opening a database after a crash changes its times."""
        if archive not in cls._known:
            cls._known[archive] = cls(weakref.proxy(archive))
        return cls._known[archive]

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._by_step: dict[str, list[FileChange]] = {}
        self._by_path: dict[str, dict[str, list[FileChange]]] = {}
        self.consulted: dict[str, set[str]] = {}  # by step: the files that it looked for before it wrote them
        self.execution: OpenExecution | None = None
        for step, entry in {entry["step"]: entry for entry in self._entries(_BY_STEP)}.items():
            self._index(step, [self._decode(step, facts) for facts in entry["changes"]])
            self.consulted[step] = set(map(self._path, entry["consulted"]))
        for entry in self._entries(_UNDER_WAY):
            self._apply(entry)
        run = archive.run
        if self.execution and (self.execution.attempt != run.attempt or run.status is not Status.RUNNING):
            self.close()

    def of_step(self, step: str) -> list[FileChange]:
        return self._by_step.get(step, [])

    def hidden(self, path: str, counts: Callable[[FileChange], bool]) -> list[str]:
        """The versions that the file would have without some of the changes that count."""
        versions: list[str] = []
        pending = list(filter(counts, self.on(path)))
        found = [change for change in pending if self._is_on_disk(change)]
        while found:
            versions += (change.before for change in found)
            pending = [change for change in pending if change not in found and change.kind is not ChangeKind.COPIED]
            found = [c for c in pending if c.after and any(same_version(c.after, version) for version in versions)]
        return versions

    def on(self, path: str) -> Iterable[FileChange]:
        for changes in list(self._by_path.get(path, {}).values()):
            yield from changes
        if self.execution and path in self.execution.changes:
            yield self.execution.changes[path]

    def _is_on_disk(self, change: FileChange) -> bool:
        if change.after is None:
            return True
        # A copy cannot be put back beneath a library that has the file open.
        return file_is(change.path, change.after) and not (change.kind is ChangeKind.COPIED and _is_open(change.path))

    def put_back(self, path: str, version: str, counts: Callable[[FileChange], bool]) -> bool:
        for change in filter(counts, self.on(path)):
            if (
                change.kind is ChangeKind.COPIED
                and change.copy
                and same_version(change.before, version)
                and self._is_on_disk(change)
            ):
                with suppress(OSError):  # whatever reads the file is then stopped, as it is not this version
                    Path(path).write_bytes(b"".join(self._archive.reader.entries(change.copy)))
                    self.forget(change.step, lambda other: other.path == path and other.kind is ChangeKind.COPIED)
                    return True
        return False

    def note(self, **entry: Any) -> None:
        """A fact about the execution under way."""
        self._log(_UNDER_WAY, entry)
        self._apply(entry)

    def note_change(self, change: FileChange) -> None:
        self.note(change=self._encode(change))

    def _apply(self, entry: dict[str, Any]) -> None:
        if "began" in entry:
            self.execution = OpenExecution(**entry)
        elif execution := self.execution:
            execution.alive_until = entry.get("alive_until", execution.alive_until)
            if "change" in entry:
                change = self._decode(execution.step, entry["change"])
                execution.changes[change.path] = change
            elif "loop" in entry:
                execution.loops[entry["loop"]] = entry["appended"]

    def close(self) -> None:
        """The execution is over: find the versions that it left."""
        if not (execution := self.execution):
            return
        step, changes = execution.step, list(execution.changes.values())
        for loop, appended in execution.loops.items():
            if record := self._archive.run.step(step).checkpoints.get(loop):
                wrote = self._archive.recording(record.blob).wrote
                paths = wrote.keys() - set(map(self._path, appended))
                changes += (FileChange(step, path, ChangeKind.LOOP, record.seq, wrote[path]) for path in paths)
        for change in changes:
            change.after = version_left(change.path, execution.began, execution.alive_until)
        taken_over = {change.copy for change in changes if change.copy}
        earlier = [c for c in self.of_step(step) if c.copy not in taken_over]
        earlier = [change for change in earlier if not (change.kind is ChangeKind.LOOP and execution.loops)]
        self._store(step, earlier + list(filter(_is_of_use, changes)), changes)
        self.execution = None
        self._drop(_UNDER_WAY)

    def forget(self, step: str, gone: Callable[[FileChange], object]) -> None:
        if len(left := [change for change in self.of_step(step) if not gone(change)]) < len(self.of_step(step)):
            self._store(step, left)

    def set_consulted(self, step: str, paths: set[str]) -> None:
        if paths != self.consulted.get(step, set()):
            self.consulted[step] = paths
            self._store(step, self.of_step(step))

    def keep_copy(self, path: str) -> str | None:
        name, data = f"file copy {os.urandom(8).hex()}", Path(path).read_bytes()
        self._archive.run.dead += len(data)  # it is seldom needed beyond this step
        return name if self._write(name, data) else None

    def _store(self, step: str, changes: list[FileChange], others: Iterable[FileChange] = ()) -> None:
        unused = {change.copy for change in (*self.of_step(step), *others)} - {change.copy for change in changes}
        consulted = [shorten(path, self._archive.workspace) for path in self.consulted.get(step, ())]
        self._log(_BY_STEP, {"step": step, "changes": list(map(self._encode, changes)), "consulted": consulted})
        self._index(step, changes)
        for copy in filter(None, unused):
            self._drop(copy)

    def _index(self, step: str, changes: list[FileChange]) -> None:
        for change in self.of_step(step):
            self._by_path[change.path].pop(step, None)
        for change in changes:
            self._by_path.setdefault(change.path, {}).setdefault(step, []).append(change)
        self._by_step[step] = changes

    def _encode(self, change: FileChange) -> list[Any]:
        name = shorten(change.path, self._archive.workspace)
        return [name, change.kind, change.seq, change.before, change.after, change.copy]

    def _decode(self, step: str, facts: list[Any]) -> FileChange:
        return FileChange(step, self._path(facts[0]), ChangeKind(facts[1]), *facts[2:])

    def _path(self, name: str) -> str:
        return os.path.join(self._archive.workspace, name)

    def _entries(self, log: str) -> Iterable[dict[str, Any]]:
        return map(json.loads, self._archive.reader.entries(log))

    def _log(self, log: str, entry: dict[str, Any]) -> None:
        self._write(log, json.dumps(entry, separators=(",", ":")).encode())

    def _write(self, log: str, data: bytes) -> bool:
        """Without these notes a step only runs again, so a journal that has failed is left for a record to find."""
        with suppress(DurableStop):
            if isinstance(self._archive.reader, Journal):
                self._archive.reader.log(log, data)
                return True
        return False

    def _drop(self, log: str) -> None:
        with suppress(DurableStop):
            if isinstance(self._archive.reader, Journal):
                self._archive.reader.drop_log(log)


def _is_of_use(change: FileChange) -> bool:
    """Who removed a file cannot be told, and the next execution may need it."""
    if change.after is None or change.kind is ChangeKind.SPOILT or same_version(change.before, change.after):
        return False
    return change.after != ABSENT or change.kind is ChangeKind.COPIED


def _is_open(path: str) -> bool:
    import psutil  # slow to import, and seldom needed

    return os.path.realpath(path) in (file.path for file in psutil.Process().open_files())
