"""The files that one watch saw. A read costs one stat; hashing waits for the end, or for the file's first change."""

from __future__ import annotations

import time
from collections.abc import Callable, Container
from dataclasses import dataclass
from enum import Enum
from typing import Protocol

from nb_durable.inputs import InputKind, Inputs
from nb_durable.observe.files.listings import Listing, existence_token, files_under
from nb_durable.observe.files.versions import (
    ABSENT,
    HASH_ALLOWANCE,
    UNSETTLED,
    FileStamp,
    FileState,
    Versions,
    same_version,
)

_BYTES_PER_SECOND = 200e6  # a longer step is worth more hashing


class Act(Enum):
    """How a file is about to be changed."""

    REPLACE = "replaced or removed"
    UPDATE = "changed in place"
    APPEND = "appended to"
    MARKED = "by SQL or a command, which the user is asked about before it is repeated"
    RECORDED = "inside a recorded call"
    DECLARED = "inside a declared write"


@dataclass(slots=True)
class Change:
    before: FileState
    certain: bool  # else it counts only if the file turns out to differ
    reported: bool = True  # else it is a library's scratch file, known only so that it is no input
    afresh: bool = False  # another execution would start it from nothing again


class RunFiles(Protocol):
    """What the run's records say about files."""

    @property
    def writers(self) -> Container[str]: ...

    def writer(self, path: str) -> object:
        """The last step above that wrote it, if any."""

    def is_used(self, path: str) -> bool: ...


class FileLog:
    def __init__(self, versions: Versions) -> None:
        self._versions = versions
        self._began = time.monotonic()
        self._hashed = 0
        self._unhashed: list[str] = []
        self._first_read: dict[str, FileState] = {}
        self.variables: set[tuple[str, str]] = set()  # the environment variables that workers read, with their readers
        self._filled: dict[str, dict[str, FileState]] = {}
        self.reads: dict[str, FileState] = {}  # a stamp until it is hashed, then a token
        self.changes: dict[str, Change] = {}
        self.checks: dict[str, tuple[FileState, int]] = {}
        self.listings: dict[str, tuple[Listing, set[str]]] = {}
        self.on_change: Callable[[str, Act], None] | None = None  # called first, each time that a hook sees one
        self.run: RunFiles | None = None
        self.on_open: Callable[[object], None] | None = None  # called with each file that `open` gives
        self.fault: str | None = None  # a hook failed, so something may be missing here

    def pass_on_variable(self, name: str, reader: str) -> None:
        """Only a worker's log has anything to do."""

    def note_fault(self, fault: str) -> None:
        self.fault = self.fault or fault

    def knows(self, path: str) -> bool:
        return path in self.reads or path in self.changes

    def read(self, path: str, state: FileState | None = None) -> None:
        self.reads[path] = self._first_read[path] = state or self._versions.state(path)
        self._unhashed.append(path)

    def hash_read(self, path: str) -> None:
        """Hash a file that was read, while it is still as it was."""
        if isinstance(state := self.reads.get(path), FileStamp):
            self.reads[path] = self._version(path, state)

    def hash_reads(self) -> None:
        while self._unhashed:
            self.hash_read(self._unhashed.pop())

    def change(self, path: str, *, certain: bool, reported: bool = True) -> Change:
        self.hash_read(path)
        if (change := self.changes.get(path)) is None:
            change = self.changes[path] = Change(self._versions.state(path), certain, reported)
        change.certain |= certain
        change.reported |= reported
        return change

    def found_change(self, path: str, before: FileState, reported: bool = True) -> Change:
        """Learnt afterwards: something out of sight may have changed a file that stood at `before`."""
        if self._first_read.get(path, before) != before:
            del self._first_read[path]
            del self.reads[path]  # the step read its own work
        return self.changes.setdefault(path, Change(before, certain=False, reported=reported))

    def found_own_change(self, path: str, *, created: bool, read: str | None) -> None:
        """Learnt afterwards: native code or a child changed it. `read`: the version that was read first, if any."""
        self._first_read.pop(path, None)
        if read is None:
            self.reads.pop(path, None)  # the step read its own work
        elif not isinstance(self.reads.get(path), str):
            self.reads[path] = read
        self.changes[path] = Change(ABSENT if created else UNSETTLED, certain=read is None)

    def may_fill(self, folder: str) -> None:
        """If this turns out to be a folder, what is new in it is the step's work."""
        if folder not in self._filled:
            self._filled[folder] = {path: self._versions.state(path) for path in files_under(folder)}

    def check(self, path: str, detail: int, state: FileState | None = None) -> None:
        """An existence check. Keeps the first state seen, and the most detail asked for."""
        state, known = self.checks.get(path, (state, -1))
        if detail > known and path not in self.changes:
            self.checks[path] = state or self._versions.state(path), detail

    def listing(self, name: str, kind: Listing) -> None:
        if name not in self.listings:
            self.listings[name] = kind, kind.paths(name)

    def wrote(self) -> dict[str, str]:
        """The version of each file that was changed."""
        for folder, before in self._filled.copy().items():
            for path in {*before, *files_under(folder)}:
                self.found_change(path, before.get(path, ABSENT), self.changes[folder].reported)
        left = {}
        for path, change in self.changes.copy().items():
            state = self._versions.state(path)
            if not change.reported or (state == change.before and (state == ABSENT or not change.certain)):
                continue
            version, read = self._version_written(path, state), self.reads.get(path)
            if change.certain or not isinstance(read, str) or not same_version(read, version):
                left[path] = version
        return left

    def inputs(self, wrote: dict[str, str]) -> Inputs:
        """A file that was missing until the step made it is no input: `wrote` already demands that it is there."""
        self.hash_reads()
        found = {
            InputKind.FILE.key(path): token
            for path, token in self.reads.copy().items()
            if isinstance(token, str) and not (token == ABSENT and path in self.changes)
        }
        for path, (state, detail) in self.checks.copy().items():
            if path not in wrote and (detail == 2 or path not in self.reads):
                found[InputKind.EXISTS.key(path)] = existence_token(state, detail)
        for name, (kind, paths) in self.listings.copy().items():
            if self.changes:  # as the step left it, had nobody else touched it
                paths = paths ^ {path for path in paths ^ kind.paths(name) if path in self.changes}
            if name not in self.changes or self.changes[name].before != ABSENT:
                found[InputKind.FOLDER.key(name)] = kind.token(name, paths)
        return found

    def _version_written(self, path: str, state: FileState) -> str:
        return self._version(path, state)

    def _version(self, path: str, state: FileState) -> str:
        began = time.monotonic()
        limit = HASH_ALLOWANCE + (began - self._began) * _BYTES_PER_SECOND - self._hashed
        version = self._versions.version(path, state, limit)
        self._hashed += state.size if isinstance(state, FileStamp) and state.size <= limit else 0
        self._began += time.monotonic() - began  # hashing must not earn more of itself
        return version


class CallFileLog(FileLog):
    """Never hashes what it changes, nor counts it as an input: a million calls may append to one file."""

    def hash_read(self, path: str) -> None:
        if path in self.changes and self._versions.state(path) != self.changes[path].before:
            self.reads.pop(path, None)
        else:
            super().hash_read(path)

    def change(self, path: str, *, certain: bool, reported: bool = True) -> Change:
        change = self.changes.setdefault(path, Change(self._versions.state(path), certain, reported))
        change.certain |= certain
        return change

    def _version_written(self, path: str, state: FileState) -> str:
        """Of a file that the call made longer, its length is known, and no more."""
        if isinstance(state, str):
            return state
        change = self.changes[path]
        grew = not change.certain and state.size > (0 if isinstance(change.before, str) else change.before.size)
        return f"//{state.size}" if grew else UNSETTLED
