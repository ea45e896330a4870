"""A run open for writing. Blobs reach the disk first, then the head, then the line."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import weakref
from collections.abc import Collection

from nb_durable.errors import DurableStop, Refusal
from nb_durable.journal.blobs.compaction import Compaction
from nb_durable.journal.blobs.sidelog import DROP, ENTRY, POINTER, SideLog
from nb_durable.journal.blobs.storage import Storage
from nb_durable.journal.chain import HEAD, JOURNAL, Chain, Record, make_head, make_line
from nb_durable.journal.disk import TEMPORARY, Mode
from nb_durable.journal.faults import NoRoom, unwritable, writing
from nb_durable.journal.folder import RunFolder
from nb_durable.journal.lock import Lock
from nb_durable.journal.meta import META, Sighting
from nb_durable.journal.reader import Reader

# A larger entry is stored as a blob, and its frame points there.
_LARGE_ENTRY = 4 << 20

_open_storages: weakref.WeakSet[Storage] = weakref.WeakSet()


class Journal(Reader):
    """Thread-safe. After a failed write or sync every write is refused, until the run is closed and owned again."""

    def __init__(self, ref: RunFolder, chain: Chain, storage: Storage, lock: Lock) -> None:
        """Takes a verified run under its lock, and repairs what a crash left."""
        super().__init__(ref, chain, storage)
        self._lock, self._disk = lock, storage.disk
        self._last_compaction: object = None
        with writing(ref.folder):
            # A killed owner may not have synced the head's new name, and the journal must never get ahead of it.
            self._disk.sync_folder(ref.folder)
            self._file = self._disk.open(ref.file(JOURNAL), Mode.UPDATE)
            last = chain.last_line + b"\n"
            start = chain.tip.offset - len(last)
            if self._file.read_at(start, len(last) + 1) != last:
                self._file.write_at(start, last)
                self._file.truncate(chain.tip.offset)
            self._file.sync()
            storage.take_over()
            for name in self._disk.names(ref.folder):
                if name.endswith(TEMPORARY):
                    self._disk.remove(ref.file(name))
            lock.sign()
        _open_storages.add(storage)

    @property
    def failure(self) -> Refusal | None:
        """Why nothing more can be written, if so."""
        return self._storage.failure

    def append(self, record: Record) -> None:
        """On return the record, and every blob and entry before it, will survive a power cut.

        If this is interrupted, `records` tells whether the record was made.
        """
        with self._storage.lock:
            self._commit(make_line(self._storage.keys, self._chain.tip, self._storage.sync(), record))
            self.blobs.unrecorded.clear()

    def announcing(self, name: str) -> contextlib.AbstractContextManager[None]:
        """Around the append of a record that must come before an act. See `Reader.unannounced`."""
        return contextlib.nullcontext()

    def log(self, log: str, entry: bytes) -> None:
        """On return the entry will survive a killed process; within 100 ms, a power cut."""
        if len(entry) <= _LARGE_ENTRY:
            self._write_frame(ENTRY, log, entry)
            return
        with self._storage.lock:
            try:
                ref = self.blobs.put([entry])
            except NoRoom as error:
                raise unwritable(self.ref.folder, error) from None
            self._write_frame(POINTER, log, ref.encode())

    def drop_log(self, log: str) -> None:
        with self._storage.lock:
            if self._log_id(log) in self._storage.log.index.logs:
                self._write_frame(DROP, log, b"")

    def sync(self) -> None:
        """Make the entries so far survive a power cut, without a record."""
        self._storage.sync()

    def rename(self, notebook: str, sighting: Sighting | None = None) -> None:
        with self._storage.lock, writing(self.ref.folder):
            self._storage.check()
            meta = self.ref.meta
            sighting = dataclasses.replace(sighting or meta.sighting, notebook_id=meta.notebook_id)
            meta = dataclasses.replace(meta, notebook=notebook, sighting=sighting, leaving="")
            self._disk.replace(self.ref.file(META), meta.signed(self._storage.keys))
            self.ref.meta = meta

    def compact(self, live: Collection[str], *, thorough: bool = False) -> int:
        """Give back what neither these blobs nor those put since the last record need. Returns the bytes freed."""
        storage = self._storage
        with storage.lock:
            storage.check()
            index = storage.log.index
            pointed = (storage.log.read(*span).decode() for spans in index.pointers.values() for span in spans)
            keep = self.blobs.unrecorded.union(map(bytes.fromhex, (*live, *pointed)))
            garbage = (index.inline.keys() - keep, index.chunked.keys() - keep, index.dropped)
            if self.blobs.putting or not any(garbage) or (garbage == self._last_compaction and not thorough):
                return 0
            try:
                compaction = Compaction(storage, keep, thorough=thorough)
                if not compaction.worthwhile:
                    self._last_compaction = garbage
                    return 0
                before = self.ref.size()
                storage.sync()
                log = compaction.write()
            except OSError:  # nothing in use was touched, and space can be given back another time
                storage.sweep()
                return 0
            self._commit(make_line(storage.keys, self._chain.tip, log.seal(), self.records[-1], again=True), log)
            storage.sweep()
            return max(before - self.ref.size(), 0)

    def close(self) -> None:
        with self._storage.lock:
            try:
                with contextlib.suppress(Refusal):
                    self._storage.sync()
            finally:
                super().close()
                self._file.close()
                self._lock.close()

    def _write_frame(self, kind: int, log: str, entry: bytes) -> None:
        try:
            self._storage.write(kind, self._log_id(log), entry)
        except NoRoom:
            raise self._storage.fail("No space left on device") from None

    def _commit(self, line: bytes, compacted: SideLog | None = None) -> None:
        storage, tip, count = self._storage, self._chain.tip, len(self.records)

        def write() -> None:
            try:
                if not self._lock.is_held():
                    raise storage.fail("the run's folder or its lock was removed")
                self._disk.replace(self.ref.file(HEAD), make_head(storage.keys, tip.seq, line, self.ref.meta))
                self._file.write_at(tip.offset, line + b"\n")
                self._file.sync()
            except OSError as error:
                raise storage.fail(error) from error
            self._chain.tip, self._chain.last_line = tip.after(line), line
            if compacted:
                storage.switch(compacted)
            else:
                self.records[count:] = [json.loads(line)["record"]]

        try:
            write()
        except DurableStop:
            raise
        except BaseException:
            # Once the head may be in place there is no way back, so an interrupt waits for a second, identical try.
            storage.fail("it was interrupted twice in the middle of a record")
            write()
            storage.failure = None
            raise


def _forget_in_child() -> None:
    for storage in list(_open_storages):
        storage.forget_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)
