"""Reading a database's file for its version, with its log or journal, and without harming open connections."""

from __future__ import annotations

import os
import struct
import threading
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

_SQLITE = b"SQLite format 3\0"
_LOG_HEADER, _FRAME_HEADER = struct.Struct(">8xI4x8s8x"), struct.Struct(">II8s8x")
_JOURNAL, _JOURNAL_HEADER = bytes.fromhex("d9d505f920a163d7"), struct.Struct(">8sI4xIII")
_CHUNK = 1 << 20
_DEFINITIONS = """
    select printf('"%s"."%s"', replace(schema_name, '"', '""'), replace(table_name, '"', '""')), sql
    from duckdb_tables() where database_name = current_database()
    union all select null, sql from duckdb_views() where database_name = current_database() and not internal
    union all select null, function_name || macro_definition from duckdb_functions() where not internal
    order by all
"""
_ROWS = "select sum(hash(_nbd_row)::hugeint) from (select row_number() over (), * from {}) as _nbd_row"

duckdb_connections: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
_kept_open: dict[tuple[int, int], int] = {}
_kept_open_lock = threading.Lock()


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
        if not head.startswith(_SQLITE) and (tables := _duckdb_content(path, descriptor)):
            yield tables
        elif head.startswith(_SQLITE) and os.path.isfile(path + "-journal"):
            with open(path + "-journal", "rb") as journal:
                yield from _rolled_back(file, journal)
        elif not log_stamp(path):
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
    return _overlaid(file, log, committed, pages, page_size)


def _rolled_back(file: BinaryIO, journal: BinaryIO) -> Iterator[bytes]:
    """The file without the transaction that is under way, or that a crash cut short and the next reader will undo."""
    originals: dict[int, int] = {}
    pages = page_size = sector = 0
    while len(header := journal.read(_JOURNAL_HEADER.size)) == _JOURNAL_HEADER.size and header.startswith(_JOURNAL):
        _, count, *sizes = _JOURNAL_HEADER.unpack(header)
        pages, sector, page_size = (pages, sector, page_size) if sector else sizes
        journal.seek(sector - _JOURNAL_HEADER.size, os.SEEK_CUR)
        for _ in range(count):
            if len(record := journal.read(page_size + 8)) < page_size + 8:  # its number, the page, and a checksum
                break
            originals.setdefault(int.from_bytes(record[:4]), journal.tell() - page_size - 4)
        journal.seek(-journal.tell() % (sector or 1), os.SEEK_CUR)
    return _overlaid(file, journal, originals, pages, page_size)


def _overlaid(file: BinaryIO, other: BinaryIO, offsets: dict[int, int], pages: int, page_size: int) -> Iterator[bytes]:
    """So many pages of the file, with some taken from the other. With no pages, the file as it is."""
    if not pages:
        yield from iter(lambda: file.read(_CHUNK), b"")
    for page in range(1, pages + 1):
        source, offset = (other, offsets[page]) if page in offsets else (file, (page - 1) * page_size)
        source.seek(offset)
        yield source.read(page_size)


def _duckdb_content(path: str, descriptor: int) -> bytes | None:
    """Its definitions and a hash of each table's rows, since a checkpoint rewrites the file at any time."""
    try:
        import duckdb
    except ImportError:
        return None
    ways = [connection.cursor for connection, file in list(duckdb_connections.items()) if file == path]
    if _identity(descriptor) not in _open_files(besides={descriptor}):  # a second instance would drop the locks
        ways = [lambda: duckdb.connect(path, read_only=True)]
    for connect in ways:
        with suppress(duckdb.Error), connect() as cursor:
            found = cursor.execute(_DEFINITIONS).fetchall()
            tables = [name for name, _ in found if name]
            return repr((found, [cursor.execute(_ROWS.format(name)).fetchall() for name in tables])).encode()
    return None


def reopen(path: str) -> int | None:
    """The descriptor that is being kept open for this file, rewound; the caller gives it back by `close_when_safe`."""
    if not _kept_open:
        return None
    found = os.stat(path)
    with _kept_open_lock:
        descriptor = _kept_open.pop((found.st_dev, found.st_ino), None)
    if descriptor is not None:
        os.lseek(descriptor, 0, os.SEEK_SET)
    return descriptor


def close_when_safe(descriptor: int) -> None:
    """Closing any descriptor of a file drops all POSIX locks that the process has on it, a connection's among them."""
    if os.name != "posix":
        return os.close(descriptor)
    with _kept_open_lock:
        _kept_open[_identity(descriptor)] = descriptor
        for identity in _kept_open.keys() - _open_files(besides=set(_kept_open.values())):
            os.close(_kept_open.pop(identity))


def _open_files(besides: set[int]) -> set[tuple[int, int]]:
    found = set()
    for descriptor in set(map(int, os.listdir("/dev/fd"))) - besides:
        with suppress(OSError):
            found.add(_identity(descriptor))
    return found


def _identity(descriptor: int) -> tuple[int, int]:
    found = os.fstat(descriptor)
    return found.st_dev, found.st_ino
