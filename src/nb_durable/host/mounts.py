"""Whether a folder is on a cluster's file system, and how far a lock there reaches."""

from __future__ import annotations

import functools
import os
import re
from enum import Enum, auto

TABLE = "/proc/self/mounts"
_SHARED = frozenset({"nfs", "nfs4", "lustre"})
# From nfs(5) and mount.lustre(8). With these, `flock` succeeds on every machine at once.
_LOCAL_LOCKS = frozenset({"nolock", "local_lock=flock", "local_lock=all", "localflock"})


class Sharing(Enum):
    NONE = auto()
    WITH_LOCKS = auto()
    WITHOUT_LOCKS = auto()  # a lock keeps out only the processes of this machine


@functools.lru_cache(maxsize=256)
def sharing(folder: str) -> Sharing:
    try:
        with open(TABLE, errors="surrogateescape") as table:
            mounts = [line.split(" ")[1:4] for line in table]
    except OSError:
        return Sharing.NONE
    if _SHARED.isdisjoint(kind for _, kind, _ in mounts):
        return Sharing.NONE
    folder, found = os.path.join(os.path.realpath(folder), ""), (0, Sharing.NONE)
    for escaped, kind, options in mounts:
        point = os.path.join(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), escaped), "")
        if folder.startswith(point) and len(point) >= found[0]:  # a later mount hides an earlier one
            locks = Sharing.WITH_LOCKS if _LOCAL_LOCKS.isdisjoint(options.split(",")) else Sharing.WITHOUT_LOCKS
            found = len(point), locks if kind in _SHARED else Sharing.NONE
    return found[1]
