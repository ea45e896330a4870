"""Files on Windows, which has no positioned reads or writes and no folder sync."""

from __future__ import annotations

import _winapi
import contextlib
import ctypes
import errno
import msvcrt
import os
import sys
import threading
import time

assert sys.platform == "win32"  # type checkers on other platforms read no further

MOVES_OPEN_FILES = False
# Locks are mandatory, so the locked byte lies far past the owner's name, which others must be able to read.
_LOCKED_BYTE = 1 << 30
_READ_ATTRIBUTES, _SHARE_ALL, _FOLDERS_TOO = 0x80, 0x7, 0x2000000
_TICKS_BEFORE_1970 = 116_444_736_000_000_000
_kernel32 = ctypes.WinDLL("kernel32")
_position = threading.Lock()

sync = os.fsync


def open_private(path: str, flags: int) -> int:
    if os.path.islink(path):
        raise OSError(errno.ELOOP, "Is a symlink", path)
    return os.open(path, flags | os.O_BINARY)


def replace(source: str, target: str) -> None:
    """A reader or a virus scanner that has either open blocks the rename, for a moment."""
    for _ in range(100):
        with contextlib.suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(0.02)
    os.replace(source, target)


def read_at(fd: int, size: int, offset: int) -> bytes:
    with _position:
        os.lseek(fd, offset, os.SEEK_SET)
        return os.read(fd, size)


def read_into(fd: int, out: memoryview, offset: int) -> int:
    data = read_at(fd, len(out), offset)
    out[: len(data)] = data
    return len(data)


def write_at(fd: int, data: bytes | memoryview, offset: int) -> int:
    with _position:
        os.lseek(fd, offset, os.SEEK_SET)
        return os.write(fd, data)


def sync_folder(path: str) -> None:
    """NTFS logs changes to folders in order, and the next sync of a file flushes that log."""


def changed_ns(path: str, status: os.stat_result) -> int:
    """Here `st_ctime` is when the file was made. NTFS keeps the time of its last change too, and FAT does not."""
    times = (ctypes.c_int64 * 5)()  # FILE_BASIC_INFO
    with contextlib.suppress(OSError):
        handle = _winapi.CreateFile(path, _READ_ATTRIBUTES, _SHARE_ALL, 0, _winapi.OPEN_EXISTING, _FOLDERS_TOO, 0)
        _kernel32.GetFileInformationByHandleEx(ctypes.c_void_p(handle), 0, times, ctypes.sizeof(times))
        _winapi.CloseHandle(handle)
    return (times[3] - _TICKS_BEFORE_1970) * 100 if times[3] else max(status.st_mtime_ns, status.st_ctime_ns)


def is_foreign(status: os.stat_result) -> bool:
    """Access lists, inherited from the user's profile, do this job."""
    return False


def try_lock(fd: int, *, shared: bool = False) -> bool:
    """There are no shared locks: a prober holds it alone, for an instant."""
    try:
        _locking(fd, msvcrt.LK_NBLCK)
    except OSError:  # Wine does not say why
        return False
    return True


def unlock(fd: int) -> None:
    _locking(fd, msvcrt.LK_UNLCK)


def _locking(fd: int, mode: int) -> None:
    with _position:
        os.lseek(fd, _LOCKED_BYTE, os.SEEK_SET)
        msvcrt.locking(fd, mode, 1)
