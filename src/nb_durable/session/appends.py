"""Notes what a loop appends to files after its checkpoint, before each write, so that it can be taken back."""

from __future__ import annotations

import io
import json
import os
import threading
import weakref
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import xxhash

from nb_durable.errors import DurableStop
from nb_durable.inputs import shorten
from nb_durable.observe import Observer
from nb_durable.observe.events import DECLARED
from nb_durable.observe.files.open_files import files_behind
from nb_durable.runs.attempt import Attempt
from nb_durable.runs.model import Step
from nb_durable.validity.checkpoints import AppendNote, appends_log


class Appends:
    def __init__(self, attempt: Attempt, step: Step, handles: Iterable[object]) -> None:
        """`handles`: the live objects that the step begins with."""
        self._journal, self._workspace, self._log = attempt.journal, attempt.archive.workspace, appends_log(step)
        self._checkpoint: int | None = None
        self._tails: dict[str, tuple[AppendNote, Any]] = {}  # by path: the last note, and a running hash
        self._files: weakref.WeakSet[io.FileIO] = weakref.WeakSet()
        self._lock = threading.RLock()
        for file in (file for handle in handles for file in files_behind(handle)):
            self.opened(file)

    @property
    def has_open_file(self) -> bool:
        return any(not raw.closed for raw in self._files)

    def follow(self, checkpoint: int | None) -> None:
        """Note what is appended after the checkpoint with this seq. None: the loop is over."""
        with self._lock:
            self._checkpoint, self._tails = checkpoint, {}
            if checkpoint:
                self._journal.drop_log(self._log)

    def opened(self, file: Any) -> None:
        raw = getattr(buffer := getattr(file, "buffer", file), "raw", buffer)
        if type(raw) is not io.FileIO or raw.closed or isinstance(raw.name, int):
            return
        if not self._tails and "a" not in raw.mode:  # only for speed: most files are of this kind
            return
        path = os.path.abspath(os.fsdecode(raw.name))
        if raw.readable() and path in self._tails:  # the loop reads it: no tail will match from here on
            self.appending(path, b"read")
        if "a" in raw.mode and raw not in self._files:
            inner, pid = vars(raw).get("write"), os.getpid()
            target: Any = weakref.ref(raw)  # a cycle would put off closing it

            def write(data: Any) -> Any:
                if os.getpid() == pid:
                    self.appending(path, data)
                return inner(data) if inner else io.FileIO.write(target(), data)

            vars(raw)["write"] = write
            self._files.add(raw)

    def appending(self, path: str, data: Any = b"") -> None:
        """What a recorded call or a declared write appends is not noted, since it will not do so again."""
        if self._checkpoint is None or DECLARED.get() is not None or (path in self._tails and not data):
            return
        with self._lock, Observer.quiet(), suppress(DurableStop):
            if path not in self._tails:
                length = os.path.getsize(path) if os.path.isfile(path) else None
                note = AppendNote(self._checkpoint, shorten(path, self._workspace), length, 0, "")
                self._tails[path] = note, xxhash.xxh3_128()
            note, digest = self._tails[path]
            digest.update(data)
            note = note._replace(added=note.added + memoryview(data).nbytes, digest=digest.hexdigest())
            self._tails[path] = note, digest
            self._journal.log(self._log, json.dumps(note).encode())

    def stop(self) -> None:
        self._checkpoint = None
        for raw in list(self._files):
            vars(raw).pop("write", None)
