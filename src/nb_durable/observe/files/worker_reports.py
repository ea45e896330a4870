"""Files that worker processes read and write: they note them in a nameless file that the kernel reads.

The file begins with a header that the kernel renews for each step, so a worker that outlives a step reports afresh.
"""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any

from nb_durable.observe.files.listings import Listing
from nb_durable.observe.files.log import Change, FileLog
from nb_durable.observe.files.versions import FileStamp, FileState, Versions
from nb_durable.observe.hooking import quiet

_MAGIC = b"nb_durable watching "
_HEADER = len(_MAGIC) + 8


class WorkerReports:
    """The kernel's side."""

    def __init__(self) -> None:
        self.file: IO[bytes] | None = None  # made when the first worker starts
        self.in_worker = False
        self._wanted = self._closed = False
        self._taken = _HEADER

    def open(self) -> None:
        if not (self.file or self.in_worker or self._closed):
            with quiet(), suppress(OSError):
                descriptor, path = tempfile.mkstemp()
                self.file = open(path, "a+b", buffering=0)  # noqa: SIM115
                os.close(descriptor)
                os.unlink(path)
                self.renew(wanted=self._wanted)

    def renew(self, *, wanted: bool) -> None:
        """Drop what has been reported. Workers go on reporting only if that is `wanted`."""
        self._wanted = wanted
        if self.file and not self.in_worker:
            self.file.truncate(0)
            self.file.write(_MAGIC + os.urandom(8) if wanted else b"")
            self._taken = _HEADER

    def collect(self, logs: Sequence[FileLog]) -> None:
        """Enter in the logs what has been reported since the last time."""
        if not self.file or self.in_worker:
            return
        size = os.fstat(self.file.fileno()).st_size
        lines, end, _ = os.pread(self.file.fileno(), max(size - self._taken, 0), self._taken).rpartition(b"\n")
        self._taken += len(lines) + len(end)
        for line in lines.splitlines():
            with suppress(ValueError):  # a line written just as the header was renewed
                kind, subject, *facts = json.loads(line)
                for log in logs:
                    _apply(log, kind, subject, facts)

    def close(self) -> None:
        file, self.file, self._closed = self.file, None, True
        if file:
            file.close()


def open_report(path: str, name: str) -> int:
    """The kernel may have closed the file by now and given its number to another, which must not be opened."""
    handle = os.open(path, os.O_PATH)
    try:
        if os.readlink(link := f"/proc/self/fd/{handle}") != name:
            raise FileNotFoundError(name)
        return os.open(link, os.O_RDWR | os.O_APPEND)
    finally:
        os.close(handle)


def _apply(files: FileLog, kind: str, subject: str, facts: list[Any]) -> None:
    if kind == "fault":
        return files.note_fault(subject)
    if kind == "variable":
        return files.variables.add((subject, facts[0]))
    if kind == "listing":
        return files.listing(subject, Listing(facts[0]))
    sent = facts[0]
    state: FileState = sent if isinstance(sent, str) else FileStamp._make([*sent[:4], sent[4] and tuple(sent[4])])
    if kind == "change":
        files.found_change(subject, state, reported=facts[1]).certain |= facts[2]
    elif kind == "read" and not files.knows(subject):
        files.read(subject, state)
    elif kind == "check":
        files.check(subject, facts[1], state)


class ReportingLog(FileLog):
    """The worker's side: passes on the first sight of each path in each step."""

    def __init__(self, versions: Versions, descriptor: int) -> None:
        super().__init__(versions)
        self._descriptor, self._header = descriptor, b""

    def note_fault(self, fault: str) -> None:
        if self._watched() and not self.fault:
            self.fault = fault
            self._send("fault", fault)

    def knows(self, path: str) -> bool:
        return not self._watched() or super().knows(path)

    def read(self, path: str, state: FileState | None = None) -> None:
        self.reads[path] = self._versions.state(path)
        self._send("read", path, self.reads[path])

    def hash_read(self, path: str) -> None:
        """Hashing is the kernel's work."""

    def change(self, path: str, *, certain: bool, reported: bool = True) -> Change:
        new = self._watched() and path not in self.changes
        change = super().change(path, certain=certain, reported=reported)
        if new:
            self._send("change", path, change.before, reported, certain)
        return change

    def check(self, path: str, detail: int, state: FileState | None = None) -> None:
        if self._watched() and path not in self.checks and path not in self.changes:
            super().check(path, detail)
            self._send("check", path, *self.checks[path])

    def listing(self, name: str, kind: Listing) -> None:
        if self._watched() and name not in self.listings:
            self.listings[name] = kind, set()
            self._send("listing", name, kind)

    def pass_on_variable(self, name: str, reader: str) -> None:
        if self._watched() and (name, reader) not in self.variables:
            self.variables.add((name, reader))
            self._send("variable", name, reader)

    def _watched(self) -> bool:
        try:
            header = os.pread(self._descriptor, _HEADER, 0)
        except OSError:  # the worker has closed its descriptors
            return False
        if header != self._header:
            self._header, self.fault = header, None
            for seen in (self.reads, self.changes, self.checks, self.listings, self.variables):
                seen.clear()
        return header.startswith(_MAGIC)

    def _send(self, *entry: object) -> None:
        with suppress(OSError):
            os.write(self._descriptor, json.dumps(entry).encode() + b"\n")
