"""A run's folder appears and disappears by one rename, so a crash never leaves half a run in the listing."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator

from nb_durable.journal.blobs.sidelog import new_name
from nb_durable.journal.blobs.storage import BLOBS
from nb_durable.journal.disk import Disk
from nb_durable.journal.lock import LOCK

_NEW, _GONE = ".new", ".gone"
_ABANDONED_AFTER = 24 * 3600


@contextlib.contextmanager
def staged(disk: Disk, parent: str) -> Iterator[str]:
    """An empty run folder outside the listing. It is removed unless the block has published it."""
    disk.ensure_folder(parent)
    folder = os.path.join(parent, "." + new_name(_NEW))
    try:
        disk.make_folder(folder)
        disk.make_folder(os.path.join(folder, BLOBS))
        disk.write(os.path.join(folder, LOCK), b"")
        yield folder
    finally:
        with contextlib.suppress(OSError):
            disk.remove_tree(folder)


def publish(disk: Disk, folder: str, target: str) -> None:
    disk.sync_folder(os.path.join(folder, BLOBS))
    disk.sync_folder(folder)
    disk.rename(folder, target)
    disk.sync_folder(os.path.dirname(target))


def withdraw(disk: Disk, folder: str) -> None:
    parent = os.path.dirname(folder)
    disk.rename(folder, gone := os.path.join(parent, "." + new_name(_GONE)))
    disk.sync_folder(parent)
    with contextlib.suppress(OSError):
        disk.remove_tree(gone)


def clear_leftovers(disk: Disk, parent: str) -> None:
    for name in disk.names(parent):
        path = os.path.join(parent, name)
        with contextlib.suppress(OSError):
            if name.endswith(_GONE) or (
                name.endswith(_NEW) and disk.status(path).st_mtime < time.time() - _ABANDONED_AFTER
            ):
                disk.remove_tree(path)
