"""Ownership of a run. The OS lock decides; the pid and start time in the file only say who holds it."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import time
import weakref
from typing import NamedTuple

from nb_durable import host
from nb_durable.errors import DurableError, DurableStop, Problem
from nb_durable.host.mounts import Sharing, sharing
from nb_durable.journal.disk import Disk, File, Mode
from nb_durable.journal.signed import unverified

LOCK = "lock"
_POLL = 0.02
# The reported start time of one process moves a little when the clock is set.
_CLOCK_SLACK = 2.0
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, 524)  # the last is the kernel's own ENOTSUPP
_USE_A_MIRROR = "set NB_DURABLE_STATE_DIR to a local disk, and NB_DURABLE_MIRROR to a folder on this file system"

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
        self._sharing = sharing(os.path.dirname(path))

    def acquire(self, wait: float) -> bool:
        deadline = time.monotonic() + wait
        while True:
            made = not self._disk.exists(self._path)
            _open_locks.add(file := self._disk.open(self._path, Mode.ENSURE))
            if self._try(file):
                self._file, self._made = file, made
                return True
            file.close()
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL)

    def _try(self, file: File) -> bool:
        try:
            if not (host.files.try_lock(file.fd) and self._is_at_path(file)):
                return False
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            message = f"{self._path} is on a file system that has no locks. To use it, {_USE_A_MIRROR}."
            raise DurableStop(Problem.UNWRITABLE, message) from None
        if self._sharing is Sharing.WITHOUT_LOCKS and (owner := _signer(file)) and not owner.is_here():
            file.close()
            raise DurableError(
                Problem.IN_USE,
                f"process {owner.pid} on another machine has not let go of this run, and locks on this file system do "
                f"not tell whether it is alive. If it has ended, delete {self._path}. To avoid this, {_USE_A_MIRROR}.",
            )
        return True

    def sign(self) -> None:
        assert self._file
        self._signed = True
        self._file.truncate(0)
        self._file.write_at(0, json.dumps(Owner.me()._asdict()).encode())
        if self._sharing is not Sharing.NONE:
            self._file.sync()  # or other machines would not see it yet

    def is_held(self) -> bool:
        """False too once the file was deleted or replaced, since a rival could then lock another."""
        if self._file is None or self._file.fd < 0 or not self._is_at_path(self._file):
            return False
        if self._sharing is Sharing.NONE or not self._signed:
            return True
        # A server takes the lock from a machine that has been cut off. Only a new open is sure to ask the server.
        with contextlib.suppress(OSError), self._disk.open(self._path) as file:
            return _signer(file) == Owner.me()
        return False

    def close(self) -> None:
        still_ours = self._sharing is Sharing.NONE or self.is_held()
        file, self._file = self._file, None
        if file is None or file.fd < 0:
            return
        with file, contextlib.suppress(OSError):
            try:
                if self._signed and still_ours:
                    file.truncate(0)
                elif self._made and self._is_at_path(file):
                    self._disk.remove(self._path)
            finally:
                host.files.unlock(file.fd)

    def _is_at_path(self, file: File) -> bool:
        try:
            return os.path.samestat(file.status(), self._disk.status(self._path))
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ESTALE):  # NFS says the latter of a file deleted elsewhere
                raise
            return False


def _signer(file: File) -> Owner | None:
    match unverified(file.read_at(0, 4096)):
        case {"pid": int(pid), "started": float(started), "machine": str(machine)}:
            return Owner(pid, started, machine)
    return None


def holder(disk: Disk, path: str) -> Owner | None:
    with contextlib.suppress(OSError), disk.open(path) as file:
        _open_locks.add(file)
        if owner := _signer(file):
            out_of_reach = not owner.is_here() and sharing(os.path.dirname(path)) is Sharing.WITHOUT_LOCKS
            if out_of_reach or not host.files.try_lock(file.fd, shared=True):
                return owner
            host.files.unlock(file.fd)
    return None


def _close_in_child() -> None:
    """The lock goes with the open file, so an orphaned worker would otherwise keep a dead kernel's run."""
    for file in list(_open_locks):
        file.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_in_child)
