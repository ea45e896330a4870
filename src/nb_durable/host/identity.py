"""Which machine this is, and which process a pid means."""

from __future__ import annotations

import functools
import hashlib
import socket
from pathlib import Path


@functools.cache
def machine_id() -> str:
    """Stable across restarts. Containers from one image share /etc/machine-id, so the host name counts too."""
    try:
        installation = Path("/etc/machine-id").read_bytes()
    except OSError:
        installation = b""
    return hashlib.sha256(b"nb_durable machine" + installation + socket.gethostname().encode()).hexdigest()[:16]


def started_at(pid: int) -> float | None:
    """When the live process with this pid started, which tells it from a later one with the same pid."""
    import psutil

    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else process.create_time()
    except (psutil.Error, ValueError, OverflowError):
        return None
