"""Which machine this is, and which process a pid means."""

from __future__ import annotations

import functools
import hashlib
import os
import socket
import sys
from pathlib import Path


@functools.cache
def machine_id() -> str:
    """Stable across restarts. Containers from one image share /etc/machine-id, so the host name counts too."""
    try:
        installation = Path("/etc/machine-id").read_bytes()
    except OSError:
        installation = b""
    return hashlib.sha256(b"nb_durable machine" + installation + socket.gethostname().encode()).hexdigest()[:16]


@functools.cache
def pid_space() -> str:
    """Equal for two processes only if a pid means the same to both: not so for cloned machines, or containers."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/pid")
    except OSError:
        boot = ""
    return hashlib.sha256((machine_id() + boot).encode()).hexdigest()[:16]


def started_at(pid: int) -> float | None:
    """When the live process with this pid started, which tells it from a later one with the same pid."""
    if sys.platform == "linux":  # importing psutil would take as long as replaying a large array
        return _started_by_proc(pid)
    import psutil

    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else process.create_time()
    except (psutil.Error, ValueError, OverflowError):
        return None


def _started_by_proc(pid: int) -> float | None:
    """In seconds since boot, which setting the clock does not move."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return None
    return None if state in b"ZX" else int(fields[18]) / os.sysconf("SC_CLK_TCK")
