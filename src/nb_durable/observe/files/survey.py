"""What commands left in a folder, found by looking before and after."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Iterator

from nb_durable.observe.files.listings import COMPANIONS
from nb_durable.observe.files.log import FileLog
from nb_durable.observe.files.versions import ABSENT, FOLDER, FileStamp, FileState, Versions
from nb_durable.observe.places import Place, Places

_MOST_ENTRIES = 20_000  # for each folder asked about, nearest first; new folders are taken whole
_SLACK_NS = 2_000_000_000
_NOT_OUTPUT = (".ipynb", ".log", ".pyc", ".swp", "~", "nohup.out", "wget-log", *COMPANIONS)
_NOT_ENTERED = frozenset({"node_modules", "wandb", "mlruns", "lightning_logs"})


class FolderSurvey:
    def __init__(self, places: Places, versions: Versions) -> None:
        self._places, self._versions = places, versions
        self._before: dict[str, dict[str, FileState]] = {}
        self._running = 0  # commands
        self._idle_since = 0

    def begin(self, folders: list[str]) -> None:
        self._running += 1
        for folder in folders:
            pending, count = deque([folder]), 0
            while pending and count < _MOST_ENTRIES:
                if (current := pending.popleft()) not in self._before:
                    entries = self._before[current] = dict(self._entries(current))
                    pending += (path for path, state in entries.items() if state == FOLDER)
                    count += len(entries)

    def end(self) -> None:
        self._running -= 1
        self._idle_since = time.time_ns()

    def report(self, files: FileLog) -> None:
        pending = list(self._before)
        while pending:
            folder = pending.pop()
            before, now = self._before.get(folder, {}), dict(self._entries(folder))
            for path in before.keys() | now.keys():
                old, new = before.get(path, ABSENT), now.get(path, ABSENT)
                if old == new or (not self._running and isinstance(new, FileStamp) and self._came_later(new)):
                    continue
                files.found_change(path, old)
                if new == FOLDER:
                    pending.append(path)

    def _came_later(self, stamp: FileStamp) -> bool:
        return stamp.changed > self._idle_since + _SLACK_NS

    def _entries(self, folder: str) -> Iterator[tuple[str, FileState]]:
        try:
            with os.scandir(folder) as listing:
                entries = list(listing)
        except (OSError, ValueError):
            return
        if any(entry.name == "pyvenv.cfg" for entry in entries):
            return
        for entry in entries:
            if entry.name.startswith(".") or entry.name.endswith(_NOT_OUTPUT) or entry.name in _NOT_ENTERED:
                continue
            state = self._versions.state(entry.path)
            if state != FOLDER or not (entry.is_symlink() or self._places.of_folder(entry.path) is Place.NEVER):
                yield entry.path, state
