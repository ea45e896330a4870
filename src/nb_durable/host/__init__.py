"""The platform layer: every call that differs between Linux, macOS and Windows."""

import sys

from nb_durable.host.identity import machine_id, started_at

if sys.platform == "win32":
    from nb_durable.host.windows import OPEN_FLAGS, read_at, read_into, sync, sync_folder, try_lock, unlock, write_at
else:
    from nb_durable.host.posix import OPEN_FLAGS, read_at, read_into, sync, sync_folder, try_lock, unlock, write_at

__all__ = [
    "OPEN_FLAGS",
    "machine_id",
    "read_at",
    "read_into",
    "started_at",
    "sync",
    "sync_folder",
    "try_lock",
    "unlock",
    "write_at",
]
