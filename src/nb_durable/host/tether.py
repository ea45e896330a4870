"""Ends a group of processes when the block ends, or when this process dies in any way."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def tether(group: int | None) -> Iterator[None]:
    """A process of its own does the watching: a thread in the group could be starved by native code.

    Windows has no such groups, and there a kernel watches its parent itself.
    """
    if group is None:
        yield
        return
    argv = ["/bin/sh", "-c", 'read -r _; kill -s KILL -- "-$0"', str(group)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True) as watcher:
        assert watcher.stdin
        try:
            yield
        finally:
            with suppress(OSError):  # a fork of this process may hold the pipe open too
                os.write(watcher.stdin.fileno(), b"\n")
