"""Every file operation of the journal, so that a test can make any of them fail or lose what was not synced."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
from enum import Enum
from typing import Self

from nb_durable.host import files

TEMPORARY = ".tmp"


class Mode(Enum):
    READ = os.O_RDONLY
    UPDATE = os.O_RDWR
    CREATE = os.O_RDWR | os.O_CREAT | os.O_TRUNC
    ENSURE = os.O_RDWR | os.O_CREAT
    EXCLUSIVE = os.O_RDWR | os.O_CREAT | os.O_EXCL


class File:
    """An open regular file, never reached through a symlink. It has no position, so threads can share it."""

    fd = -1

    def __init__(self, path: str, mode: Mode) -> None:
        self.path = path
        self.fd = files.open_private(path, mode.value)
        if not stat.S_ISREG(self.status().st_mode):
            raise OSError(errno.EINVAL, "Not a regular file", path)

    def status(self) -> os.stat_result:
        return os.fstat(self.fd)

    def read_at(self, offset: int, size: int) -> bytes:
        """Short only at the end of the file."""
        data = files.read_at(self.fd, size, offset)
        while len(data) < size and (more := files.read_at(self.fd, size - len(data), offset + len(data))):
            data += more
        return data

    def read_into(self, offset: int, out: memoryview) -> int:
        done = 0
        while done < len(out) and (count := files.read_into(self.fd, out[done:], offset + done)):
            done += count
        return done

    def read(self) -> bytes:
        return self.read_at(0, self.status().st_size)

    def write_at(self, offset: int, data: bytes | memoryview) -> None:
        done = files.write_at(self.fd, data, offset)
        while done < len(data):
            done += files.write_at(self.fd, memoryview(data)[done:], offset + done)

    def truncate(self, size: int) -> None:
        os.ftruncate(self.fd, size)

    def sync(self) -> None:
        files.sync(self.fd)

    def close(self) -> None:
        fd, self.fd = self.fd, -1
        if fd >= 0:
            os.close(fd)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()


class Disk:
    """Paths are absolute strings: pathlib costs more than most of these calls."""

    # How long a side-log entry may wait for company before it is synced; None leaves it to the next record.
    sync_delay: float | None = 0.04

    def open(self, path: str, mode: Mode = Mode.READ) -> File:
        return File(path, mode)

    def make_folder(self, path: str) -> None:
        os.mkdir(path, 0o700)

    def rename(self, source: str, target: str) -> None:
        files.replace(source, target)

    def remove(self, path: str) -> None:
        os.unlink(path)

    def remove_folder(self, path: str) -> None:
        os.rmdir(path)

    def sync_folder(self, path: str) -> None:
        files.sync_folder(path)

    def status(self, path: str) -> os.stat_result:
        return os.lstat(path)

    def names(self, folder: str) -> list[str]:
        try:
            return sorted(os.listdir(folder))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def space(self, path: str) -> tuple[int, int]:
        """Total and free bytes."""
        usage = shutil.disk_usage(path)
        return usage.total, usage.free

    # What follows is made of the operations above.

    def exists(self, path: str) -> bool:
        try:
            return bool(self.status(path))
        except (FileNotFoundError, NotADirectoryError):
            return False

    def read(self, path: str) -> bytes:
        with self.open(path) as file:
            return file.read()

    def write(self, path: str, data: bytes, mode: Mode = Mode.CREATE) -> None:
        with self.open(path, mode) as file:
            file.write_at(0, data)
            file.sync()

    def replace(self, path: str, data: bytes) -> None:
        """After a crash the file is wholly old or wholly new; after return it is new."""
        self.write(path + TEMPORARY, data)
        self.rename(path + TEMPORARY, path)
        self.sync_folder(os.path.dirname(path))

    def ensure_folder(self, path: str) -> None:
        """Unlike os.makedirs, this makes every level private and durable."""
        if not os.path.isdir(path):
            parent = os.path.dirname(path)
            if parent != path:
                self.ensure_folder(parent)
            with contextlib.suppress(FileExistsError):
                self.make_folder(path)
            self.sync_folder(parent)

    def remove_tree(self, path: str) -> None:
        if stat.S_ISDIR(self.status(path).st_mode):
            for name in self.names(path):
                self.remove_tree(os.path.join(path, name))
            self.remove_folder(path)
        else:
            self.remove(path)

    def tree_size(self, path: str) -> int:
        try:
            status = self.status(path)
            if not stat.S_ISDIR(status.st_mode):
                return status.st_size
            return sum(self.tree_size(os.path.join(path, name)) for name in self.names(path))
        except OSError:  # an owner may be removing files meanwhile
            return 0
