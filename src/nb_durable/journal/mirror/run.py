"""A run that may be in the state dir, on the mirror, or both. It shows whichever copy is further on."""

from __future__ import annotations

import contextlib
import functools
from pathlib import Path

from nb_durable.errors import DurableError, Problem
from nb_durable.journal.disk import Disk
from nb_durable.journal.faults import moved_on
from nb_durable.journal.folder import check_outside
from nb_durable.journal.lock import Lock
from nb_durable.journal.meta import Meta
from nb_durable.journal.mirror.lease import Lease, is_owned
from nb_durable.journal.mirror.remote import Remote, RemoteRun, run_name
from nb_durable.journal.mirror.view import View
from nb_durable.journal.mirror.writer import MirroredJournal
from nb_durable.journal.reader import Reader
from nb_durable.journal.run import Accept, RunRef
from nb_durable.journal.writer import Journal
from nb_durable.settings import Settings

_READ_TRIES = 5


class MirroredRef(RunRef):
    mirrored = True

    def __init__(
        self, disk: Disk, folder: str, settings: Settings, remote: Remote, workspace: Path, remote_run: RemoteRun | None
    ) -> None:
        self._state_disk, self._remote, self._workspace = disk, remote, workspace
        self._use_newer_copy(folder, settings, remote_run)

    def owner(self) -> int | None:
        if pid := self._local().owner():
            return pid
        if self._remote_run and is_owned(self._remote_run):
            remote_run = self._remote.look(self._remote_run.name)
            return remote_run.owner.pid if remote_run.owner and is_owned(remote_run) else None
        return None

    def local_owner(self) -> int | None:
        return self._local().local_owner()

    def lock(self, wait: float) -> Lock:
        return self._local().lock(wait)

    def read(self) -> Reader:
        if self.fault and not self._state_disk.exists(self.folder):
            raise self.fault
        for _ in range(_READ_TRIES):
            try:
                return super().read()
            except DurableError as error:
                if error.problem is not Problem.IN_USE:
                    raise
                self._refresh()
        return super().read()

    def own(self, wait: float = 3.0, accept: Accept | None = None) -> Journal:
        """`accept` sees the run before the mirror is touched, and again once it can no longer change."""
        self._refresh()
        check_outside(self._settings, self.meta.workspace)
        if self._state_disk.exists(self.folder):
            self.lock(wait).close()
        with self.read() as reader:
            if accept:
                accept(reader)
        lease = Lease(self._remote, self._name(), self.meta, wait)
        try:
            self._use_newer_copy(self.folder, self._settings, RemoteRun(self._name(), snapshot=lease.snapshot))
            if isinstance(self._disk, View):
                self._disk.copy_to(self._state_disk, self._local().remove)
                self._disk = self._state_disk
            return self._own(wait, accept, functools.partial(MirroredJournal, remote=self._remote, lease=lease))
        except BaseException:
            lease.close()
            raise

    def remove(self) -> None:
        """From both places, or the mirror's copy would be listed again. With a fault, nothing there is touched."""
        if self.fault and self._state_disk.exists(self.folder):
            self._local().remove()
            return
        with contextlib.closing(Lease(self._remote, self._name(), self.meta, 0, patient=False)) as lease:
            if self._state_disk.exists(self.folder):
                self._local().remove()
            lease.erase()

    def _fetch(self, piece: str) -> bytes:
        try:
            return self._remote.fetch(piece)
        except DurableError:
            now = self._remote.look(self._name()).snapshot
            if now and piece not in now.piece_names():
                raise moved_on(self._remote.where) from None
            raise

    def _name(self) -> str:
        return self._remote_run.name if self._remote_run else run_name(self.id, self.meta)

    def _local(self) -> RunRef:
        return RunRef(self._state_disk, self.folder, self._settings)

    def _refresh(self) -> RemoteRun:
        remote_run = self._remote.look(self._name())
        self._use_newer_copy(self.folder, self._settings, remote_run)
        if self.fault:
            raise self.fault
        return remote_run

    def _use_newer_copy(self, folder: str, settings: Settings, remote_run: RemoteRun | None) -> None:
        self._remote_run, disk = remote_run, self._state_disk
        super().__init__(disk, folder, settings)
        present = disk.exists(folder)
        self.came_from = remote_run.meta.workspace if remote_run and remote_run.meta and not present else None
        if remote_run is None or (present and self.fault):
            return
        if remote_run.fault:
            created = int(remote_run.name.partition("-")[0]) / 1000
            meta = remote_run.meta or Meta("(unknown)", self._workspace, created, {})
            self.fault, self.meta = remote_run.fault, self.meta if present else meta.moved(self._workspace)
        elif remote_run.snapshot and not remote_run.snapshot.is_contained_in(disk, folder):
            super().__init__(View(remote_run.snapshot, self._fetch, folder, self._workspace), folder, settings)
