"""Keeps the state dir within `keep_runs` and `max_bytes`.

Past `max_bytes`, the superseded results that save least time for their size go first, and then the oldest finished
runs. Never for size: what a joinable run last used, receipts, and a run that failed or stopped in the last week.
A result goes by a compaction, which is all or none and adds no record. It counts as pruned once its blob is gone.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

from nb_durable.errors import Refusal
from nb_durable.joining.lanes import by_notebook, is_completed, lane, last_active, newest_by_lane
from nb_durable.joining.listing import status_of
from nb_durable.journal import Fate, RunRef, Store
from nb_durable.runs.archive import SHARED_CALLS, Archive, inspect
from nb_durable.runs.attempt import Attempt
from nb_durable.runs.records import Status
from nb_durable.runs.superseded import Spare, live_blobs, spares, superseded
from nb_durable.settings import Settings, keeping_most, load_settings

_WEEK = 7 * 24 * 3600


def prune(store: Store, settings: Settings, *, gc: bool = False) -> list[RunRef]:
    """Returns the runs removed."""
    fate = _fates(store.runs(), settings)
    return store.prune(fate, gc=gc) + make_room(store, settings)


def make_room(store: Store, settings: Settings, own: Attempt | None = None) -> list[RunRef]:
    """`own` is this process's attempt. A run that another process has is left to that one."""
    if sum((sizes := store.sizes()).values()) <= store.max_bytes:
        return []
    # One that does not authenticate may not be what it claims, so it neither goes nor pushes another out.
    refs = [ref for ref in store.runs() if ref.id in sizes and not ref.fault]
    excess = sum(sizes[ref.id] for ref in refs) - _most_asked_for(store, refs)
    fate, own_id = _fates(refs, settings), own.run.id if own else None
    idle = [ref for ref in refs if ref.id != own_id and status_of(ref) not in (Status.RUNNING, Status.PENDING)]
    open_to = [ref for ref in idle if fate(ref) is not Fate.RECENT_FAILURE]
    offers = [(spare, ref.id) for ref in open_to if excess > 0 for spare in _spares_of(ref)]
    offers += [(spare, own.run.id) for spare in spares(own.archive)] if own else []
    going, expected = defaultdict[str, set[int]](set), 0
    for spare, run_id in sorted(offers, key=lambda offer: offer[0].worth):
        if expected < excess:
            going[run_id].add(spare.seq)
            expected += spare.frees
    if own and own_id in going:
        excess -= own.compact(going[own.run.id])
    excess -= sum(_trim(ref, going[ref.id]) for ref in open_to if ref.id in going)
    removed = []
    for ref in (ref for ref in reversed(open_to) if fate(ref) is Fate.OTHER and excess > 0):
        with suppress(Refusal):  # it is in use after all, or will not go
            with inspect(ref) as archive:
                has_receipts = any(step.writes for step in archive.run.steps.values())
                has_results = any(result.kept for result in archive.run.results.values()) or any(
                    next(archive.reader.entries(log), None) for log in _call_logs(archive)
                )
            if has_receipts:
                excess -= _trim(ref, None) if has_results else 0
            else:
                size = ref.size()
                ref.remove()
                excess -= size
                removed.append(ref)
    return removed


def _call_logs(archive: Archive) -> list[str]:
    return [SHARED_CALLS, *(step.log for step in archive.run.steps.values())]


def _spares_of(ref: RunRef) -> list[Spare]:
    with suppress(Refusal), inspect(ref) as archive:
        return spares(archive)
    return []


def _trim(ref: RunRef, seqs: Collection[int] | None) -> int:
    """Drop these results, or all and the calls. The run may have gone on since the choice, so it is asked again."""
    with suppress(Refusal), ref.own(wait=0) as journal:
        archive = Archive(journal)
        going = archive.run.results if seqs is None else {each.seq for each in superseded(archive.run)} & {*seqs}
        for log in _call_logs(archive) if seqs is None else ():
            journal.drop_log(log)
        return journal.compact(live_blobs(archive, going), thorough=True)
    return 0


def _most_asked_for(store: Store, refs: list[RunRef]) -> int:
    """A project that has raised `max_bytes` is not pruned by one that has not."""
    most = store.max_bytes
    for workspace in {ref.meta.workspace for ref in refs}:
        with suppress(Refusal):
            most = max(most, load_settings(workspace).max_bytes or 0)
    return most


def _fates(refs: list[RunRef], settings: Settings) -> Callable[[RunRef], Fate]:
    joinable = {ref.id for runs in by_notebook(refs) for ref in _joinable(runs, settings)}

    def fate(ref: RunRef) -> Fate:
        if ref.id in joinable:
            return Fate.JOINABLE
        recent = not is_completed(ref) and time.time() - last_active(ref) < _WEEK
        return Fate.RECENT_FAILURE if recent else Fate.OTHER

    return fate


def _joinable(refs: list[RunRef], settings: Settings) -> Iterator[RunRef]:
    unfinished = [ref for ref in newest_by_lane(refs).values() if not is_completed(ref)]
    for ref in unfinished:
        expires = lane(ref)[0] == "parameters" and ref is not unfinished[0]
        if not expires or time.time() - last_active(ref) < keeping_most(settings, ref.meta.workspace).resume_within:
            yield ref
