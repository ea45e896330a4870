"""Versions of files: compared by their stamp when that is safe, and by content when the stamp differs."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from os import open as open_descriptor
from os import stat
from stat import S_ISDIR, S_ISREG
from typing import NamedTuple

import xxhash

from nb_durable.host import files
from nb_durable.observe.files import database_content

ABSENT, FOLDER, SPECIAL = "absent", "folder", "special"
UNSETTLED = "changed while it was read"  # equal to nothing, not even itself

_CHUNK = 1 << 20
HASH_ALLOWANCE = 2 << 30  # bytes hashed for a step however brief it was
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000


class FileStamp(NamedTuple):
    """What stat says. No program can set the change time, so an edit that keeps size and mtime still shows."""

    size: int
    modified: int
    changed: int
    inode: int
    log: tuple[int, int, int] | None = None  # a database's write-ahead log

    def text(self) -> str:
        return xxhash.xxh3_64_hexdigest(repr(self[:]).encode())


FileState = FileStamp | str  # a regular file's stamp, or ABSENT, FOLDER or SPECIAL


def same_version(a: str, b: str) -> bool:
    """Do two file tokens stand for the same content?"""
    if "/" not in a or "/" not in b:
        return a == b != UNSETTLED
    (digest_a, stamp_a, _), (digest_b, stamp_b, _) = a.split("/"), b.split("/")
    return digest_a == digest_b if digest_a and digest_b else stamp_a == stamp_b != ""


class Versions:
    """A token is `digest/stamp/size`, with "db" for a database's size.

    The digest is left out when hashing would cost too much, and the stamp when the file is so new that a second
    edit could leave it the same.
    """

    def __init__(self) -> None:
        self.databases: set[str] = set()
        self.around_reading: Callable[[str], AbstractContextManager[object]] = nullcontext
        self._known: dict[str, tuple[FileStamp, str]] = {}
        self._left: dict[tuple[str, float], str] = {}

    def state(self, path: str) -> FileState:
        try:
            found = stat(path)
        except (OSError, ValueError):
            return ABSENT
        if not S_ISREG(found.st_mode):
            return FOLDER if S_ISDIR(found.st_mode) else SPECIAL
        log = database_content.log_stamp(path) if path in self.databases else None
        return tuple.__new__(
            FileStamp, (found.st_size, found.st_mtime_ns, files.changed_ns(path, found), found.st_ino, log)
        )

    def version(self, path: str, state: FileState | None = None, limit: float = HASH_ALLOWANCE) -> str:
        """The token of the file as it was at `state` (by default, now), hashing it if it is no larger than `limit`."""
        state = state or self.state(path)
        if isinstance(state, str):
            return state
        known, token = self._known.get(path, (None, ""))
        if known == state:
            return token if self.state(path) == state else UNSETTLED
        tick = _TICK_NS if state.changed % 1_000_000_000 else _COARSE_TICK_NS
        wait = max(state.changed, state.log[2] if state.log else 0) + tick - time.time_ns()
        if wait > 0 and state.size > _CHUNK:  # cheaper than hashing it again at every later look
            time.sleep(min(wait, tick) / 1e9)
            wait = 0
        digest = self._digest(path, state.size) if state.size <= limit else ""
        now = self.state(path)
        if now != state:
            newly_a_database = isinstance(now, FileStamp) and now[:4] == state[:4] and not state.log
            return self.version(path, now, limit) if newly_a_database else UNSETTLED
        stamp = "" if digest and wait > 0 else state.text()
        token = f"{digest}/{stamp}/{'db' if path in self.databases else state.size}"
        if digest and wait <= 0:
            self._known[path] = state, token
        return token

    def known(self, path: str) -> str | None:
        """The file's token, if it has been hashed since it last changed."""
        stamp, token = self._known.get(path, (None, None))
        return token if stamp and stamp == self.state(path) else None

    def holds(self, path: str, token: str) -> bool:
        if "/" not in token:
            return self.state(path) == token
        digest, stamp, size = token.split("/")
        if size == "db":
            self.databases.add(path)
        state = self.state(path)
        if isinstance(state, str):
            return False
        if state.text() == stamp:
            return True
        if not digest or size not in ("db", str(state.size)):
            return False
        return same_version(token, self.version(path, state, limit=state.size))

    def begins_as(self, path: str, token: str) -> bool:
        """Is the file that version, with nothing or more after it?"""
        digest, stamp, size = token.split("/") if "/" in token else ("", "", "")
        if (digest or not stamp) and size.isdigit() and isinstance(state := self.state(path), FileStamp):
            return self._digest(path, int(size)) == digest if digest else state.size >= int(size)
        return self.holds(path, token)

    def left_between(self, path: str, began: float, ended: float) -> str | None:
        """Its version, if it last changed between those times. The first result stands, whatever opens it later."""
        if (path, ended) in self._left:
            return self._left[path, ended]
        if isinstance(state := self.state(path), str):
            return state
        log = database_content.log_stamp(path)
        changed = max(state.modified, state.changed, log[1] if log else 0)
        if ended == math.inf:  # the clocks need not agree
            return self.version(path)
        if began * 1e9 - _COARSE_TICK_NS <= changed <= ended * 1e9:
            return self._left.setdefault((path, ended), self.version(path))
        return None

    def _digest(self, path: str, size: int) -> str:
        digest = xxhash.xxh3_128()
        try:
            with self.around_reading(path):
                for chunk in self._content(path, size):
                    digest.update(chunk)
        except OSError:  # unreadable: the stamp is all there is
            return ""
        return digest.hexdigest()

    def _content(self, path: str, size: int) -> Iterator[bytes]:
        kept = database_content.reopen(path) if path in self.databases else None
        descriptor = kept or open_descriptor(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        close: Callable[[int], None] = os.close
        try:
            chunk = os.read(descriptor, min(size, _CHUNK))
            if database_content.is_database(chunk):
                self.databases.add(path)
                close = database_content.close_when_safe
                yield from database_content.content(path, descriptor, chunk)
                return
            while chunk:
                yield chunk
                size -= len(chunk)
                chunk = os.read(descriptor, min(size, _CHUNK)) if size else b""
        finally:
            close(descriptor)
