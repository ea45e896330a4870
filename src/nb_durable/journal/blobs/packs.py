"""Pack files: encrypted chunks, end to end. Only the side log knows where one starts."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable
from typing import NamedTuple

from nb_durable.errors import Problem
from nb_durable.journal.blobs.sidelog import new_name
from nb_durable.journal.disk import Disk, Mode
from nb_durable.journal.faults import reading, refusal
from nb_durable.journal.keys import OVERHEAD, Keys

CHUNK_SIZE = 1 << 20
PACK_SIZE = 64 << 20
PACK = ".pack"

_LISTED = struct.Struct("<16s8sIII")
_SAMPLE = 8 << 10


class StoredChunk(NamedTuple):
    name: bytes
    pack: bytes
    offset: int
    stored: int
    size: int

    @property
    def file(self) -> str:
        return self.pack.hex() + PACK

    @property
    def compressed(self) -> bool:
        return self.stored < self.size + OVERHEAD


def encode_chunks(chunks: Iterable[StoredChunk]) -> bytes:
    return b"".join(_LISTED.pack(*chunk) for chunk in chunks)


def decode_chunks(data: bytes) -> list[StoredChunk]:
    return list(map(StoredChunk._make, _LISTED.iter_unpack(data)))


class Pack:
    """A pack being written. Once closed, it never changes."""

    def __init__(self, disk: Disk, folder: str) -> None:
        self.name = new_name(PACK)
        self.end = self._synced = 0
        self._disk, self._folder = disk, folder
        self.file = disk.open(os.path.join(folder, self.name), Mode.CREATE)

    def add(self, name: bytes, size: int, sealed: memoryview) -> StoredChunk:
        chunk = StoredChunk(name, bytes.fromhex(self.name.removesuffix(PACK)), self.end, len(sealed), size)
        self.file.write_at(self.end, sealed)
        self.end += len(sealed)
        return chunk

    def sync(self) -> None:
        if (end := self.end) > self._synced:
            self.file.sync()
            if not self._synced:
                self._disk.sync_folder(self._folder)
            self._synced = end

    def finish(self) -> None:
        self.sync()
        self.file.close()


class Codec:
    """Turns chunks into what a pack holds and back, through one buffer. One for each thread."""

    def __init__(self, disk: Disk, folder: str, keys: Keys) -> None:
        self._disk, self._folder, self._cipher = disk, folder, keys.chunks
        self._buffer = memoryview(b"")

    def seal(self, name: bytes, data: memoryview, *, compress: bool) -> memoryview:
        plain = _compressed(data) if compress else data
        return self._cipher.seal_into(plain, name, self._room(len(plain) + OVERHEAD))

    def sealed(self, chunk: StoredChunk) -> memoryview:
        path, sealed = os.path.join(self._folder, chunk.file), self._room(chunk.stored)
        with reading(path), self._disk.open(path) as file:
            if file.read_into(chunk.offset, sealed) < chunk.stored:
                raise refusal(Problem.DAMAGED, f"{path} is cut short")
        return sealed

    def read(self, chunk: StoredChunk, out: memoryview | None) -> None:
        """With no `out`, only authenticate."""
        sealed = self.sealed(chunk)
        if out is not None and not chunk.compressed:
            authentic = self._cipher.open_into(sealed, chunk.name, out)
        else:
            plain = self._cipher.open(sealed, chunk.name)
            authentic = plain is not None
            if plain is not None and out is not None:
                import zstandard

                out[:] = zstandard.decompress(plain)
        if not authentic:
            raise refusal(Problem.FORGED, f"{os.path.join(self._folder, chunk.file)} was edited at byte {chunk.offset}")

    def _room(self, size: int) -> memoryview:
        if len(self._buffer) < size:
            self._buffer = memoryview(bytearray(size))
        return self._buffer[:size]


def _compressed(data: memoryview) -> bytes | memoryview:
    """The data itself, unless a sample shows that it shrinks by a quarter."""
    import zstandard

    compressor = zstandard.ZstdCompressor(level=1)
    sample = data[len(data) // 2 :][:_SAMPLE]
    if len(compressor.compress(sample)) > len(sample) * 3 // 4:
        return data
    smaller = compressor.compress(data)
    return smaller if len(smaller) < len(data) else data
