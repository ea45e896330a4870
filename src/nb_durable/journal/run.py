"""The two ways to open a run: to read it, and to own it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from nb_durable.errors import DurableError
from nb_durable.journal.blobs.storage import BLOBS, Storage
from nb_durable.journal.chain import JOURNAL, Chain, read_chain
from nb_durable.journal.folder import RunFolder, check_outside
from nb_durable.journal.lock import Lock
from nb_durable.journal.reader import Reader
from nb_durable.journal.writer import Journal

Accept = Callable[[Reader], object]
J = TypeVar("J", bound=Journal)

_READ_TRIES = 20


class RunRef(RunFolder):
    def read(self) -> Reader:
        """Changes no byte, and is safe beside a live owner."""
        tries = _READ_TRIES
        while True:
            head = self._head()
            try:
                chain, storage = self._load()
                break
            except DurableError:
                # A compaction may have taken files away meanwhile. If so, the head has moved.
                if not (tries := tries - 1) or head == self._head():
                    raise
        if chain.notes and self.owner():
            chain.notes.clear()  # an append under way is not a crash
        return Reader(self, chain, storage)

    def own(self, wait: float = 3.0, accept: Accept | None = None) -> Journal:
        """Lock, verify, let `accept` refuse by raising, and only then repair."""
        return self._own(wait, accept, Journal)

    def _own(self, wait: float, accept: Accept | None, make: Callable[[RunFolder, Chain, Storage, Lock], J]) -> J:
        check_outside(self._settings, self._identify()[1].workspace)
        lock = self.lock(wait)
        try:
            chain, storage = self._load()
            (reader := Reader(self, chain, storage)).verify_if_quick()
            if accept:
                accept(reader)
            return make(self, chain, storage, lock)
        except BaseException:
            lock.close()
            raise

    def _load(self) -> tuple[Chain, Storage]:
        self._keys, self.meta = self._identify()
        self._check_links(self.file(BLOBS))
        head = self._head()
        journal = self._read(JOURNAL)
        chain = read_chain(self._keys, journal, head, self.folder, growing=head != self._head())
        storage = Storage(self._disk, self.file(BLOBS), self._keys, chain.seal)
        if storage.torn:
            chain.notes.append("The side log ended in an unfinished entry, which was dropped.")
        return chain, storage
