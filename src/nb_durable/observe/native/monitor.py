"""Keeps folders under the system's notifications, and sums up what happened to each path in them."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice

from nb_durable.faults import contained
from nb_durable.host import notifications as system
from nb_durable.host.notifications import Actor, Notifier
from nb_durable.observe.hooking import quiet
from nb_durable.observe.places import within

_MOST_WATCHES = 4_000  # half of the smallest default limit, which all of a user's programs share
_MOST_FOLDERS, _MOST_ENTRIES, _MOST_ENTRIES_EACH = 1_500, 30_000, 3_000  # for one tree, nearest first
_PAUSE = 0.02  # the system's queue holds 16,384 events
_APPEARS = system.CREATE | system.MOVED_TO
_CHANGES = _APPEARS | system.MODIFY | system.DELETE | system.MOVED_FROM
_READS = system.ACCESS | system.CLOSE_NOWRITE


@dataclass(slots=True)
class Activity:
    """What happened to one path. Reading by a stranger is left out."""

    reader: Actor | None = None  # who opened, read or listed it
    writer: Actor | None = None  # who changed, made or removed it; unknown if several did
    is_folder: bool = False
    opened: bool = False  # else it was used through an older descriptor
    created: bool = False  # or moved here, perhaps over another file
    is_new: bool = False  # certainly not there before
    read: bool = False  # opening it may have been for writing
    read_first: bool = False
    changed_after_read: bool = False
    closed_writable: bool = False  # writing through a memory map causes no event of its own

    def add(self, mask: int, actor: Actor) -> None:
        if mask & _CHANGES:
            if not self.writer:
                self.created, self.is_new = bool(mask & _APPEARS), bool(mask & system.CREATE)
                self.read_first = self.read
            self.writer = actor if self.writer in (None, actor) else Actor.UNKNOWN
            self.changed_after_read |= self.read or (actor is Actor.STRANGER and self.reader is not None)
            self.opened |= not mask & system.MODIFY
        elif actor is not Actor.STRANGER:
            self.reader = max(self.reader or actor, actor)
            self.opened |= bool(mask & system.OPEN)
            self.read |= bool(mask & _READS)
            self.closed_writable |= bool(mask & system.CLOSE_WRITE)


class FolderMonitor:
    """Takes real paths. It starts at the first folder, and keeps its watches for the life of the process."""

    def __init__(self, enters: Callable[[str], bool], on_fault: Callable[[str], None]) -> None:
        self._enters, self._on_fault = enters, on_fault
        self._notifier: Notifier | None = None
        self._started = False
        self._lock, self._listening = threading.RLock(), threading.Event()
        self._folders: set[str] = set()
        self._branches: set[str] = set()  # the folders whose new folders are watched too
        self._trees: dict[str, bool] = {}  # whether all beneath it is watched
        self._delivers: dict[int, bool] = {}  # by device
        self._new_folders: list[str] = []
        self._activities: dict[str, Activity] = {}
        self._overflowed = False
        self.links: dict[str, str] = {}  # real path -> a symlink that leads to it

    def watch(self, folder: str) -> bool:
        """That folder alone. Returns whether what happens in it will be known."""
        if folder in self._folders:
            return True
        with self._lock, suppress(OSError):
            notifier = self._start()
            if notifier and len(self._folders) < _MOST_WATCHES and notifier.add(folder) and self._probe(folder):
                self._folders.add(folder)
        return folder in self._folders

    def watch_tree(self, root: str) -> bool:
        """Returns whether all that happens beneath it will be known."""
        if root not in self._trees:
            with self._lock, self.unnoticed():
                self._trees[root] = self._walk(root)
        return self._trees.get(root, False)

    def start_afresh(self) -> None:
        """What has happened until now is of no interest."""
        if self._notifier:
            self.take()
            self._notifier.forget_ended_children()

    def listen(self) -> None:
        """Keep the system's queue from filling."""
        self._listening.set()

    def rest(self) -> None:
        self._listening.clear()

    def has_news(self) -> bool:
        with self._lock:
            return bool(self._activities or self._overflowed or (self._notifier and self._notifier.has_events()))

    def take(self) -> tuple[dict[str, Activity], bool]:
        """What has happened since the last time, and whether some of it was lost."""
        with self._lock:
            self._pull()
            taken = self._activities, self._overflowed
            self._activities, self._overflowed = {}, False
            return taken

    @contextmanager
    def unnoticed(self, file: str | None = None) -> Iterator[None]:
        """Around our own reading of that file, or else our own listing of folders."""
        with self._lock:
            self._read()
            try:
                yield
            finally:
                self._read(own=os.path.basename(os.path.realpath(file)) if file and self._notifier else "")

    def close(self) -> None:
        with self._lock:
            notifier, self._notifier, self._started = self._notifier, None, True
            self._listening.set()
        if notifier:
            notifier.close()

    def abandon(self) -> None:
        """In a forked child, whose reading would take the parent's events, and whose locks may be held for ever."""
        self._lock, self._listening = threading.RLock(), threading.Event()
        self.close()

    def _start(self) -> Notifier | None:
        if not self._started:
            self._started = True
            self._notifier = Notifier()
            threading.Thread(target=self._keep_up, name="nb_durable file notifications", daemon=True).start()
        return self._notifier

    def _keep_up(self) -> None:
        while self._listening.wait() and self._notifier:
            time.sleep(_PAUSE)
            with self._lock, quiet(), contained(self._on_fault):
                self._pull()

    def _probe(self, folder: str) -> bool:
        """Some file systems accept a watch and then say nothing."""
        if (device := os.stat(folder).st_dev) not in self._delivers:
            os.close(os.open(folder, os.O_RDONLY))
            self._delivers[device] = any(event[0] == folder for event in self._read(own=""))
        return self._delivers[device]

    def _walk(self, root: str) -> bool:
        pending, seen, room, whole = deque([root]), {root}, _MOST_ENTRIES, True
        for _ in range(_MOST_FOLDERS):
            if not pending:
                break
            if not self.watch(folder := pending.popleft()):
                whole = False
                continue
            self._branches.add(folder)
            with suppress(OSError), os.scandir(folder) as listing:
                entries = list(islice(listing, most := min(room, _MOST_ENTRIES_EACH)))
                room -= len(entries)
                whole &= len(entries) < most or os.stat(folder).st_nlink == 2  # which says that it has no folders
                inner = {path for entry in entries if (path := self._follow(entry, root))} - seen
                seen |= inner
                pending += sorted(inner)
        return whole and not pending

    def _follow(self, entry: os.DirEntry[str], root: str) -> str | None:
        """The folder to walk next. For a link to a file, the folder that really holds it is watched."""
        path = entry.path
        if entry.is_symlink() and not within(path := os.path.realpath(path), root) and not within(root, path):
            self.links[path] = entry.path
            if entry.is_file():
                self.watch(os.path.dirname(path))
        return path if entry.is_dir() and self._enters(entry.path) and not within(root, path) else None

    def _pull(self) -> None:
        self._read()
        while self._new_folders:
            if os.path.isdir(folder := self._new_folders.pop()) and not self.watch_tree(folder):
                self._trees |= {root: False for root in self._trees if within(folder, root)}

    def _read(self, own: str | None = None) -> list[system.Event]:
        """`own`: the name of a file that we have just read ourselves, or "" if we have listed folders."""
        events = self._notifier.read() if self._notifier and self._notifier.has_events() else []
        for folder, name, mask, actor in events:
            path = f"{folder.rstrip('/')}/{name}" if name else folder
            if mask & system.OVERFLOW:  # new folders may have been missed too
                self._overflowed = True
                self._new_folders += self._trees
                self._trees.clear()
            elif mask & (system.MOVE_SELF | system.IGNORED):
                self._forget(folder, with_inner=bool(mask & system.MOVE_SELF))
            elif mask & system.IS_FOLDER:
                if mask & _APPEARS and folder in self._branches and self._enters(path):
                    self._new_folders.append(path)
                if mask & _CHANGES or (mask & system.ACCESS and not name and own != ""):
                    self._activity(path, mask, actor).is_folder = True
            elif name != own or mask & _CHANGES:
                self._activity(path, mask, actor)
        return events

    def _activity(self, path: str, mask: int, actor: Actor) -> Activity:
        activity = self._activities.get(path) or self._activities.setdefault(path, Activity())
        activity.add(mask, actor)
        return activity

    def _forget(self, folder: str, *, with_inner: bool) -> None:
        for gone in [each for each in self._folders if within(each, folder)] if with_inner else [folder]:
            self._folders.discard(gone)
            self._branches.discard(gone)
            self._trees.pop(gone, None)
