"""What a run's records need on disk, and which of its results can be spared for room."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator
from typing import NamedTuple

from nb_durable.runs.archive import Archive
from nb_durable.runs.model import Run, StepResult
from nb_durable.runs.records import Status

_ATTEMPTS_TO_RETURN = 3


class Spare(NamedTuple):
    worth: float  # the seconds that it saves, for each byte
    frees: int  # once the run's spares that are worth less have gone
    seq: int


def superseded(run: Run) -> Iterator[StepResult]:
    """All but what each step last used. A step that has long left the notebook uses nothing."""
    for step in list(run.steps.values()):
        settled = (each for each in reversed(step.results) if each.outcome is not Status.STOPPED)
        in_use = (*step.results[-1:], next(settled, None)) if run.has(step, grace=_ATTEMPTS_TO_RETURN) else ()
        yield from (each for each in step.executions if each.kept and each not in in_use)


def live_blobs(archive: Archive, without: Container[int] = ()) -> set[str]:
    """All that the run's records name, apart from the results with these seqs."""
    run, steps = archive.run, archive.run.steps.values()
    recordings = [each.blob for step in steps for each in step.executions if each.kept and each.seq not in without]
    recordings += [record.blob for step in steps for record in step.checkpoints.values()]
    recordings += [record.blob for step in steps for record in step.decisions.values()]
    live = {blob for ref in recordings for blob in (ref, *archive.recording(ref).blobs)}
    live |= {blob for step in steps for start in step.starts for blob in start.summaries}
    live |= {write.receipt for step in steps for write in step.writes.values() if write.receipt}
    return live.union(filter(None, [run.source]))


def spares(archive: Archive) -> list[Spare]:
    """The first to go first. A result's size is that of the pieces that nothing in use has."""
    blobs, results = archive.reader.blobs, list(superseded(archive.run))
    in_use = live_blobs(archive, {result.seq for result in results}) if results else ()
    lasting = {piece for blob in in_use for piece in blobs.footprint(blob)}
    pieces = {
        result: {
            piece: size
            for blob in (result.blob, *archive.recording(result.blob).blobs)
            for piece, size in blobs.footprint(blob).items()
            if piece not in lasting
        }
        for result in results
    }
    worth = {result: result.seconds / sum(held.values()) for result, held in pieces.items() if held}
    holders, found = Counter(piece for held in pieces.values() for piece in held), []
    for result in sorted(worth, key=worth.__getitem__):
        holders.subtract(pieces[result].keys())
        frees = sum(size for piece, size in pieces[result].items() if not holders[piece])
        found.append(Spare(worth[result], frees, result.seq))
    return found
