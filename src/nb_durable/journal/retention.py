"""Which runs go for their number. No I/O of its own."""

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
    newest_first: Iterable[RunRef], fate: Callable[[RunRef], Fate], keep_runs: Callable[[Path], int], *, gc: bool
) -> list[RunRef]:
    """A run that does not authenticate is neither counted nor removed: it may not be what it claims."""
    counts: Counter[object] = Counter()
    going = []
    for ref in newest_first:
        if ref.fault or (verdict := fate(ref)) is Fate.JOINABLE or ref.owner():
            continue
        notebook = ref.meta.workspace, ref.meta.notebook
        counts[notebook] += 1
        if (gc or verdict is Fate.OTHER) and counts[notebook] > keep_runs(ref.meta.workspace):
            going.append(ref)
    return going
