"""Ownership of a run. The OS lock decides; the pid and start time in the file only say who holds it."""

from __future__ import annotations

import contextlib
import json
import os
import time
import weakref
from typing import NamedTuple

from nb_durable import host
from nb_durable.journal.disk import Disk, File, Mode
from nb_durable.journal.signed import unverified

LOCK = "lock"
_POLL = 0.02
# The reported start time of one process moves a little when the clock is set.
_CLOCK_SLACK = 2.0

_open_locks: weakref.WeakSet[File] = weakref.WeakSet()


class Owner(NamedTuple):
    pid: int
    started: float
    machine: str

    @classmethod
    def me(cls) -> Owner:
        return cls(os.getpid(), host.started_at(os.getpid()) or 0.0, host.pid_space())

    def is_here(self) -> bool:
        return self.machine == host.pid_space()

    def is_alive_here(self) -> bool:
        started = host.started_at(self.pid) if self.is_here() else None
        return started is not None and abs(started - self.started) < _CLOCK_SLACK


class Lock:
    """Taking it changes no byte: the owner signs only once the run has been accepted."""

    def __init__(self, disk: Disk, path: str) -> None:
        self._disk, self._path = disk, path
        self._file: File | None = None
        self._signed = self._made = False

    def acquire(self, wait: float) -> bool:
        deadline = time.monotonic() + wait
        while True:
            made = not self._disk.exists(self._path)
            _open_locks.add(file := self._disk.open(self._path, Mode.ENSURE))
            if host.files.try_lock(file.fd) and self._is_at_path(file):
                self._file, self._made = file, made
                return True
            file.close()
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL)

    def sign(self) -> None:
        assert self._file
        self._signed = True
        self._file.truncate(0)
        self._file.write_at(0, json.dumps(Owner.me()._asdict()).encode())

    def is_held(self) -> bool:
        """False too once the file was deleted or replaced, since a rival could then lock another."""
        return self._file is not None and self._file.fd >= 0 and self._is_at_path(self._file)

    def close(self) -> None:
        file, self._file = self._file, None
        if file is None or file.fd < 0:
            return
        with file, contextlib.suppress(OSError):
            try:
                if self._signed:
                    file.truncate(0)
                elif self._made and self._is_at_path(file):
                    self._disk.remove(self._path)
            finally:
                host.files.unlock(file.fd)

    def _is_at_path(self, file: File) -> bool:
        try:
            return os.path.samestat(file.status(), self._disk.status(self._path))
        except FileNotFoundError:
            return False


def holder(disk: Disk, path: str) -> Owner | None:
    with contextlib.suppress(OSError), disk.open(path) as file:
        _open_locks.add(file)
        match unverified(file.read_at(0, 4096)):
            case {"pid": int(pid), "started": float(started), "machine": str(machine)}:
                if not host.files.try_lock(file.fd, shared=True):
                    return Owner(pid, started, machine)
                host.files.unlock(file.fd)
    return None


def _close_in_child() -> None:
    """The lock goes with the open file, so an orphaned worker would otherwise keep a dead kernel's run."""
    for file in list(_open_locks):
        file.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_in_child)
