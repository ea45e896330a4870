"""`--when` and `--check`: an expression's verdict is recorded, and stands while what it read is unchanged."""

from __future__ import annotations

import time
from contextlib import suppress

from nb_durable.analysis.cells import Cell
from nb_durable.faults import contained
from nb_durable.runs.attempt import Collector
from nb_durable.runs.recording import Recording
from nb_durable.session import capture
from nb_durable.state import Unrestorable
from nb_durable.steps.execution import StepExecution
from nb_durable.units import is_expired


class CheckFailed(AssertionError):
    """A `--check` was false after the step's body."""


def holds(visit: StepExecution, expression: str, *, afresh: bool = False) -> bool:
    session, attempt, watch = visit.session, visit.attempt, None
    with contained(visit.frame.note):
        code = session.analyse(expression)
        reading = session.scope.read(code)
        earlier = None if afresh else visit.step.decisions.get(code.digest)
        if earlier and not is_expired(earlier["at"], visit.options.ttl, time.time()):
            recording = attempt.archive.recording(earlier["blob"])
            if not (recording.live or capture.changed(recording, earlier["seq"], reading, session.files)):
                with suppress(Unrestorable):  # then it is evaluated
                    reading.restore(recording.manifest, attempt.journal.blobs)
                    return bool(earlier["value"])
        reading.begin()
        watch = capture.watch(session, Cell(expression, expression, code), reading, lambda what: None)
    try:
        value = bool(eval(expression, session.namespace))
    finally:
        seen = None
        with contained(visit.frame.note):
            seen = watch.stop() if watch else None
    if seen and not session.interrupts.pending:
        with contained(visit.frame.note), session.observer.quiet():
            recording = capture.save(Recording(), reading.changes(), seen, Collector(attempt), [])
            facts = {"code": code.digest, "value": value, "seq": attempt.run.seq}
            attempt.record("decided", step=visit.step.key, blob=attempt.put(recording), **facts)
    return value


def verify(visit: StepExecution, *, afresh: bool) -> None:
    for expression in visit.options.check:
        if not holds(visit, expression, afresh=afresh):
            if not visit.session.interrupts.pending:  # its calls and checkpoints are from before the interrupt
                visit.attempt.discard("discarded", visit.step.key)
            raise CheckFailed(f'step "{visit.cell.label}" failed its check: {expression}')
