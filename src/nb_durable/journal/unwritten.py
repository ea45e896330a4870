"""A journal for a rehearsal: it reads a run as it is, takes no lock, and keeps what it is given only in memory."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

from nb_durable.journal.blobs.blobs import Blobs
from nb_durable.journal.chain import Record
from nb_durable.journal.faults import NoRoom
from nb_durable.journal.meta import Sighting
from nb_durable.journal.reader import Reader
from nb_durable.journal.writer import Journal


class _FullBlobs(Blobs):
    def put(self, parts: Iterable[Any]) -> str:
        raise NoRoom(0)


class UnwrittenJournal(Journal):
    failure = None

    def __init__(self, reader: Reader) -> None:
        Reader.__init__(self, reader.ref, reader._chain, reader._storage)
        self.blobs = _FullBlobs(self._storage)

    def append(self, record: Record) -> None:
        self.records.append(record)

    def log(self, log: str, entry: bytes) -> None: ...

    def drop_log(self, log: str) -> None: ...

    def sync(self) -> None: ...

    def rename(self, notebook: str, sighting: Sighting | None = None) -> None: ...

    def compact(self, live: Collection[str], *, thorough: bool = False) -> int:
        return 0

    def close(self) -> None:
        Reader.close(self)
