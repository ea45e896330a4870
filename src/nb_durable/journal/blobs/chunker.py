"""Storing one large blob: cut its parts into chunks, and write those that the run does not hold yet."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping

from nb_durable.journal.blobs.packs import CHUNK_SIZE, PACK_SIZE, Codec, Pack, StoredChunk
from nb_durable.journal.blobs.storage import Storage
from nb_durable.journal.faults import NoRoom
from nb_durable.journal.parallel import share

# A part this large starts a chunk of its own, so that an unchanged array is found again whatever stands before it.
_OWN_CHUNK = 128 << 10
# Past this much a blob gets packs to itself, which can be written side by side and deleted whole.
_OWN_PACK = 4 << 20
# One more than two cores can use: a thread is usually waiting for a sync.
_THREADS = 3


class Chunker:
    def __init__(self, storage: Storage, known: Mapping[bytes, StoredChunk], report: Callable[[int], object]) -> None:
        self.fresh: dict[bytes, StoredChunk] = {}
        self._storage, self._known, self._report = storage, known, report
        self._names: list[bytes] = []
        self._claims: dict[bytes, object] = {}
        self._loose = bytearray()
        self._codec = storage.codec()
        self._shared_bytes = 0
        self._pack: Pack | None = None
        self._packs: list[Pack] = []
        self.needed = 0

    def add(self, part: memoryview, *, compress: bool) -> None:
        """The part is finished with on return."""
        if len(part) >= _OWN_CHUNK:
            self._flush()
            self._store(part, compress)
            return
        self._loose += part
        if len(self._loose) > CHUNK_SIZE - _OWN_CHUNK:
            self._flush()

    def finish(self) -> list[StoredChunk]:
        self._flush()
        if self._pack:
            self._pack.finish()
        return [self.fresh.get(name) or self._known[name] for name in self._names]

    def discard(self) -> None:
        for pack in self._packs:
            with contextlib.suppress(OSError):
                pack.file.close()
                self._storage.disk.remove(pack.file.path)

    def _flush(self) -> None:
        if self._loose:
            loose, self._loose = self._loose, bytearray()
            self._store(memoryview(loose), True)

    def _store(self, part: memoryview, compress: bool) -> None:
        self.needed += len(part)
        if len(part) > (room := self._storage.room()):
            sizes = {self._storage.keys.chunk_name(piece): len(piece) for piece in _cut(part, CHUNK_SIZE)}
            new = sum(size for name, size in sizes.items() if name not in self._known and name not in self.fresh)
            if new > max(room, 0):
                raise NoRoom(new)
        if len(part) > _OWN_PACK:
            self._store_in_parallel(part, compress)
        else:
            for piece in _cut(part, CHUNK_SIZE):
                self._names.append(self._write(piece, compress, self._codec, self._add_in_turn))
                self._report(len(piece))

    def _write(
        self, piece: memoryview, compress: bool, codec: Codec, add: Callable[[bytes, int, memoryview], StoredChunk]
    ) -> bytes:
        name = self._storage.keys.chunk_name(piece)
        claim = object()
        if name not in self._known and self._claims.setdefault(name, claim) is claim:
            self.fresh[name] = add(name, len(piece), codec.seal(name, piece, compress=compress))
        return name

    def _add_in_turn(self, name: bytes, size: int, sealed: memoryview) -> StoredChunk:
        if self._shared_bytes < _OWN_PACK:
            self._shared_bytes += len(sealed)
            return self._storage.add_to_shared_pack(name, size, sealed)
        if self._pack is None or self._pack.end > PACK_SIZE:
            if self._pack:
                self._pack.finish()
            self._pack = self._new_pack()
        return self._pack.add(name, size, sealed)

    def _store_in_parallel(self, part: memoryview, compress: bool) -> None:
        """Each batch becomes a pack, synced by its thread while the others encrypt."""
        batch_size = max(2, min(len(part) // (4 * _THREADS), PACK_SIZE // 2) // CHUNK_SIZE) * CHUNK_SIZE
        batches: list[tuple[memoryview, list[bytes]]] = [(batch, []) for batch in _cut(part, batch_size)]
        done: list[int] = []

        def work(taken: Iterator[tuple[memoryview, list[bytes]]]) -> None:
            codec = self._storage.codec()
            for batch, names in taken:
                names += self._write_pack(batch, compress, codec)
                done.append(len(batch))

        share(batches, work, _THREADS, lambda: self._report(sum(done.pop() for _ in range(len(done)))))
        self._names += (name for _, names in batches for name in names)

    def _write_pack(self, batch: memoryview, compress: bool, codec: Codec) -> list[bytes]:
        pack: Pack | None = None

        def add(name: bytes, size: int, sealed: memoryview) -> StoredChunk:
            nonlocal pack
            pack = pack or self._new_pack()
            return pack.add(name, size, sealed)

        names = [self._write(piece, compress, codec, add) for piece in _cut(batch, CHUNK_SIZE)]
        if pack:
            pack.finish()
        return names

    def _new_pack(self) -> Pack:
        self._packs.append(pack := Pack(self._storage.disk, self._storage.folder))
        return pack


def _cut(data: memoryview, size: int) -> Iterator[memoryview]:
    return (data[start : start + size] for start in range(0, len(data), size))
