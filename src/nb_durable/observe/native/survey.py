"""Where notifications do not reach: what may have happened to some files, going by their times."""

from __future__ import annotations

import glob
import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from stat import S_ISDIR

from nb_durable.host.notifications import Actor
from nb_durable.observe.native.monitor import Activity

_MOST_ENTRIES = 20_000  # for each path asked about, nearest first


def survey(name: str, since_ns: int, enters: Callable[[str], bool], *, read: bool) -> Iterator[tuple[str, Activity]]:
    """Of a file with its side files, a folder or a pattern. With `read`, all that has not changed counts as read."""
    if os.path.isdir(name):
        pending = deque([name])
    else:
        pattern = glob.escape(os.path.splitext(name)[0]) + ".*" if os.path.exists(name) else name
        pending = deque({name, *islice(glob.iglob(pattern), _MOST_ENTRIES)})
    room = _MOST_ENTRIES - len(pending)
    while pending:
        with suppress(OSError):
            status = os.stat(path := pending.popleft())
            if is_folder := S_ISDIR(status.st_mode):
                if path != name and not enters(path):
                    continue
                with os.scandir(path) as listing:
                    inner = [entry.path for entry in islice(listing, room)]
                pending += inner
                room -= len(inner)
            if not is_folder and max(status.st_mtime_ns, status.st_ctime_ns) > since_ns:
                yield path, Activity(writer=Actor.UNKNOWN, opened=True)
            elif read:
                yield path, Activity(reader=Actor.UNKNOWN, is_folder=is_folder, opened=True)
