"""A run's side log and packs, once open: the order in which they are synced, and the free-space guard."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Iterator

from nb_durable.errors import DurableError, DurableStop, Problem, Refusal
from nb_durable.host.threads import start_helper
from nb_durable.journal.blobs.packs import Codec, Pack, StoredChunk, decode_chunks
from nb_durable.journal.blobs.sidelog import FRAME_OVERHEAD, SideLog, Span
from nb_durable.journal.chain import Seal
from nb_durable.journal.disk import Disk, Mode
from nb_durable.journal.faults import DISK_FULL, NoRoom, reading, refusal, unwritable
from nb_durable.journal.keys import Keys

BLOBS = "blobs"
LOG = ".log"

# Left free by values; the side log may use all but an eighth of it, and records the rest.
_RESERVE = 128 << 20
_GUARD_EVERY = 32 << 10
_SHARED_PACK_SIZE = 16 << 20


class Storage:
    def __init__(self, disk: Disk, folder: str, keys: Keys, seal: Seal) -> None:
        """Authenticates the side log, and changes nothing."""
        self.disk, self.folder, self.keys = disk, folder, keys
        self.lock = threading.RLock()
        # Why nothing may be written. After a failed sync the page cache no longer says what is on disk.
        self.failure: Refusal | None = unwritable(folder, "the run is open for reading only")
        self._sync_lock = threading.RLock()
        self._sync_due = 0.0  # until then, a helper is waiting to sync
        self._shared: Pack | None = None
        self._synced = seal
        self._lists: dict[tuple[str, Span], list[StoredChunk]] = {}
        self._unsealed_packs: set[str] = set()
        with reading(self.path(seal.name)):
            self.log = SideLog(disk.open(self.path(seal.name)), keys)
            self.torn = self.log.load(seal, self._has_chunks)
        for name, size in self.packs().items():
            with reading(self.path(name)):
                if disk.status(self.path(name)).st_size < size:
                    raise refusal(Problem.DAMAGED, f"{self.path(name)} is cut short")

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def codec(self) -> Codec:
        return Codec(self.disk, self.folder, self.keys)

    def chunks(self, span: Span) -> list[StoredChunk]:
        if (self.log.name, span) not in self._lists:
            self._lists[self.log.name, span] = decode_chunks(self.log.read(*span))
        return self._lists[self.log.name, span]

    def all_chunks(self) -> Iterator[StoredChunk]:
        return (chunk for span in self.log.index.chunked.values() for chunk in self.chunks(span))

    def packs(self) -> dict[str, int]:
        """The packs in use, each with the end of its last chunk."""
        ends: dict[str, int] = {}
        for chunk in self.all_chunks():
            ends[chunk.file] = max(ends.get(chunk.file, 0), chunk.offset + chunk.stored)
        return ends

    def take_over(self) -> None:
        """Make durable what a killed owner left in the page cache, and cut off what was torn."""
        for name in sorted(self._unsealed_packs):
            with self.disk.open(self.path(name), Mode.UPDATE) as file:
                file.sync()
        self.disk.sync_folder(self.folder)
        self.log.file = self.disk.open(self.log.file.path, Mode.UPDATE)
        if self.torn:
            self.log.file.truncate(self.log.index.end)
        self.log.file.sync()
        self.failure = None
        self.sweep()

    def switch(self, log: SideLog) -> None:
        """Go on in a compacted log."""
        with self._sync_lock:
            self.log, self._shared, self._lists = log, None, {}

    def sweep(self) -> None:
        """Remove the files that nothing refers to. One that stays is only untidy."""
        with contextlib.suppress(OSError):
            for name in sorted(set(self.disk.names(self.folder)) - {self.log.name, *self.packs()}):
                with contextlib.suppress(OSError):  # NFS keeps a file that is still open, under another name
                    self.disk.remove(self.path(name))

    def check(self) -> None:
        if self.failure:
            raise type(self.failure)(self.failure.problem, self.failure.message)

    def fail(self, cause: object) -> DurableStop:
        self.failure = stop = unwritable(os.path.dirname(self.folder), cause)
        return stop

    def room(self, reserve_share: float = 1.0) -> int:
        total, free = self.disk.space(self.folder)
        return free - int(min(_RESERVE, total // 20) * reserve_share)

    def write(self, kind: int, name: bytes, plain: bytes) -> None:
        """Append a frame, or raise NoRoom."""
        with self.lock:
            self.check()
            try:
                size = len(plain) + FRAME_OVERHEAD
                if self.log.index.end % _GUARD_EVERY + size >= _GUARD_EVERY and self.room(1 / 8) < size + _GUARD_EVERY:
                    raise NoRoom(len(plain))
                if (delay := self.disk.sync_delay) is not None and time.monotonic() > self._sync_due:
                    start_helper(lambda: self._sync_after(delay))
                    self._sync_due = time.monotonic() + delay
                self.log.append(kind, name, plain)
            except OSError as error:
                raise (NoRoom(len(plain)) if error.errno in DISK_FULL else self.fail(error)) from error

    def add_to_shared_pack(self, name: bytes, size: int, sealed: memoryview) -> StoredChunk:
        """Modest blobs share a pack, and so one sync."""
        with self.lock:
            if self._shared is None or self._shared.end > _SHARED_PACK_SIZE:
                self.sync()
                self._shared = Pack(self.disk, self.folder)
            return self._shared.add(name, size, sealed)

    def sync(self) -> Seal:
        """Chunks first, then the frames that name them. Writers need not wait meanwhile."""
        with self.lock:
            self.check()
            log, shared, seal = self.log, self._shared, self.log.seal()
        with self._sync_lock:
            self.check()
            try:
                if shared:
                    shared.sync()
                if seal != self._synced:
                    log.file.sync()
                    self._synced = seal
            except OSError as error:
                raise self.fail(error) from error
        return seal

    def close(self) -> None:
        with self.lock, self._sync_lock:
            self.failure = unwritable(os.path.dirname(self.folder), "the run was closed")
            self._shared = None
            self.log.file.close()

    def forget_after_fork(self) -> None:
        self.lock, self._sync_lock = threading.RLock(), threading.RLock()
        self.failure = DurableStop(
            Problem.UNWRITABLE, "only the kernel writes its journal, not a process forked from it. Return the value."
        )

    def _sync_after(self, delay: float) -> None:
        time.sleep(delay)
        with self.lock:
            self._sync_due = 0.0
        with contextlib.suppress(Refusal):  # the next write reports it
            self.sync()

    def _has_chunks(self, listed: bytes) -> bool:
        """An unsealed list may have reached the disk before its chunks did."""
        chunks, codec = decode_chunks(listed), self.codec()
        try:
            for chunk in set(chunks):
                codec.read(chunk, None)
        except DurableError as error:
            if isinstance(error.__context__, OSError) and not isinstance(error.__context__, FileNotFoundError):
                raise  # it may well be there, so it must not be cut off
            return False
        self._unsealed_packs.update(chunk.file for chunk in chunks)
        return True
