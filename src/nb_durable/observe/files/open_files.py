"""Writes through a file that was open before the watch began, seen where its buffers hand bytes to the system."""

from __future__ import annotations

import gc
import io
import os
import stat
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import BuiltinMethodType
from typing import Any

_LAYERS = ("buffer", "fileobj", "raw")


class OpenFile:
    def __init__(self, file: Any, raw: io.FileIO, before_write: Callable[[str, bool], None]) -> None:
        """`before_write` gets the path, and whether the file is open to append."""
        self._file, self._raw = file, raw
        self.flush()  # what earlier cells left in its buffers is theirs
        path, appends, pid = os.path.abspath(raw.name), "a" in raw.mode, os.getpid()

        def write(data: Any) -> int | None:
            if os.getpid() == pid:
                before_write(path, appends)
            return io.FileIO.write(raw, data)

        vars(raw)["write"] = write

    def flush(self) -> None:
        with suppress(OSError, ValueError):  # the user's own flush or close reports these
            self._file.flush()

    def release(self) -> None:
        vars(self._raw).pop("write", None)


def follow(handles: Iterable[object], before_write: Callable[[str, bool], None]) -> list[OpenFile]:
    found = []
    for file in (file for handle in handles for file in files_behind(handle)):
        raw = file
        for layer in _LAYERS:
            raw = getattr(raw, layer, raw)
        writable = type(raw) is io.FileIO and not raw.closed and raw.writable()
        if (
            writable
            and isinstance(raw.name, str | os.PathLike)
            and os.path.isfile(raw.name)
            and "write" not in vars(raw)
        ):
            found.append(OpenFile(file, raw, before_write))
    return found


def file_behind(descriptor: object) -> tuple[str, bool] | None:
    """The path of the ordinary file that it is open on, and whether it appends. Windows tells neither."""
    if sys.platform != "win32" and type(descriptor) is int and descriptor > 2:
        import fcntl

        with suppress(OSError):
            if stat.S_ISREG((status := os.fstat(descriptor)).st_mode) and status.st_nlink:
                if sys.platform == "darwin":
                    path = os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
                else:
                    path = os.readlink(f"/proc/self/fd/{descriptor}")
                return path, bool(fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND)
    return None


def files_behind(handle: object) -> list[Any]:
    """Itself, or the file whose `write` it holds, as a csv writer does."""
    owners = (part.__self__ for part in gc.get_referents(handle) if type(part) is BuiltinMethodType)
    return [each for each in (handle, *owners) if issubclass(type(each), io.IOBase)]
