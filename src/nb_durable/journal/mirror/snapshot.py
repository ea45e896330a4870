"""A snapshot: one run at one moment, as a small description and the immutable pieces that it lists.

A new snapshot shares the pieces of the one before. A growing file's last pieces are merged like the digits of a
binary counter, so the list stays short and each byte is uploaded only a few times.
"""

from __future__ import annotations

import base64
import dataclasses
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from nb_durable.errors import Problem
from nb_durable.journal.blobs.packs import PACK
from nb_durable.journal.blobs.storage import LOG
from nb_durable.journal.chain import JOURNAL
from nb_durable.journal.disk import Disk
from nb_durable.journal.faults import reading, refusal
from nb_durable.journal.meta import Meta
from nb_durable.journal.mirror.buckets import Objects
from nb_durable.journal.mirror.envelope import Envelope
from nb_durable.journal.parallel import share
from nb_durable.journal.reader import Extent

PIECE_SIZE = 4 << 20
THREADS = 3
# The ends of the journal and the side log ride in the description, so a small step costs one request.
_TAIL_SIZE = 32 << 10
# Enough of a log to hold its last frame's tag, which no other history shares.
_ENDING = 32


class Piece(NamedTuple):
    name: str
    offset: int
    size: int


class Layout(NamedTuple):
    pieces: tuple[Piece, ...] = ()
    tail: bytes = b""

    @property
    def tail_offset(self) -> int:
        return self.pieces[-1].offset + self.pieces[-1].size if self.pieces else 0

    @property
    def size(self) -> int:
        return self.tail_offset + len(self.tail)


@dataclass(frozen=True)
class RunSnapshot:
    id: str
    key: bytes = dataclasses.field(repr=False)
    meta: Meta
    seq: int
    last_line: bytes
    files: dict[str, Layout]

    def fields(self) -> dict[str, Any]:
        files = {name: [pieces, base64.b64encode(tail).decode()] for name, (pieces, tail) in self.files.items()}
        encoded = {"key": self.key.hex(), "meta": self.meta.fields(), "last_line": self.last_line.decode()}
        return {**vars(self), **encoded, "files": files}

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> RunSnapshot:
        """Of authenticated fields."""
        files = {
            name: Layout(tuple(map(Piece._make, pieces)), base64.b64decode(tail))
            for name, (pieces, tail) in fields["files"].items()
        }
        meta = Meta.parse(fields["meta"])
        assert meta
        return cls(fields["id"], bytes.fromhex(fields["key"]), meta, fields["seq"], fields["last_line"].encode(), files)

    def piece_names(self) -> set[str]:
        return {piece.name for layout in self.files.values() for piece in layout.pieces}

    def is_contained_in(self, disk: Disk, folder: str) -> bool:
        """Whether the run in that folder is this one, or has gone on from it."""

        def has(name: str, offset: int, data: bytes) -> bool:
            with disk.open(os.path.join(folder, name)) as file:
                return file.read_at(offset, len(data)) == data

        journal = self.files[JOURNAL]
        log, layout = next((name, layout) for name, layout in self.files.items() if name.endswith(LOG))
        try:
            if not has(JOURNAL, journal.size, self.last_line):
                return False
            if disk.exists(os.path.join(folder, log)):
                return has(log, layout.tail_offset, layout.tail)
            # Only a later record can have replaced the log.
            return has(JOURNAL, journal.size + len(self.last_line), b"\n{")
        except OSError:
            return False


class Uploader:
    """Makes snapshots of one history. No piece is sent twice, even by a try that follows a failed one."""

    def __init__(
        self, objects: Objects, envelope: Envelope, new_name: Callable[[], str], base: RunSnapshot | None = None
    ) -> None:
        self.pieces_sent = 0
        self._objects, self._envelope, self._new_name = objects, envelope, new_name
        self._files = base.files if base else {}
        self._unlisted: dict[tuple[str, int, int], Piece] = {}

    def upload(self, extent: Extent) -> RunSnapshot:
        jobs: list[tuple[str, Piece]] = []
        files = {file: self._extended(extent, file, jobs) for file in extent.sizes}

        def work(taken: Iterator[tuple[str, Piece]]) -> None:
            for file, piece in taken:
                data = _read(extent, file, piece.offset, piece.size)
                self._objects.put(piece.name, self._envelope.seal(piece.name, data))
                self._unlisted[file, piece.offset, piece.size] = piece
                self.pieces_sent += 1

        share(jobs, work, THREADS)
        self._files, self._unlisted = files, {}
        return RunSnapshot(extent.keys.context, extent.keys.root, extent.meta, extent.seq, extent.last_line, files)

    def _extended(self, extent: Extent, file: str, jobs: list[tuple[str, Piece]]) -> Layout:
        layout, size = self._files.get(file, Layout()), extent.sizes[file]
        if size <= layout.size:
            return layout
        pieces, start = list(layout.pieces), layout.tail_offset
        if file.endswith(PACK) or size - start > _TAIL_SIZE:
            end = size if file.endswith(PACK) else size - _ENDING
            while pieces and pieces[-1].size <= end - start and end - pieces[-1].offset <= PIECE_SIZE:
                start = pieces.pop().offset
            for offset in range(start, end, PIECE_SIZE):
                length = min(PIECE_SIZE, end - offset)
                if not (piece := self._unlisted.get((file, offset, length))):
                    jobs.append((file, piece := Piece(self._new_name(), offset, length)))
                pieces.append(piece)
            start = end
        return Layout(tuple(pieces), _read(extent, file, start, size - start))


def _read(extent: Extent, file: str, offset: int, size: int) -> bytes:
    with reading(path := os.path.join(extent.folder, file)), extent.disk.open(path) as source:
        data = source.read_at(offset, size)
    if len(data) < size:
        raise refusal(Problem.DAMAGED, f"{path} is cut short")
    return data
