"""A run open for writing. Blobs reach the disk first, then the head, then the line."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import weakref
from collections.abc import Collection
from typing import TYPE_CHECKING

from nb_durable.errors import DurableStop, Refusal
from nb_durable.journal.chain import HEAD, JOURNAL, Chain, Record, make_head, make_line
from nb_durable.journal.compaction import Compaction
from nb_durable.journal.disk import TEMPORARY, Mode
from nb_durable.journal.faults import NoRoom, unwritable, writing
from nb_durable.journal.lock import Lock
from nb_durable.journal.meta import META, Sighting
from nb_durable.journal.reader import Reader
from nb_durable.journal.sidelog import DROP, ENTRY, POINTER, SideLog
from nb_durable.journal.vault import Vault

if TYPE_CHECKING:
    from nb_durable.journal.run import RunRef

# A larger entry is stored as a blob, and its frame points there.
_LARGE_ENTRY = 4 << 20

_vaults: weakref.WeakSet[Vault] = weakref.WeakSet()


class Journal(Reader):
    """Thread-safe. After a failed write or sync every write is refused, until the run is closed and owned again."""

    def __init__(self, ref: RunRef, chain: Chain, vault: Vault, lock: Lock) -> None:
        """Takes a verified run under its lock, and repairs what a crash left."""
        super().__init__(ref, chain, vault)
        self._lock, self._disk = lock, vault.disk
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
            vault.take_over()
            for name in self._disk.names(ref.folder):
                if name.endswith(TEMPORARY):
                    self._disk.remove(ref.file(name))
            lock.sign()
        _vaults.add(vault)

    @property
    def failure(self) -> Refusal | None:
        """Why nothing more can be written, if so."""
        return self._vault.failure

    def append(self, record: Record) -> None:
        """On return the record, and every blob and entry before it, will survive a power cut.

        If this is interrupted, `records` tells whether the record was made.
        """
        with self._vault.lock:
            self._commit(make_line(self._vault.keys, self._chain.tip, self._vault.sync(), record))
            self.blobs.unrecorded.clear()

    def announcing(self, name: str) -> contextlib.AbstractContextManager[None]:
        """Around the append of a record that must come before an act. See `Reader.unannounced`."""
        return contextlib.nullcontext()

    def log(self, log: str, entry: bytes) -> None:
        """On return the entry will survive a killed process; within 100 ms, a power cut."""
        if len(entry) <= _LARGE_ENTRY:
            self._write_frame(ENTRY, log, entry)
            return
        with self._vault.lock:
            try:
                ref = self.blobs.put([entry])
            except NoRoom as error:
                raise unwritable(self.ref.folder, error) from None
            self._write_frame(POINTER, log, ref.encode())

    def drop_log(self, log: str) -> None:
        with self._vault.lock:
            if self._log_id(log) in self._vault.log.index.logs:
                self._write_frame(DROP, log, b"")

    def sync(self) -> None:
        """Make the entries so far survive a power cut, without a record."""
        self._vault.sync()

    def rename(self, notebook: str, sighting: Sighting | None = None) -> None:
        with self._vault.lock, writing(self.ref.folder):
            self._vault.check()
            meta = self.ref.meta
            sighting = dataclasses.replace(sighting or meta.sighting, notebook_id=meta.notebook_id)
            meta = dataclasses.replace(meta, notebook=notebook, sighting=sighting, leaving="")
            self._disk.replace(self.ref.file(META), meta.signed(self._vault.keys))
            self.ref.meta = meta

    def compact(self, live: Collection[str]) -> int:
        """Give back what neither these blobs nor those put since the last record need. Returns the bytes freed."""
        vault = self._vault
        with vault.lock:
            vault.check()
            index = vault.log.index
            pointed = (vault.log.read(*span).decode() for spans in index.pointers.values() for span in spans)
            keep = self.blobs.unrecorded.union(map(bytes.fromhex, (*live, *pointed)))
            garbage = (index.inline.keys() - keep, index.chunked.keys() - keep, index.dropped)
            if self.blobs.putting or not any(garbage) or garbage == self._last_compaction:
                return 0
            try:
                compaction = Compaction(vault, keep)
                if not compaction.worthwhile:
                    self._last_compaction = garbage
                    return 0
                before = self.ref.size()
                vault.sync()
                log = compaction.write()
            except OSError:  # nothing in use was touched, and space can be given back another time
                vault.sweep()
                return 0
            self._commit(make_line(vault.keys, self._chain.tip, log.seal(), self.records[-1], again=True), log)
            vault.sweep()
            return max(before - self.ref.size(), 0)

    def close(self) -> None:
        with self._vault.lock:
            try:
                with contextlib.suppress(Refusal):
                    self._vault.sync()
            finally:
                super().close()
                self._file.close()
                self._lock.close()

    def _write_frame(self, kind: int, log: str, entry: bytes) -> None:
        try:
            self._vault.write(kind, self._log_id(log), entry)
        except NoRoom:
            raise self._vault.fail("No space left on device") from None

    def _commit(self, line: bytes, compacted: SideLog | None = None) -> None:
        vault, tip, count = self._vault, self._chain.tip, len(self.records)

        def write() -> None:
            try:
                if not self._lock.is_held():
                    raise vault.fail("the run's folder or its lock was removed")
                self._disk.replace(self.ref.file(HEAD), make_head(vault.keys, tip.seq, line, self.ref.meta))
                self._file.write_at(tip.offset, line + b"\n")
                self._file.sync()
            except OSError as error:
                raise vault.fail(error) from error
            self._chain.tip, self._chain.last_line = tip.after(line), line
            if compacted:
                vault.switch(compacted)
            else:
                self.records[count:] = [json.loads(line)["record"]]

        try:
            write()
        except DurableStop:
            raise
        except BaseException:
            # Once the head may be in place there is no way back, so an interrupt waits for a second, identical try.
            vault.fail("it was interrupted twice in the middle of a record")
            write()
            vault.failure = None
            raise


def _forget_in_child() -> None:
    for vault in list(_vaults):
        vault.forget_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)
