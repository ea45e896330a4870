"""Which runs go. No I/O of its own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from enum import Enum, auto
from pathlib import Path

from nb_durable.journal.run import RunRef


class Fate(Enum):
    JOINABLE = auto()
    RECENT_FAILURE = auto()
    OTHER = auto()


def surplus(
    newest_first: Iterable[RunRef],
    fate: Callable[[RunRef], Fate],
    keep_runs: Callable[[Path], int],
    max_bytes: int,
    *,
    gc: bool,
) -> list[RunRef]:
    """A run that does not authenticate is neither counted nor removed: it may not be what it claims."""
    counts: Counter[object] = Counter()
    going, removable, total = [], [], 0
    for ref in newest_first:
        if ref.fault or (verdict := fate(ref)) is Fate.JOINABLE or ref.owner():
            continue
        notebook = ref.meta.workspace, ref.meta.notebook
        counts[notebook] += 1
        may_go = gc or verdict is Fate.OTHER
        if may_go and counts[notebook] > keep_runs(ref.meta.workspace):
            going.append(ref)
            continue
        total += (size := ref.size())
        if may_go:
            removable.append((ref, size))
    while total > max_bytes and removable:
        ref, size = removable.pop()
        going.append(ref)
        total -= size
    return going
