"""Blobs: bytes known by a keyed digest. A small one lies in the side log, a large one in chunks."""

from __future__ import annotations

import bisect
import io
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, BinaryIO

from nb_durable.errors import DurableError, Problem
from nb_durable.journal.blobs.chunker import Chunker
from nb_durable.journal.blobs.packs import StoredChunk, encode_chunks
from nb_durable.journal.blobs.sidelog import CHUNKED, FRAME_OVERHEAD, ID_SIZE, INLINE
from nb_durable.journal.blobs.storage import Storage
from nb_durable.journal.faults import DISK_FULL, NoRoom, moved_on, reading, refusal
from nb_durable.journal.parallel import share

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

_INLINE_SIZE = 8 << 10
_BYTES_PER_THREAD = 4 << 20
_THREADS = 4


class Blobs:
    def __init__(self, storage: Storage) -> None:
        self.written = 0
        self.progress: Callable[[int], None] | None = None
        # What compaction must leave alone: puts under way, and blobs that no record can name yet.
        self.putting: set[object] = set()
        self.unrecorded: set[bytes] = set()
        self._storage = storage
        self._known: tuple[str, dict[bytes, StoredChunk]] = ("", {})
        self._damaged: set[StoredChunk] = set()

    def put(self, parts: Iterable[ReadableBuffer]) -> str:
        """Store the concatenation of the parts. Raises NoRoom rather than fill the disk."""
        views, start = map(_as_bytes, parts), bytearray()
        for view in views:
            if len(start) + len(view) > _INLINE_SIZE:
                return self._put_chunked(itertools.chain([memoryview(start), view], views))
            start += view
        name = self._storage.keys.mac("inline blob", data := bytes(start))[:ID_SIZE]
        with self._storage.lock:
            self._storage.check()
            if name not in self._storage.log.index.inline:
                self._storage.write(INLINE, name, data)
                self.written += len(data) + FRAME_OVERHEAD
            self.unrecorded.add(name)
        return name.hex()

    def has(self, ref: str) -> bool:
        """False once a compaction has let it go."""
        index, name = self._storage.log.index, bytes.fromhex(ref)
        return name in index.inline or name in index.chunked

    def footprint(self, ref: str) -> dict[bytes, int]:
        """The bytes on disk of each piece of it. Blobs share the pieces that they have in common."""
        with self._storage.lock:
            if span := self._storage.log.index.inline.get(name := bytes.fromhex(ref)):
                return {name: span[1]}
            span = self._storage.log.index.chunked.get(name)
            return {chunk.name: chunk.stored for chunk in self._storage.chunks(span)} | {name: span[1]} if span else {}

    def size(self, ref: str) -> int:
        found = self._find(ref)
        return len(found) if isinstance(found, bytes) else sum(chunk.size for chunk in found)

    def get(self, ref: str) -> bytes:
        if isinstance(found := self._find(ref), bytes):
            return found
        # BytesIO hands over its buffer without a copy.
        buffer = io.BytesIO(bytes(self.size(ref)))
        with buffer.getbuffer() as out:
            self._read(found, out, None)
        return buffer.getvalue()

    def open(self, ref: str) -> BinaryIO:
        if isinstance(found := self._find(ref), bytes):
            return io.BytesIO(found)
        return io.BufferedReader(_Stream(found, lambda chunks, out: self._read(chunks, out, None)))

    def read_into(self, ref: str, out: memoryview, *, held: bool = False) -> None:
        """With `held`, `out` has old content, and the chunks that it holds already are not read."""
        found, out = self._find(ref), _as_bytes(out)
        if len(out) != self.size(ref):
            raise ValueError(f"the blob has {self.size(ref)} bytes, not {len(out)}")
        if isinstance(found, bytes):
            out[:] = found
        else:
            self._read(found, out, out if held else None)

    def check(self, ref: str, held: memoryview | None = None) -> None:
        """Authenticate what read_into would read, writing nothing."""
        if not isinstance(found := self._find(ref), bytes):
            self._read(found, None, None if held is None else _as_bytes(held))

    def check_all(self) -> None:
        with self._storage.lock:
            chunks = sorted(set(self._storage.all_chunks()), key=lambda chunk: (chunk.pack, chunk.offset))
        self._read(chunks, None, None)

    def _put_chunked(self, views: Iterator[memoryview]) -> str:
        storage, token = self._storage, object()
        try:
            with storage.lock:
                storage.check()
                self.putting.add(token)
                known = self._known_chunks()
            chunker = Chunker(storage, known, self._report)
            chunks = self._write(chunker, views)
            name = storage.keys.mac("chunked blob", b"".join(chunk.name for chunk in chunks))[:ID_SIZE]
            with storage.lock:
                span = storage.log.index.chunked.get(name)
                if span is None or storage.chunks(span) != chunks:
                    storage.write(CHUNKED, name, encode_chunks(chunks))
                known.update(chunker.fresh)
                self.written += sum(chunk.stored for chunk in chunker.fresh.values())
                self.unrecorded.add(name)
            return name.hex()
        finally:
            self.putting.discard(token)

    def _write(self, chunker: Chunker, views: Iterator[memoryview]) -> list[StoredChunk]:
        try:
            for view in views:
                # Pickles and text are worth compressing. An array's memory is wanted at the speed of the disk.
                self._guarded(chunker.add, view, compress=isinstance(view.obj, bytes | bytearray))
            chunks: list[StoredChunk] = self._guarded(chunker.finish)
            return chunks
        except NoRoom:
            chunker.discard()
            raise NoRoom(chunker.needed + sum(map(len, views))) from None
        except BaseException:
            chunker.discard()
            raise

    def _guarded(self, call: Callable[..., Any], *args: object, **options: object) -> Any:
        """An OSError from the caller's own iterator is not the disk's, so only these calls are guarded."""
        try:
            return call(*args, **options)
        except OSError as error:
            raise (NoRoom(0) if error.errno in DISK_FULL else self._storage.fail(error)) from error

    def _known_chunks(self) -> dict[bytes, StoredChunk]:
        if self._known[0] != self._storage.log.name:
            sound = {chunk.name: chunk for chunk in self._storage.all_chunks() if chunk not in self._damaged}
            self._known = self._storage.log.name, sound
        return self._known[1]

    def _find(self, ref: str) -> bytes | list[StoredChunk]:
        name = bytes.fromhex(ref)
        with self._storage.lock:
            log = self._storage.log
            if span := log.index.inline.get(name):
                return log.read(*span)
            if span := log.index.chunked.get(name):
                return self._storage.chunks(span)
        raise refusal(Problem.DAMAGED, f"{self._storage.folder} has no blob {ref}")

    def _read(self, chunks: list[StoredChunk], out: memoryview | None, held: memoryview | None) -> None:
        offsets = [0, *itertools.accumulate(chunk.size for chunk in chunks)]
        done: list[int] = []

        def work(taken: Iterator[int]) -> None:
            codec = self._storage.codec()
            for number in taken:
                chunk, place = chunks[number], slice(offsets[number], offsets[number + 1])
                if held is None or self._storage.keys.chunk_name(held[place]) != chunk.name:
                    try:
                        codec.read(chunk, None if out is None else out[place])
                    except DurableError:
                        with reading(log := self._storage.log.file.path):
                            if not self._storage.disk.exists(log):
                                raise moved_on(self._storage.folder) from None
                        # The step will run again, and must not be deduplicated against this chunk.
                        self._damaged.add(chunk)
                        self._known = ("", {})
                        raise
                done.append(chunk.size)

        threads = min(_THREADS, 1 + offsets[-1] // _BYTES_PER_THREAD)
        # Not neighbours in turn, or two threads would each fault on the same huge page.
        order = sorted(range(len(chunks)), key=lambda number: (number // 8, number % 2))
        share(order, work, threads, lambda: self._report(sum(done.pop() for _ in range(len(done)))))

    def _report(self, count: int) -> None:
        if self.progress and count:
            self.progress(count)


class _Stream(io.RawIOBase):
    """Whole chunks go straight into the caller's buffer; only a part of one goes through a copy."""

    def __init__(self, chunks: list[StoredChunk], read: Callable[[list[StoredChunk], memoryview], None]) -> None:
        self._chunks, self._read = chunks, read
        self._offsets = [0, *itertools.accumulate(chunk.size for chunk in chunks)]
        self._next = 0
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer) -> int:
        out, first = _as_bytes(buffer), self._next
        if not self._rest and first < len(self._chunks):
            stop = bisect.bisect_right(self._offsets, self._offsets[first] + len(out)) - 1
            self._next = max(stop, first + 1)
            size = self._offsets[self._next] - self._offsets[first]
            if stop > first:
                self._read(self._chunks[first:stop], out[:size])
                return size
            self._rest = memoryview(bytearray(size))
            self._read([self._chunks[first]], self._rest)
        size = min(len(out), len(self._rest))
        out[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def _as_bytes(buffer: ReadableBuffer) -> memoryview:
    view = memoryview(buffer)
    return view.cast("B") if view.nbytes else memoryview(bytearray())
