"""Says what takes the room in the state dir."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from nb_durable.errors import Refusal
from nb_durable.journal import RunRef, Store
from nb_durable.runs.archive import Archive, inspect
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
        f"{', '.join(f'run {run[:8]} ({size(sizes[run])})' for run in largest)}. A joinable run's calls and last "
        "results, receipts and last week's failures are never pruned for size: remove a run with `nb-durable gc RUN`, "
        "or raise NB_DURABLE_MAX_BYTES."
    )


def report(store: Store, refs: Sequence[RunRef]) -> list[str]:
    """To stand under a list of these runs: the total, and the largest steps of the largest runs."""
    sizes, lines = store.sizes(), [usage(store)] if refs else []
    for ref in sorted(refs, key=lambda ref: sizes.get(ref.id, 0), reverse=True)[:3]:
        if sizes.get(ref.id, 0) >= _WORTH_SAYING:
            with suppress(Refusal), inspect(ref) as archive:
                lines += [f"Run {ref.id[:8]}: {steps}" for steps in [_largest_steps(archive)] if steps]
    return lines


def _largest_steps(archive: Archive) -> str:
    kept = {step.label: [each.size for each in step.history()] for step in list(archive.run.steps.values())}
    largest = sorted((each for each in kept.items() if each[1]), key=lambda each: sum(each[1]), reverse=True)[:3]
    return ", ".join(
        f"{label!r} {size(sum(sizes))}" + f" in {len(sizes):,} executions" * (len(sizes) > 1)
        for label, sizes in largest
    )


def notes_for_plan(archive: Archive) -> list[str]:
    ref, stored = archive.reader.ref, sum(result.size for result in superseded(archive.run))
    over = _if_over(ref.settings, ref.size() // _WORTH_SAYING, time.monotonic() // _FRESH_FOR)
    if stored < _WORTH_SAYING:
        return over
    return [f"Earlier executions take {size(stored)}. Largest steps: {_largest_steps(archive)}.", *over]


@lru_cache(maxsize=1)
def _if_over(settings: Settings, *stale_with: float) -> list[str]:
    store = Store(replace(settings, mirror=None))
    return [usage(store)] if sum(store.sizes().values()) > store.max_bytes else []
