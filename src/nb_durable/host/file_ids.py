"""What tells one file or folder from all others, under whatever name."""

from __future__ import annotations

import functools
import os
import struct
import sys
from typing import Any, NamedTuple

# From statx(2).
_AT_FDCWD, _STATX_BTIME, _STATX_SIZE, _BTIME_OFFSET = -100, 0x800, 256, 80


class FileId(NamedTuple):
    """A rename keeps it, and a copy has another. The device is left out, since its number may change at a reboot."""

    inode: int
    born: float  # tells it from a deleted file that had the same inode; 0 where the file system does not say


def file_id(path: str | os.PathLike[str]) -> FileId | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    if sys.platform == "linux":
        born = _born_by_statx(os.fsencode(path))
    else:
        born = getattr(status, "st_birthtime", status.st_ctime if sys.platform == "win32" else 0.0)
    return FileId(status.st_ino, born)


def _born_by_statx(path: bytes) -> float:
    import ctypes

    buffer = ctypes.create_string_buffer(_STATX_SIZE)
    if not (statx := _statx()) or statx(_AT_FDCWD, path, 0, _STATX_BTIME, buffer):
        return 0.0
    (known,), (seconds, nanoseconds) = struct.unpack_from("I", buffer), struct.unpack_from("qI", buffer, _BTIME_OFFSET)
    return float(seconds + nanoseconds / 1e9) if known & _STATX_BTIME else 0.0


@functools.cache
def _statx() -> Any:
    """Python's `os` does not offer it, and nor does a C library from before 2018."""
    import ctypes

    return getattr(ctypes.CDLL(None), "statx", None)
