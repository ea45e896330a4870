"""An authenticated view of one run."""

from __future__ import annotations

import contextlib
from array import array
from collections.abc import Iterator
from typing import NamedTuple, Self

from nb_durable.journal.blobs.blobs import Blobs
from nb_durable.journal.blobs.sidelog import ID_SIZE, pairs
from nb_durable.journal.blobs.storage import BLOBS, Storage
from nb_durable.journal.chain import JOURNAL, Chain
from nb_durable.journal.disk import Disk
from nb_durable.journal.folder import RunFolder
from nb_durable.journal.keys import Keys
from nb_durable.journal.meta import Meta

_QUICK = 32 << 20
WAITING = ".waiting"


class Extent(NamedTuple):
    """A run at one moment, for copying. Files only grow, so the start of each and the last line describe it."""

    disk: Disk
    folder: str
    keys: Keys
    meta: Meta
    seq: int
    last_line: bytes
    sizes: dict[str, int]  # the journal's leaves out the last line


class Reader:
    def __init__(self, ref: RunFolder, chain: Chain, storage: Storage) -> None:
        self.ref, self.records, self.notes, self.blobs = ref, chain.records, chain.notes, Blobs(storage)
        self._chain, self._storage = chain, storage
        self._log_ids: dict[str, bytes] = {}

    def digest(self, data: bytes) -> str:
        """Keyed, so it tells nothing about a value that could be guessed."""
        return self._storage.keys.mac("digest", data)[:16].hex()

    def entries(self, log: str) -> Iterator[bytes]:
        """The entries that this side log has now, oldest first."""
        with self._storage.lock:
            side, name = self._storage.log, self._log_id(log)
            spans = pairs(side.index.logs.get(name, array("Q")))
            pointers = side.index.pointers.get(name, ())
        return (self.blobs.get(side.read(*span).decode()) if span in pointers else side.read(*span) for span in spans)

    def unannounced(self) -> dict[str, int]:
        """By name, the position of each record whose `announcing` block never ended, so its act was not begun."""
        found, disk = {}, self._storage.disk
        with contextlib.suppress(OSError, ValueError):
            for name in disk.names(self.ref.folder):
                if name.endswith(WAITING):
                    found[name.removesuffix(WAITING)] = int(disk.read(self.ref.file(name)) or -1)
        return found

    def verify(self) -> None:
        """Opening authenticated the chain and the side log; this adds every chunk."""
        self.blobs.check_all()

    def verify_if_quick(self) -> None:
        """So that a refusal comes before anything is written. A larger run's chunks are checked as they are read."""
        if sum(self._storage.packs().values()) <= _QUICK:
            self.verify()

    def extent(self) -> Extent:
        with self._storage.lock:
            log, tip, last = self._storage.log, self._chain.tip, self._chain.last_line
            blobs = {log.name: log.index.end, **self._storage.packs()}
            sizes = {JOURNAL: tip.offset - len(last) - 1, **{f"{BLOBS}/{name}": size for name, size in blobs.items()}}
            return Extent(
                self._storage.disk, self.ref.folder, self._storage.keys, self.ref.meta, tip.seq - 1, last, sizes
            )

    def close(self) -> None:
        self._storage.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _log_id(self, log: str) -> bytes:
        if log not in self._log_ids:
            self._log_ids[log] = self._storage.keys.mac("log name", log.encode(errors="surrogatepass"))[:ID_SIZE]
        return self._log_ids[log]
