"""Files that worker processes read and write: they note them in a nameless file that the kernel reads.

The file begins with a header that the kernel renews for each step, so a worker that outlives a step reports afresh.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any

from nb_durable.observe.file_log import Change, FileLog
from nb_durable.observe.listings import Listing
from nb_durable.observe.patches import ALWAYS, After, Args, Patches, quiet
from nb_durable.observe.versions import Stamp, State, Versions
from nb_durable.observe.watch import Watch

if TYPE_CHECKING:
    from nb_durable.observe.events import Events

_MAGIC = b"nb_durable watching "
_HEADER = len(_MAGIC) + 8
_SPAWNERS = ("multiprocessing.spawn", "joblib.externals.loky.backend.spawn", "loky.backend.spawn")
# A worker must start even where it cannot import this package or reach the file.
_JOIN = """
import contextlib
with contextlib.suppress(ImportError, OSError):
    from nb_durable.observe.observer import join_as_worker
    join_as_worker({path!r}, {name!r}, {ignore!r})
"""


class Workers:
    """The kernel's side."""

    def __init__(self, events: Events) -> None:
        self._events = events
        self._file: IO[bytes] | None = None
        self._taken = _HEADER
        self._in_worker = False

    def install(self, patches: Patches) -> None:
        if os.name != "posix":
            return
        os.register_at_fork(before=lambda: None if patches.closed else self._open(), after_in_child=self._forked)
        patches.on_close(self._close)
        if sys.platform == "linux":  # elsewhere a new interpreter has no way to a nameless file
            for module in _SPAWNERS:
                patches.wrap_on_import(module, "get_preparation_data", self._spawning, when=ALWAYS)

    def renew(self) -> None:
        if self._file and not self._in_worker:
            self._file.truncate(0)
            self._file.write(_MAGIC + os.urandom(8) if self._events.keeps_inputs() else b"")
            self._taken = _HEADER

    def collect(self) -> None:
        """Tell the watches what has been reported since the last time."""
        if not self._file or self._in_worker:
            return
        size = os.fstat(self._file.fileno()).st_size
        data = os.pread(self._file.fileno(), max(size - self._taken, 0), self._taken).rpartition(b"\n")
        self._taken += len(data[0]) + len(data[1])
        for line in data[0].splitlines():
            with suppress(ValueError):  # a line written just as the header was renewed
                kind, path, *facts = json.loads(line)
                for watch in self._events.on_all_threads:
                    if watch.only is None:
                        _apply(watch.files, kind, path, facts)

    def join(self, descriptor: int) -> None:
        """This process is a worker: it marks nothing, and must not write to the kernel's journal."""
        self._in_worker = True
        self._events.stop_all()
        watch = Watch(self._events, None)
        watch.files = _Reporter(self._events.versions, descriptor)
        self._events.start(watch, all_threads=True)

    def _open(self) -> None:
        if not (self._file or self._in_worker):
            with quiet(), suppress(OSError):
                descriptor, path = tempfile.mkstemp()
                self._file = open(path, "a+b", buffering=0)  # noqa: SIM115
                os.close(descriptor)
                os.unlink(path)
                self.renew()

    def _close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    def _forked(self) -> None:
        if self._file:
            self.join(self._file.fileno())
        elif not self._in_worker:
            self._events.stop_all()

    def _spawning(self, args: Args, kwargs: dict[str, Any]) -> After | None:
        self._open()
        if not self._file:
            return None
        path = f"/proc/{os.getpid()}/fd/{self._file.fileno()}"
        code = _JOIN.format(path=path, name=os.readlink(path), ignore=list(map(str, self._events.ignore)))
        return lambda data: data.update(nb_durable=_OnArrival(code))


def open_report(path: str, name: str) -> int:
    """The kernel may have closed the file by now and given its number to another, which must not be opened."""
    handle = os.open(path, os.O_PATH)
    try:
        if os.readlink(link := f"/proc/self/fd/{handle}") != name:
            raise FileNotFoundError(name)
        return os.open(link, os.O_RDWR | os.O_APPEND)
    finally:
        os.close(handle)


class _OnArrival:
    def __init__(self, code: str) -> None:
        self._code = code

    def __reduce__(self) -> tuple[Any, ...]:
        return exec, (self._code, {})


def _apply(files: FileLog, kind: str, path: str, facts: list[Any]) -> None:
    if kind == "listing":
        return files.listing(path, Listing(facts[0]))
    sent = facts[0]
    state: State = sent if isinstance(sent, str) else Stamp._make([*sent[:4], sent[4] and tuple(sent[4])])
    if kind == "change":
        files.found_change(path, state, reported=facts[1]).certain |= facts[2]
    elif kind == "read" and not files.knows(path):
        files.read(path, state)
    elif kind == "check":
        files.check(path, facts[1], state)


class _Reporter(FileLog):
    """The worker's side: passes on the first sight of each path in each step."""

    def __init__(self, versions: Versions, descriptor: int) -> None:
        super().__init__(versions)
        self._descriptor, self._header = descriptor, b""

    def knows(self, path: str) -> bool:
        return not self._watched() or super().knows(path)

    def read(self, path: str, state: State | None = None) -> None:
        self.reads[path] = self._versions.state(path)
        self._send("read", path, self.reads[path])

    def settle(self, path: str) -> None:
        """Hashing is the kernel's work."""

    def change(self, path: str, *, certain: bool, reported: bool = True) -> Change:
        new = self._watched() and path not in self.changes
        change = super().change(path, certain=certain, reported=reported)
        if new:
            self._send("change", path, change.before, reported, certain)
        return change

    def check(self, path: str, detail: int, state: State | None = None) -> None:
        if self._watched() and path not in self.checks and path not in self.changes:
            super().check(path, detail)
            self._send("check", path, *self.checks[path])

    def listing(self, name: str, kind: Listing) -> None:
        if self._watched() and name not in self.listings:
            self.listings[name] = kind, set()
            self._send("listing", name, kind)

    def _watched(self) -> bool:
        try:
            header = os.pread(self._descriptor, _HEADER, 0)
        except OSError:  # the worker has closed its descriptors
            return False
        if header != self._header:
            self._header = header
            for seen in (self.reads, self.changes, self.checks, self.listings):
                seen.clear()
        return header.startswith(_MAGIC)

    def _send(self, *entry: object) -> None:
        with suppress(OSError):
            os.write(self._descriptor, json.dumps(entry).encode() + b"\n")
