"""How much memory this process holds, and how much it may."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil


def held() -> int:
    return int(psutil.Process().memory_info().rss)


def limit(root: Path = Path("/")) -> int:
    """The machine's, or that of the tightest control group that this process is in."""
    return min([int(psutil.virtual_memory().total), *_group_limits(root)])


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
