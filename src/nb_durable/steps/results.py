"""A step's results in the journal: making one, and bringing one back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from nb_durable.analysis.cells import needed_after
from nb_durable.errors import DurableError, Problem
from nb_durable.inputs import InputKind, is_outside, shorten
from nb_durable.observe import current, file_version
from nb_durable.runs import records
from nb_durable.runs.model import StepResult
from nb_durable.runs.recording import Recording
from nb_durable.runs.records import Status
from nb_durable.session import credentials, set_order
from nb_durable.session.log_files import LogFiles
from nb_durable.session.pinning import pin
from nb_durable.session.session import Session
from nb_durable.state import Reading, Unrestorable
from nb_durable.steps.arrival import Arrival
from nb_durable.steps.shell import ShellState
from nb_durable.validity.variants import InputDigests


@dataclass(frozen=True)
class ResultFacts:
    """What a result's record says of an execution, beside its recording."""

    started: float
    finished: float
    size: int
    marks: Sequence[str]
    unsandboxed: bool
    owes: bool
    cheap: bool = False
    interrupted: bool = False
    disturbed: str = ""


def settle(at: Arrival, recording: Recording, about: ResultFacts) -> StepResult:
    blobs = at.attempt.journal.blobs
    before = blobs.written
    blob, digests = at.attempt.put(recording), InputDigests.of(recording.inputs, at.attempt.journal.digest)
    record = records.Settled(
        outcome=Status.STOPPED if about.interrupted else Status.FAILED if recording.error else Status.COMPLETED,
        code=at.cell.digest,
        blob=blob,
        started=about.started,
        finished=about.finished,
        size=about.size + blobs.written - before,
        marks=about.marks or (),
        unsandboxed=about.unsandboxed,
        owes=about.owes,
        files=bool(recording.wrote),
        cheap=about.cheap,
        disturbed=about.disturbed,
        **digests._asdict(),
        error=recording.error,
        **at.names,
    )
    at.attempt.write(record)
    at.session.files.add(result := at.step.results[-1])
    return result


def restore(at: Arrival, reading: Reading, result: StepResult, *, over: bool = False) -> ShellState:
    """All or none: raises Unrestorable. With `over`, the body has executed, and the record is laid over that."""
    recording = at.attempt.archive.recording(result.blob)
    state = reading.restore(recording.manifest, at.attempt.journal.blobs, over=over)
    if isinstance(logged := state.get("logs"), dict) and not over:
        LogFiles(at.session.files.workspace).write_again(logged)
    if recording.budget is not None:
        Session.budget = recording.budget
    return state


def restore_kept(at: Arrival, reading: Reading, result: StepResult) -> tuple[StepResult, ShellState]:
    """Also records it again for the present inputs, so that it stays settled."""
    assert at.cell.code
    recording, digest = at.attempt.archive.recording(result.blob), at.attempt.journal.digest
    credentials.vouch_for(recording)
    keys = [*recording.inputs, *map(InputKind.VARIABLE.key, at.cell.code.reads)]
    keys += map(InputKind.WATCH.key, at.options.watch)
    tokens = ((key, current(key, digest) if is_outside(key) else reading.token(key)) for key in keys)
    inputs = {key: token for key, token in tokens if token is not None}
    kept = replace(recording, inputs=inputs, wrote={path: file_version(path) for path in recording.wrote})
    kept.knew_root = kept.knew_root and at.session.files.workspace
    try:
        state = restore(at, reading, result)
    except Unrestorable as error:
        message = f'step "{at.cell.label}" cannot be kept: {error}.\nRun `%durable redo {at.step.key}`.'
        raise DurableError(Problem.COSTLY_STEP, message) from None
    about = ResultFacts(result.started, result.finished, result.size, at.step.marks, at.step.unsandboxed, result.owes)
    return settle(at, kept, about), state


def note_replay(at: Arrival, result: StepResult) -> None:
    at.attempt.write(records.Replayed(answer=result.seq, **at.names))
    recording, needed = at.attempt.archive.recording(result.blob), partial(needed_after, at.session.outline(), at.cell)
    at.notes.add(*at.session.files.put_back(result), *credentials.remarks(recording))
    at.notes.add(*set_order.on_replay(recording, at.session.namespace, needed))
    at.session.position.passed(result)


def pin_files_left_stale(at: Arrival) -> None:
    """This step did not rewrite a file that it used to, so that is stale. Have its earlier writer run again."""
    for path, writer in at.session.files.stranded(at.step):
        pin(at.session, writer, path)
        name = shorten(path, at.session.files.workspace)
        at.notes.add(f'{name} is still as this step used to leave it: Run All to redo "{writer.step.label}"')
