"""The platform layer: every call that differs between Linux, macOS and Windows."""

import sys

from nb_durable.host.file_ids import FileId, file_id
from nb_durable.host.identity import machine_id, pid_space, started_at

if sys.platform == "win32":
    from nb_durable.host import windows as files
else:
    from nb_durable.host import posix as files

__all__ = ["FileId", "file_id", "files", "machine_id", "pid_space", "started_at"]
