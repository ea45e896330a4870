"""`--when` and `--check`: an expression's value is recorded, and stands while what it read is unchanged."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from nb_durable.analysis.cells import Cell
from nb_durable.faults import contained
from nb_durable.runs import records
from nb_durable.runs.attempt import Collector
from nb_durable.runs.recording import Recording
from nb_durable.session import capture
from nb_durable.state import Reading, Unrestorable
from nb_durable.steps.arrival import Arrival
from nb_durable.steps.deciding import present_at
from nb_durable.validity.check import Evidence, first_difference


class CheckFailed(AssertionError):
    """A `--check` was false after the step's body."""


def holds(at: Arrival, expression: str, *, afresh: bool = False) -> bool:
    session, attempt, watch, seen = at.session, at.attempt, None, None
    with contained(at.notes.add):
        code = session.analyse(expression)
        reading = session.scope.read(code)
        if not afresh and (earlier := at.step.decisions.get(code.digest)) and _replay(at, earlier, reading):
            return earlier.value
        reading.begin()
        watch = capture.watch(session, Cell(expression, expression, code), reading, lambda what: None)
    try:
        value = bool(eval(expression, session.namespace))
    finally:
        with contained(at.notes.add):
            seen = watch.stop() if watch else None
    if seen and seen.fault:
        at.notes.add(seen.fault)
    elif seen and not session.interrupts.pending:
        with contained(at.notes.add), session.observer.quiet():
            blob = attempt.put(capture.save(Recording(), reading.changes(), seen, Collector(attempt), []))
            attempt.write(records.Decided(step=at.step.key, code=code.digest, blob=blob, value=value))
    return value


def _replay(at: Arrival, decision: records.Decided, reading: Reading) -> bool:
    recording = at.attempt.archive.recording(decision.blob)
    intact = partial(at.session.files.is_as_left_at, decision.seq)
    evidence = Evidence(decision.code, decision.at, decision.seq, recording.inputs, recording.wrote, intact)
    present = present_at(at.session, decision.code, at.options.ttl, reading)
    if not (recording.live or recording.obstacle or first_difference(evidence, present)):
        with suppress(Unrestorable):
            reading.restore(recording.manifest, at.attempt.journal.blobs)
            return True
    return False


def verify(at: Arrival, *, afresh: bool) -> None:
    for expression in at.options.check:
        if not holds(at, expression, afresh=afresh):
            if not at.session.interrupts.pending:  # its calls and checkpoints are from before the interrupt
                replayed = [] if afresh else [at.step.results[-1].seq]
                at.attempt.discard(records.Discarded(step=at.step.key, answers=replayed))
            raise CheckFailed(f'step "{at.cell.label}" failed its check: {expression}')
