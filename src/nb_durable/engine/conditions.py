"""`--when` and `--check`: an expression's verdict is recorded, and stands while what it read is unchanged."""

from __future__ import annotations

import time

from nb_durable.engine import capture
from nb_durable.engine.attempt import Collector
from nb_durable.engine.cells import Cell
from nb_durable.engine.recording import Recording
from nb_durable.engine.visit import Visit
from nb_durable.state import Unrestorable


class CheckFailed(AssertionError):
    """A `--check` was false after the step's body."""


def holds(visit: Visit, expression: str, *, afresh: bool = False) -> bool:
    runtime, attempt = visit.runtime, visit.attempt
    code = runtime.analyse(expression)
    reading = runtime.scope.read(code)
    earlier = None if afresh else visit.step.decisions.get(code.digest)
    if earlier and (visit.options.ttl is None or time.time() - earlier["at"] <= visit.options.ttl):
        recording = attempt.archive.recording(earlier["blob"])
        if not (recording.live or capture.changed(recording, earlier["seq"], reading, runtime.ledger)):
            try:
                reading.restore(recording.manifest, attempt.journal.blobs)
                return bool(earlier["value"])
            except Unrestorable:
                pass  # so it is evaluated
    reading.begin()
    watch = capture.watch(runtime, Cell(expression, expression, code), reading, lambda what: None)
    try:
        value = bool(eval(expression, runtime.namespace))
    finally:
        seen = watch.stop()
    with runtime.observer.quiet():
        recording = capture.save(Recording(), reading.changes(), seen, Collector(attempt), [])
        facts = {"code": code.digest, "value": value, "seq": attempt.run.seq}
        attempt.record("decided", step=visit.step.key, blob=attempt.put(recording), **facts)
    return value


def verify(visit: Visit, *, afresh: bool) -> None:
    for expression in visit.options.check:
        if not holds(visit, expression, afresh=afresh):
            visit.attempt.discard("discarded", visit.step.key)
            raise CheckFailed(f'step "{visit.cell.label}" failed its check: {expression}')
