"""Linux's file notifications: what was done in some folders, by any code in any process.

inotify tells what happened, in order, but not who did it. fanotify tells whether it was this process, but merges its
events, and most containers forbid it. So the first is the source, and the second a witness where there is one.
"""

from __future__ import annotations

import os
import select
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from typing import Any

# From inotify(7). fanotify(7) uses the same bits.
ACCESS, MODIFY, CLOSE_WRITE, CLOSE_NOWRITE, OPEN = 0x1, 0x2, 0x8, 0x10, 0x20
MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x40, 0x80, 0x100, 0x200
MOVE_SELF, OVERFLOW, IGNORED, IS_FOLDER = 0x800, 0x4000, 0x8000, 0x40000000
_USES = ACCESS | MODIFY | CLOSE_WRITE | CLOSE_NOWRITE | OPEN | MOVED_FROM | MOVED_TO | CREATE | DELETE
_IN_ONLYDIR, _IN_EXCL_UNLINK = 0x1000000, 0x4000000
_FAN_CLOEXEC, _FAN_NONBLOCK, _FAN_REPORT_DFID_NAME, _FAN_MARK_ADD, _FAN_EVENT_ON_CHILD = 0x1, 0x2, 0xC00, 0x1, 0x8000000
_AT_FDCWD, _LONGEST_HANDLE = -100, 128
_INOTIFY_EVENT = struct.Struct("iI4xI")  # the watch, the mask, the length of the name
_FANOTIFY_EVENT = struct.Struct("I4xQ4xi")  # its length, the mask, the process
_HANDLE_OFFSET, _HANDLE_HEADER = 36, struct.Struct("I4x")


class Actor(IntEnum):
    STRANGER = 1  # certainly neither this process nor a child of it
    UNKNOWN = 2
    SELF = 3


Event = tuple[str, str, int, Actor]  # the folder, a name in it (empty for the folder itself), the mask, and who


class Notifier:
    """Raises OSError where there are no notifications, or the user has used up their instances."""

    def __init__(self) -> None:
        if sys.platform != "linux":
            raise OSError("only Linux tells of reads")
        import ctypes

        self._libc = libc = ctypes.CDLL(None)
        self._descriptor: int = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._descriptor < 0:
            raise OSError("inotify is not to be had")
        self._ready = select.epoll()
        self._ready.register(self._descriptor, select.EPOLLIN)
        self._folders: dict[int, str] = {}
        self._witness = _Witness(libc)

    def add(self, folder: str) -> bool:
        """False if it is gone or unreadable, or the user has used up their watches."""
        mask = _USES | MOVE_SELF | _IN_ONLYDIR | _IN_EXCL_UNLINK
        watch: int = self._libc.inotify_add_watch(self._descriptor, os.fsencode(folder), mask)
        if watch >= 0:
            self._folders[watch] = folder
            self._witness.add(folder)
        return watch >= 0

    def has_events(self) -> bool:
        return bool(self._ready.poll(0, 1))

    def read(self) -> list[Event]:
        data = _drain(self._descriptor)
        own, others = self._witness.read()
        other = Actor.UNKNOWN if self._witness.had_children() else Actor.STRANGER
        events, offset, repeated = [], 0, set[bytes]()
        while offset < len(data):
            watch, mask, length = _INOTIFY_EVENT.unpack_from(data, offset)
            event = data[offset : (offset := offset + _INOTIFY_EVENT.size + length)]
            if event in repeated:
                continue
            if mask & (ACCESS | OPEN | CLOSE_NOWRITE):  # until something changes, reading again says nothing new
                repeated.add(event)
            else:
                repeated.clear()
            place = self._folders.get(watch, ""), data[offset - length : offset].rstrip(b"\0")
            by_self, by_other = own.get(place, 0) & mask, others.get(place, 0) & mask
            actor = Actor.UNKNOWN if bool(by_self) == bool(by_other) else Actor.SELF if by_self else other
            events.append((place[0], os.fsdecode(place[1]), mask, actor))
            if mask & IGNORED:
                self._folders.pop(watch, None)
        return events

    def forget_ended_children(self) -> None:
        """The events that are still to come are not theirs."""
        self._witness.had_children()

    def close(self) -> None:
        self._ready.close()
        os.close(self._descriptor)
        self._witness.close()


class _Witness:
    """Says nothing about a folder that it could not mark."""

    def __init__(self, libc: Any) -> None:
        self._libc, self._children_faults = libc, 0
        self._descriptor: int = libc.fanotify_init(_FAN_CLOEXEC | _FAN_NONBLOCK | _FAN_REPORT_DFID_NAME, os.O_RDONLY)
        self._folders: dict[bytes, str] = {}  # by file handle

    def add(self, folder: str) -> None:
        import ctypes

        path, mask = os.fsencode(folder), ctypes.c_uint64(_USES | IS_FOLDER | _FAN_EVENT_ON_CHILD)
        handle = ctypes.create_string_buffer(
            _HANDLE_HEADER.pack(_LONGEST_HANDLE), _HANDLE_HEADER.size + _LONGEST_HANDLE
        )
        if not (
            self._libc.fanotify_mark(self._descriptor, _FAN_MARK_ADD, mask, _AT_FDCWD, path)
            or self._libc.name_to_handle_at(_AT_FDCWD, path, handle, ctypes.byref(ctypes.c_int()), 0)
        ):
            self._folders[handle.raw[: _end_of_handle(handle.raw, 0)]] = folder

    def read(self) -> tuple[dict[tuple[str, bytes], int], ...]:
        """The masks of what this process did to each name in a folder, and of what others did."""
        own: dict[tuple[str, bytes], int] = {}
        others: dict[tuple[str, bytes], int] = {}
        this_process = os.getpid()
        for place, mask, process in self._events() if self._descriptor >= 0 else ():
            if mask & OVERFLOW:  # half a testimony would mislead
                return {}, {}
            masks = own if process == this_process else others
            masks[place] = masks.get(place, 0) | mask & _USES
        return own, others

    def _events(self) -> Iterator[tuple[tuple[str, bytes], int, int]]:
        data, offset = _drain(self._descriptor), 0
        while offset < len(data):
            length, mask, process = _FANOTIFY_EVENT.unpack_from(data, offset)
            folder, name, start = "", b"", offset + _HANDLE_OFFSET
            offset += length
            if start < offset:
                end = _end_of_handle(data, start)
                folder, name = self._folders.get(data[start:end], ""), data[end : data.index(0, end)]
            yield (folder, b"" if name == b"." else name), mask, process

    def had_children(self) -> bool:
        """Whether this process has a child, or one has ended since this was last asked."""
        import resource

        before, self._children_faults = self._children_faults, resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return before != resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt
        return True

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)


def _end_of_handle(data: bytes, start: int) -> int:
    length: int = _HANDLE_HEADER.unpack_from(data, start)[0]
    return start + _HANDLE_HEADER.size + length


def _drain(descriptor: int) -> bytes:
    """All that is queued. Each read lets go of the GIL, and a busy writer must not keep this going for ever."""
    parts: list[bytes] = []
    with suppress(BlockingIOError):
        while not parts or len(parts[-1]) > 1 << 17:
            parts.append(os.read(descriptor, 1 << 18))
    return b"".join(parts)


def open_files(*, mapped: bool = False) -> set[str]:
    """The paths behind this process's descriptors, and its memory maps if asked. Empty where there is no /proc."""
    found = set()
    with suppress(OSError):
        for number in os.listdir("/proc/self/fd"):
            with suppress(OSError):
                found.add(os.readlink(f"/proc/self/fd/{number}"))
        if mapped:
            with open("/proc/self/maps", errors="surrogateescape") as maps:
                found.update(line.rstrip("\n").split(maxsplit=5)[-1] for line in maps)
    return {path for path in found if path.startswith("/") and not path.endswith(" (deleted)")}
