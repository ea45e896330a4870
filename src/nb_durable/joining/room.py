"""Says what takes the room in the state dir."""

from __future__ import annotations

import time
from dataclasses import replace
from functools import lru_cache

from nb_durable.journal import Store
from nb_durable.runs.archive import Archive
from nb_durable.runs.superseded import superseded
from nb_durable.settings import Settings
from nb_durable.units import size

_WORTH_SAYING = 10**6  # bytes
_FRESH_FOR = 30  # seconds; a plan is drawn often, and a state dir may hold a thousand runs


def usage(store: Store) -> str:
    sizes = store.sizes()
    total, largest = sum(sizes.values()), sorted(sizes, key=sizes.__getitem__, reverse=True)[:3]
    if total <= store.max_bytes:
        return f"The state dir holds {size(total)} of {size(store.max_bytes)} (max_bytes)."
    return (
        f"The state dir holds {size(total)}, over its limit of {size(store.max_bytes)} (max_bytes), most of it in "
        f"{', '.join(f'run {run[:8]} ({size(sizes[run])})' for run in largest)}. What a joinable run last used, "
        "receipts and last week's failures are never pruned for size: remove a run with `nb-durable gc RUN`, or raise "
        "NB_DURABLE_MAX_BYTES."
    )


def earlier_executions(archive: Archive) -> tuple[int, int]:
    """How many are superseded, and their bytes."""
    sizes = [result.size for result in superseded(archive.run)]
    return len(sizes), sum(sizes)


def notes_for_plan(archive: Archive) -> list[str]:
    count, stored = earlier_executions(archive)
    earlier = f"Earlier executions take {size(stored)} ({count:,} kept): `%durable history STEP` lists them."
    ref = archive.reader.ref
    over = _if_over(ref.settings, ref.size() // _WORTH_SAYING, time.monotonic() // _FRESH_FOR)
    return [earlier] * (stored >= _WORTH_SAYING) + over


@lru_cache(maxsize=1)
def _if_over(settings: Settings, *stale_with: float) -> list[str]:
    store = Store(replace(settings, mirror=None))
    return [usage(store)] if sum(store.sizes().values()) > store.max_bytes else []
