"""How much memory this process holds, and how much it may."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def held() -> int:
    if sys.platform == "linux":  # importing psutil would take as long as several small steps
        with open("/proc/self/statm", "rb") as pages:
            return int(pages.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    import psutil

    return int(psutil.Process().memory_info().rss)


def limit(root: Path = Path("/")) -> int:
    """The machine's, or that of the tightest control group that this process is in."""
    if sys.platform == "linux":
        return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_group_limits(root)])
    import psutil

    return int(psutil.virtual_memory().total)


def _group_limits(root: Path) -> Iterator[int]:
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            mount, file = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")  # version 1 or 2
            for group in (own := Path(name.lstrip("/")), *own.parents):
                with suppress(OSError, ValueError):  # no such file, or "max"
                    yield int((root / "sys/fs/cgroup" / mount / group / file).read_text())
