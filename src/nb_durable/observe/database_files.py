"""Reading a database's file for its version, with its write-ahead log, and without harming open connections."""

from __future__ import annotations

import os
import struct
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

_SQLITE = b"SQLite format 3\0"
_LOG_HEADER, _FRAME_HEADER = struct.Struct(">8xI4x8s8x"), struct.Struct(">II8s8x")
_CHUNK = 1 << 20
_held: dict[tuple[int, int], int] = {}
_holding = threading.Lock()


def is_database(head: bytes) -> bool:
    return head.startswith(_SQLITE) or head[8:12] == b"DUCK"


def log_stamp(path: str) -> tuple[int, int, int] | None:
    for suffix in ("-wal", ".wal"):
        with suppress(OSError):
            if (found := os.stat(path + suffix)).st_size:
                return found.st_size, found.st_mtime_ns, found.st_ctime_ns
    return None


def content(path: str, descriptor: int, head: bytes) -> Iterator[bytes]:
    with open(descriptor, "rb", closefd=False) as file:
        file.seek(0)
        if not log_stamp(path):
            yield from iter(lambda: file.read(_CHUNK), b"")
        elif head.startswith(_SQLITE):
            with open(path + "-wal", "rb") as log:
                yield from _checkpointed(file, log)
        else:
            with open(path + ".wal", "rb") as log:
                yield from iter(lambda: file.read(_CHUNK) or log.read(_CHUNK), b"")


def _checkpointed(file: BinaryIO, log: BinaryIO) -> Iterator[bytes]:
    """The bytes that SQLite's next checkpoint will leave in the file, so that a checkpoint is no change."""
    page_size, salt = _LOG_HEADER.unpack(log.read(_LOG_HEADER.size).ljust(_LOG_HEADER.size, b"\0"))
    committed: dict[int, int] = {}
    pending: dict[int, int] = {}
    pages = 0
    while len(header := log.read(_FRAME_HEADER.size)) == _FRAME_HEADER.size:
        page, pages_after_commit, frame_salt = _FRAME_HEADER.unpack(header)
        if frame_salt != salt:  # left from before the log was last reset
            break
        pending[page] = log.tell()
        log.seek(page_size, os.SEEK_CUR)
        if pages_after_commit:
            committed.update(pending)
            pending, pages = {}, pages_after_commit
    if not pages:
        yield from iter(lambda: file.read(_CHUNK), b"")
    for page in range(1, pages + 1):
        source, offset = (log, committed[page]) if page in committed else (file, (page - 1) * page_size)
        source.seek(offset)
        yield source.read(page_size)


def reopen(path: str) -> int | None:
    """The descriptor that is being kept open for this file, rewound; the caller gives it back by `close_when_safe`."""
    if not _held:
        return None
    found = os.stat(path)
    with _holding:
        descriptor = _held.pop((found.st_dev, found.st_ino), None)
    if descriptor is not None:
        os.lseek(descriptor, 0, os.SEEK_SET)
    return descriptor


def close_when_safe(descriptor: int) -> None:
    """Closing any descriptor of a file drops all POSIX locks that the process has on it, a connection's among them."""
    if os.name != "posix":
        return os.close(descriptor)
    with _holding:
        _held[_identity(descriptor)] = descriptor
        in_use = set()
        for other in set(map(int, os.listdir("/dev/fd"))) - set(_held.values()):
            with suppress(OSError):
                in_use.add(_identity(other))
        for identity in _held.keys() - in_use:
            os.close(_held.pop(identity))


def _identity(descriptor: int) -> tuple[int, int]:
    found = os.fstat(descriptor)
    return found.st_dev, found.st_ino
