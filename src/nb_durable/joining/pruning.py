"""Which runs a kernel would still join, and so must not be pruned."""

from __future__ import annotations

import time
from collections.abc import Iterator

from nb_durable.joining.lanes import by_notebook, is_completed, lane, last_active, newest_by_lane
from nb_durable.journal import Fate, RunRef, Store
from nb_durable.settings import Settings, keeping_most

_WEEK = 7 * 24 * 3600


def prune(store: Store, settings: Settings, *, gc: bool = False) -> list[RunRef]:
    joinable = {ref.id for refs in by_notebook(store.runs()) for ref in _joinable(refs, settings)}

    def fate(ref: RunRef) -> Fate:
        if ref.id in joinable:
            return Fate.JOINABLE
        recent = not is_completed(ref) and time.time() - last_active(ref) < _WEEK
        return Fate.RECENT_FAILURE if recent else Fate.OTHER

    return store.prune(fate, gc=gc)


def _joinable(refs: list[RunRef], settings: Settings) -> Iterator[RunRef]:
    unfinished = [ref for ref in newest_by_lane(refs).values() if not is_completed(ref)]
    for ref in unfinished:
        expires = lane(ref)[0] == "parameters" and ref is not unfinished[0]
        if not expires or time.time() - last_active(ref) < keeping_most(settings, ref.meta.workspace).resume_within:
            yield ref
