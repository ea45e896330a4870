"""A snapshot seen as a run's folder, so that the same code verifies and reads it, fetching only what it touches."""

from __future__ import annotations

import bisect
import errno
import functools
import os
import stat
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from nb_durable.journal.blobs.storage import BLOBS
from nb_durable.journal.chain import HEAD, JOURNAL, make_head
from nb_durable.journal.disk import Disk, File, Mode
from nb_durable.journal.faults import unwritable, writing
from nb_durable.journal.folder import KEY
from nb_durable.journal.keys import Keys
from nb_durable.journal.meta import META
from nb_durable.journal.mirror.snapshot import PIECE_SIZE, THREADS, Layout, RunSnapshot
from nb_durable.journal.parallel import share
from nb_durable.journal.staging import publish, staged


class View(Disk):
    """Read-only. It stands at `folder`, where the run would lie in this state dir as one of `workspace`."""

    def __init__(self, snapshot: RunSnapshot, fetch: Callable[[str], bytes], folder: str, workspace: Path) -> None:
        self.folder, self._fetch = folder, _remembering(fetch)
        keys, meta, journal = Keys(snapshot.key, snapshot.id), snapshot.meta.moved(workspace), snapshot.files[JOURNAL]
        files = {
            **snapshot.files,
            JOURNAL: journal._replace(tail=journal.tail + snapshot.last_line + b"\n"),
            KEY: Layout(tail=snapshot.key),
            META: Layout(tail=meta.signed(keys)),
            HEAD: Layout(tail=make_head(keys, snapshot.seq, snapshot.last_line, meta)),
        }
        self._files = {os.path.normpath(os.path.join(folder, name)): layout for name, layout in files.items()}

    def open(self, path: str, mode: Mode = Mode.READ) -> File:
        return _Pieces(path, self._layout(path), self._fetch)

    def status(self, path: str) -> os.stat_result:
        if path in (self.folder, os.path.join(self.folder, BLOBS)):
            return _status(stat.S_IFDIR, 0)
        return _status(stat.S_IFREG, self._layout(path).size)

    def tree_size(self, path: str) -> int:
        return sum(layout.size for layout in self._files.values())

    def copy_to(self, disk: Disk, make_way: Callable[[], object]) -> None:
        """Make the folder real. An older copy gives way only once this one is whole."""
        parent, size = os.path.dirname(self.folder), self.tree_size(self.folder)
        with writing(parent), staged(disk, parent) as folder:
            if size > disk.space(parent)[1]:
                raise unwritable(parent, f"the run needs room for {size:,} bytes")

            def work(taken: Iterator[str]) -> None:
                for path in taken:
                    source, target = self.open(path), os.path.join(folder, os.path.relpath(path, self.folder))
                    with disk.open(target, Mode.CREATE) as file:
                        for offset in range(0, self._files[path].size, PIECE_SIZE):
                            file.write_at(offset, source.read_at(offset, PIECE_SIZE))
                        file.sync()

            share(self._files, work, THREADS)
            if disk.exists(self.folder):
                make_way()
            publish(disk, folder, self.folder)

    def _layout(self, path: str) -> Layout:
        if (layout := self._files.get(os.path.normpath(path))) is None:
            raise FileNotFoundError(errno.ENOENT, "Not in the snapshot", path)
        return layout


class _Pieces(File):
    def __init__(self, path: str, layout: Layout, fetch: Callable[[str], bytes]) -> None:
        self.path, self._layout, self._fetch = path, layout, fetch

    def status(self) -> os.stat_result:
        return _status(stat.S_IFREG, self._layout.size)

    def read_at(self, offset: int, size: int) -> bytes:
        pieces, tail_offset, stop = self._layout.pieces, self._layout.tail_offset, offset + size
        first = bisect.bisect_right(pieces, offset, key=lambda piece: piece.offset + piece.size)
        parts = [(piece.offset, self._fetch(piece.name)) for piece in pieces[first:] if piece.offset < stop]
        parts.append((tail_offset, self._layout.tail))
        return b"".join(data[max(offset - start, 0) : max(stop - start, 0)] for start, data in parts)

    def read_into(self, offset: int, out: memoryview) -> int:
        data = self.read_at(offset, len(out))
        out[: len(data)] = data
        return len(data)


def _remembering(fetch: Callable[[str], bytes]) -> Callable[[str], bytes]:
    """Threads that want one piece at the same time share one download."""
    lock_for = functools.lru_cache(maxsize=64)(lambda _: threading.Lock())
    cached = functools.lru_cache(maxsize=THREADS + 1)(fetch)

    def once(name: str) -> bytes:
        with lock_for(name):
            return cached(name)

    return once


def _status(kind: int, size: int) -> os.stat_result:
    return os.stat_result((kind, 0, 0, 1, 0, 0, size, 0, 0, 0))
