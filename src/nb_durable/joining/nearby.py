"""Looks for a notebook that was renamed or moved, around the folder where it was."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from nb_durable.host import FileId, file_id

_MOST_ENTRIES = 10_000
_MOST_READ = 50


def locate(wanted: FileId, folder: Path) -> Path | None:
    """Where that notebook file is now, if it is near."""
    for entry in _notebooks(folder):
        with suppress(OSError):
            if entry.inode() == wanted.inode and file_id(entry.path) == wanted:
                return Path(entry.path)
    return None


def lately_changed(folder: Path) -> list[Path]:
    """As many of the notebooks around a folder as are worth reading. A rename counts as a change."""
    changed = {}
    for entry in _notebooks(folder):
        with suppress(OSError):
            changed[Path(entry.path)] = entry.stat().st_ctime
    return sorted(changed, key=changed.__getitem__, reverse=True)[:_MOST_READ]


def _notebooks(folder: Path) -> Iterator[os.DirEntry[str]]:
    """Nearest first. An editor's backups and the trash are hidden or end otherwise, so they do not count."""
    entries = islice(_entries(folder), _MOST_ENTRIES)
    return (entry for entry in entries if entry.name.endswith(".ipynb") and not entry.is_symlink())


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    queue = deque(dict.fromkeys([str(folder), str(folder.parent)]))
    while queue:
        with suppress(OSError), os.scandir(queue.popleft()) as entries:
            for entry in entries:
                if not entry.name.startswith(".") and entry.path != str(folder):
                    yield entry
                    if entry.is_dir(follow_symlinks=False):
                        queue.append(entry.path)
