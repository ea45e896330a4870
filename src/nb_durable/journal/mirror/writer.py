"""A journal whose every record is on the mirror before the run moves on."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Collection, Iterator

from nb_durable.errors import DurableStop, Refusal
from nb_durable.journal.blobs.storage import Storage
from nb_durable.journal.chain import Chain, Record
from nb_durable.journal.faults import writing
from nb_durable.journal.folder import RunFolder
from nb_durable.journal.lock import Lock
from nb_durable.journal.meta import Sighting
from nb_durable.journal.mirror.lease import Lease
from nb_durable.journal.mirror.remote import Remote
from nb_durable.journal.mirror.snapshot import Uploader
from nb_durable.journal.reader import WAITING, Extent
from nb_durable.journal.writer import Journal

# How long a record waits for a mirror that does not answer, and how often the side logs follow.
PATIENCE = 30.0
FOLLOW = 1.0


class MirroredJournal(Journal):
    def __init__(
        self, ref: RunFolder, chain: Chain, storage: Storage, lock: Lock, remote: Remote, lease: Lease
    ) -> None:
        super().__init__(ref, chain, storage, lock)
        self._remote, self._lease, self._pid = remote, lease, os.getpid()
        self._pushing, self._closed = threading.RLock(), threading.Event()
        self._pushed: Extent | None = None
        in_step = lease.snapshot and lease.snapshot.is_contained_in(storage.disk, ref.folder)
        self._uploader = Uploader(remote.bucket, remote.envelope, lease.piece_name, lease.snapshot if in_step else None)
        self._push_or_stop()
        threading.Thread(target=self._follow, name="nb_durable mirror", daemon=True).start()

    def append(self, record: Record) -> None:
        self._check_not_fenced()
        super().append(record)
        self._push_or_stop()

    @contextlib.contextmanager
    def announcing(self, name: str) -> Iterator[None]:
        """The record is in the state dir before the mirror has answered. A file says so until it has."""
        path = self.ref.file(name + WAITING)
        with writing(path):
            self._disk.write(path, str(len(self.records)).encode())
        yield
        with writing(path):
            self._disk.remove(path)
            self._disk.sync_folder(self.ref.folder)

    def rename(self, notebook: str, sighting: Sighting | None = None) -> None:
        super().rename(notebook, sighting)
        self._push_or_stop()

    def compact(self, live: Collection[str], *, thorough: bool = False) -> int:
        self._check_not_fenced()
        with self._pushing:  # an upload may be reading the files that are about to go
            return super().compact(live, thorough=thorough)

    def close(self) -> None:
        if os.getpid() != self._pid or self._closed.is_set():
            return super().close()
        self._closed.set()
        try:
            self._push_and_sweep()
        finally:
            super().close()
            self._lease.close()

    def _check_not_fenced(self) -> None:
        if self._lease.fenced:
            self._storage.failure = self._lease.fenced
        self._storage.check()

    def _push(self) -> None:
        with self._pushing:
            self._check_not_fenced()
            with self._storage.lock:
                self._storage.sync()
                extent = self.extent()
            if extent != self._pushed:
                self._lease.publish(self._uploader.upload(extent))
                self._pushed = extent

    def _push_or_stop(self) -> None:
        """The record stays in the state dir either way, and the next owner here mirrors it."""
        try:
            with self._remote.reaching():
                self._push_patiently()
        except Refusal as error:
            self._storage.failure = DurableStop(error.problem, error.message)
            raise self._storage.failure from None

    def _push_patiently(self) -> None:
        sent, deadline = -1, 0.0
        while True:
            try:
                return self._push()
            except OSError:
                if sent != self._uploader.pieces_sent:  # a large upload that is getting on is no outage
                    sent, deadline = self._uploader.pieces_sent, time.monotonic() + PATIENCE
                if time.monotonic() >= deadline:
                    raise
                time.sleep(FOLLOW)

    def _push_and_sweep(self) -> None:
        with self._pushing, contextlib.suppress(OSError, Refusal):
            self._push()
            self._lease.sweep()

    def _follow(self) -> None:
        self._push_and_sweep()
        while not self._closed.wait(FOLLOW) and not self.failure:
            with contextlib.suppress(OSError, Refusal):  # the next record reports it
                self._push()
