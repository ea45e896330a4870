"""Makes the file system read-only for a child process, native code included, on Linux 5.13 and later."""

from __future__ import annotations

import ctypes
import os
import struct
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every architecture
_ASK_FOR_VERSION = _PATH_BENEATH = 1
_WRITE = 2
_NO_NEW_PRIVILEGES = 38
# To write to a file, and to remove or make any kind. Version 2 adds moving one, and version 3 truncating one.
_CHANGES = (0x1FF2, 0x3FF2, 0x7FF2)


@contextmanager
def read_only_but_for(folders: Iterable[str]) -> Iterator[Callable[[], None] | None]:
    """Gives a `preexec_fn`, or None where the system has no Landlock."""
    if sys.platform != "linux" or (version := (libc := ctypes.CDLL(None)).syscall(*_version_call())) < 1:
        yield None
        return
    changes = _CHANGES[min(version, len(_CHANGES)) - 1]
    rules = libc.syscall(_CREATE_RULESET, struct.pack("=Q", changes), ctypes.c_size_t(8), 0)

    def restrict() -> None:
        if libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))) or libc.syscall(_RESTRICT_SELF, rules, 0):
            raise OSError("Landlock would not restrict the process")

    try:
        for folder in filter(os.path.exists, folders):
            opened, allowed = os.open(folder, os.O_PATH), changes if os.path.isdir(folder) else _WRITE
            libc.syscall(_ADD_RULE, rules, _PATH_BENEATH, struct.pack("=Qi", allowed, opened), 0)
            os.close(opened)
        yield restrict
    finally:
        os.close(rules)


def _version_call() -> tuple[object, ...]:
    return _CREATE_RULESET, None, ctypes.c_size_t(0), _ASK_FOR_VERSION
