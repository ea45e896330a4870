"""The side log: one append-only file of encrypted frames, for named logs, small blobs and lists of chunks.

Each record seals the log's length and SHA-256. Past the last seal a frame stands by its own tag and its link, the
hash of all before it, so what survives a crash is always a prefix.
"""

from __future__ import annotations

import hashlib
import os
import struct
from array import array
from collections.abc import Callable, Iterator

from nb_durable.errors import Problem
from nb_durable.journal.chain import Seal
from nb_durable.journal.disk import File
from nb_durable.journal.faults import refusal, unreadable
from nb_durable.journal.keys import OVERHEAD, Keys

ID_SIZE = 12
# Kinds of frame. Plain numbers, as a scan compares them a million times.
ENTRY, POINTER, DROP, INLINE, CHUNKED = range(5)

_LINK_SIZE = 8
_HEADER = struct.Struct(f"<IB{ID_SIZE}s{_LINK_SIZE}s")  # size of the whole frame, kind, id, link
FRAME_OVERHEAD = _HEADER.size + OVERHEAD
_BLOCK = 1 << 20

Span = tuple[int, int]  # offset and size


def new_name(suffix: str) -> str:
    return os.urandom(8).hex() + suffix


class Index:
    """Where the frames that still count lie."""

    def __init__(self, name: str) -> None:
        self.end = 0
        self.hash = hashlib.sha256(name.encode())
        self.logs: dict[bytes, array[int]] = {}  # offsets and sizes, alternating
        self.pointers: dict[bytes, set[Span]] = {}  # those of a log's entries that name a blob
        self.inline: dict[bytes, Span] = {}
        self.chunked: dict[bytes, Span] = {}
        self.dropped = 0

    def add(self, offset: int, size: int, kind: int, name: bytes) -> None:
        """Adding the last frame a second time changes nothing."""
        span, self.end = (offset, size), offset + size
        if kind <= POINTER:
            spans = self.logs.get(name)
            if spans is None:
                self.logs[name] = array("Q", span)
            elif spans[-2] != offset:
                spans.extend(span)
            if kind == POINTER:
                self.pointers.setdefault(name, set()).add(span)
        elif kind == DROP:
            self.pointers.pop(name, None)
            self.dropped += sum(self.logs.pop(name, array("Q"))[1::2])
        else:
            (self.inline if kind == INLINE else self.chunked)[name] = span


class SideLog:
    """The caller lets one thread at a time append or use the index."""

    def __init__(self, file: File, keys: Keys) -> None:
        self.file, self.name, self._cipher = file, os.path.basename(file.path), keys.frames
        self.index = Index(self.name)

    def seal(self) -> Seal:
        return Seal(self.name, self.index.end, self.index.hash.hexdigest())

    def load(self, seal: Seal, has_chunks: Callable[[bytes], bool]) -> int:
        """Authenticate the file. Returns how many bytes at its end were not usable."""
        size = self.file.status().st_size
        if size < seal.size:
            raise refusal(Problem.DAMAGED, f"{self.file.path} is cut short: {size} bytes of {seal.size}")
        self.index = index = self._scan(seal.size, seal.sha256)
        while len(header := self.file.read_at(index.end, _HEADER.size)) == _HEADER.size:
            length, kind, name, link = _HEADER.unpack(header)
            if link != index.hash.digest()[:_LINK_SIZE] or index.end + length > size:
                break
            frame = self.file.read_at(index.end, length)
            plain = self._cipher.open(frame[_HEADER.size :], header)
            if plain is None or (kind == CHUNKED and not has_chunks(plain)):
                break
            index.hash.update(frame)
            index.add(index.end, length, kind, name)
        return size - index.end

    def append(self, kind: int, name: bytes, plain: bytes) -> None:
        index = self.index
        size = len(plain) + FRAME_OVERHEAD
        header = _HEADER.pack(size, kind, name, index.hash.digest())
        frame = header + self._cipher.seal(plain, header)
        offset, hashed = index.end, index.hash.copy()
        hashed.update(frame)
        try:
            self._put(offset, frame, kind, name, hashed)
        except OSError:
            raise
        except BaseException:  # an interrupt must not leave the file and the index apart
            self._put(offset, frame, kind, name, hashed)
            raise

    def _put(self, offset: int, frame: bytes, kind: int, name: bytes, hashed: hashlib._Hash) -> None:
        self.file.write_at(offset, frame)
        self.index.hash = hashed
        self.index.add(offset, len(frame), kind, name)

    def read(self, offset: int, size: int) -> bytes:
        try:
            frame = self.file.read_at(offset, size)
        except OSError as error:
            raise unreadable(self.file.path, error) from None
        plain = self._cipher.open(frame[_HEADER.size :], frame[: _HEADER.size])
        if plain is None:
            raise refusal(Problem.FORGED, f"{self.file.path} was edited at byte {offset}")
        return plain

    def copy(self, source: SideLog, spans: list[Span]) -> None:
        """Fill an empty log with another's frames, as they are. Their links no longer hold, so seal it before use."""
        merged: list[list[int]] = []
        for offset, size in sorted(spans):
            if merged and merged[-1][1] == offset:
                merged[-1][1] += size
            else:
                merged.append([offset, offset + size])
        end = 0
        for start, stop in merged:
            for block in source._blocks(start, stop):
                self.file.write_at(end, block)
                end += len(block)
        # Checked afterwards, so that a new seal never vouches for bytes edited while the run was open.
        source._hash(Index(source.name), source.index.end, source.seal().sha256)
        self.index = self._scan(end)

    def _scan(self, end: int, sha256: str | None = None) -> Index:
        index = Index(self.name)
        self._hash(index, end, sha256)
        while index.end < end:
            start, block = index.end, self.file.read_at(index.end, _BLOCK)
            while True:
                size, kind, name, _ = _HEADER.unpack_from(block, index.end - start)
                index.add(index.end, size, kind, name)
                if index.end >= end or index.end + _HEADER.size > start + len(block):
                    break
        return index

    def _hash(self, index: Index, end: int, expected: str | None) -> None:
        for block in self._blocks(0, end):
            index.hash.update(block)
        if expected not in (None, index.hash.hexdigest()):
            raise refusal(Problem.FORGED, f"{self.file.path} was edited, or belongs to another run")

    def _blocks(self, start: int, stop: int) -> Iterator[bytes]:
        return (self.file.read_at(at, min(_BLOCK, stop - at)) for at in range(start, stop, _BLOCK))


def pairs(spans: array[int]) -> Iterator[Span]:
    return zip(spans[::2], spans[1::2], strict=True)
