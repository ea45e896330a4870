"""Files on Linux and macOS."""

from __future__ import annotations

import errno
import fcntl
import os
import sys

MOVES_OPEN_FILES = True
_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.ENOTTY)

read_at = os.pread
write_at = os.pwrite
replace = os.replace


def open_private(path: str, flags: int) -> int:
    # O_NONBLOCK keeps a FIFO in a file's place from hanging the open.
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)


def read_into(fd: int, out: memoryview, offset: int) -> int:
    return os.preadv(fd, [out], offset)


def sync(fd: int) -> None:
    if sys.platform == "darwin":
        # There, fsync stops at the drive's cache. Network volumes offer nothing stronger.
        try:
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
            os.fsync(fd)
    else:
        try:
            os.fdatasync(fd)
        except OSError:
            # Linux now takes those pages for written. Dropping them makes the next open see what the disk has.
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
            raise


def sync_folder(path: str) -> None:
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(fd)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:  # some network and FUSE file systems cannot sync a folder
            raise
    finally:
        os.close(fd)


def changed_ns(path: str, status: os.stat_result) -> int:
    """When the file last changed in any way. Unlike its modification time, no copy or archive can set this back."""
    return status.st_ctime_ns


def is_foreign(status: os.stat_result) -> bool:
    """Whether another user, root aside, could have put anything there."""
    return status.st_uid not in (0, os.geteuid())


def try_lock(fd: int, *, shared: bool = False) -> bool:
    try:
        fcntl.flock(fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):  # on NFS this is a record lock, which may answer either
        return False
    return True


def unlock(fd: int) -> None:
    fcntl.flock(fd, fcntl.LOCK_UN)
