"""Giving back space: copy what is live to new files, switch with one record, and only then delete."""

from __future__ import annotations

from collections import Counter
from collections.abc import Set

from nb_durable.journal.blobs.packs import PACK_SIZE, Pack, StoredChunk, encode_chunks
from nb_durable.journal.blobs.sidelog import CHUNKED, SideLog, new_name, pairs
from nb_durable.journal.blobs.storage import LOG, Storage
from nb_durable.journal.disk import Mode

_WORTHWHILE = 64 << 10
# A file is copied once a quarter of it is dead, so copying stays in proportion to what was written.
_DEAD_SHARE = 0.25


class Compaction:
    """What would be gained by keeping only these blobs. The caller holds the storage's lock throughout."""

    def __init__(self, storage: Storage, live: Set[bytes], *, thorough: bool) -> None:
        """`thorough`: room is wanted, whatever the copying costs."""
        self._storage, index = storage, storage.log.index
        self._inline = [span for name, span in index.inline.items() if name in live]
        self._lists = {name: storage.chunks(span) for name, span in index.chunked.items() if name in live}
        dead_frames = (
            span for spans in (index.inline, index.chunked) for name, span in spans.items() if name not in live
        )
        log_gain = index.dropped + sum(size for _, size in dead_frames)
        log_cost = index.end - log_gain

        chunks = {chunk for listed in self._lists.values() for chunk in listed}
        used: Counter[str] = Counter()
        for chunk in chunks:
            used[chunk.file] += chunk.stored
        sizes = {name: storage.disk.status(storage.path(name)).st_size for name in storage.packs()}
        room = max(storage.room(1 / 8) - log_cost, 0)
        gain, emptied = log_gain, set()
        for name in sorted(sizes, key=used.__getitem__):
            if sizes[name] - used[name] >= (1 if thorough else sizes[name] * _DEAD_SHARE) and used[name] <= room:
                room -= used[name]
                gain += sizes[name] - used[name]
                emptied.add(name)
        self._moving = sorted((chunk for chunk in chunks if chunk.file in emptied), key=lambda chunk: chunk[1:])
        # The new log may dip into the reserve: a nearly full disk is when space is wanted most.
        enough = 1 if thorough else max(_WORTHWHILE, log_cost * _DEAD_SHARE)
        self.worthwhile = log_cost < storage.room(0) and gain >= enough

    def write(self) -> SideLog:
        """The new log, synced with its packs. Nothing refers to it yet."""
        storage = self._storage
        moved = self._move_chunks()
        log = SideLog(storage.disk.open(storage.path(new_name(LOG)), Mode.CREATE), storage.keys)
        entries = [span for spans in storage.log.index.logs.values() for span in pairs(spans)]
        log.copy(storage.log, entries + self._inline)
        for name, listed in self._lists.items():
            log.append(CHUNKED, name, encode_chunks(moved.get(chunk, chunk) for chunk in listed))
        log.file.sync()
        storage.disk.sync_folder(storage.folder)
        return log

    def _move_chunks(self) -> dict[StoredChunk, StoredChunk]:
        codec, moved = self._storage.codec(), {}
        waiting = self._moving[::-1]
        while waiting:
            pack = Pack(self._storage.disk, self._storage.folder)
            while waiting and pack.end < PACK_SIZE:
                chunk = waiting.pop()
                moved[chunk] = pack.add(chunk.name, chunk.size, codec.sealed(chunk))
            pack.finish()
        return moved
