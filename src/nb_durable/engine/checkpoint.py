"""One loop's checkpoint: the step's changes so far, to be laid over a new execution of the code above the loop."""

from __future__ import annotations

import os
import time
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from nb_durable.engine import capture
from nb_durable.engine.attempt import Collector
from nb_durable.engine.decide import OUTSIDE_KINDS, kind_of, name_changes, shorten
from nb_durable.engine.frame import Frame
from nb_durable.engine.loop_code import Prefix
from nb_durable.engine.recording import Recording
from nb_durable.journal import NoRoom
from nb_durable.observe import Seen, file_version, same_version
from nb_durable.state import Reading, Unrestorable

if TYPE_CHECKING:
    from nb_durable.engine.visit import Visit


class Basis(NamedTuple):
    """The code down to a loop, and what that code read when the step began."""

    prefix: Prefix
    digest: str
    reading: Reading


class Checkpoint:
    def __init__(self, frame: Frame, visit: Visit, basis: Basis, loops_above: list[str]) -> None:
        self._frame, self._visit, self._basis = frame, visit, basis
        self._attempt, self._runtime = visit.attempt, visit.runtime
        self._name, self._above = str(len(loops_above)), list(loops_above)
        self._record = visit.step.checkpoints.get(self._name, {})
        self.done: int = self._record.get("done", 0)
        self._able = True
        self._body = self._runtime.analyse(basis.prefix.body)
        with self._runtime.observer.quiet():
            self._since = self._runtime.scope.read(self._body)
            self._since.begin()

    def _lineage(self, recording: Recording) -> str:
        """A constant that was left out of the code counts after all, if a function reads it."""
        names = sorted(name for name in self._basis.prefix.spare if f"var:{name}" in recording.inputs)
        facts = (self._basis.digest, self._above, [self._runtime.namespace.get(name) for name in names])
        return self._attempt.journal.digest(repr(facts).encode())

    def _seen(self) -> Seen:
        assert self._visit.watch
        return self._frame.with_inherited(self._visit.watch.peek())

    def obstacle(self) -> str | None:
        """Why the recorded checkpoint is of no use."""
        if self._visit.step.keep:
            return None
        record, ttl = self._record, self._visit.options.ttl
        workspace = self._attempt.archive.workspace
        with self._runtime.observer.quiet():
            recording = self._attempt.archive.recording(record["blob"])
            if record["lineage"] != self._lineage(recording):
                return "its code changed"
            if ttl is not None and time.time() - record["at"] > ttl:
                return "its checkpoint is too old"
            inputs = {key: t for key, t in recording.inputs.items() if key.partition(":")[2] not in recording.wrote}
            reading, ledger = self._basis.reading, self._runtime.ledger
            if changed := capture.changed(replace(recording, inputs=inputs), record["seq"], reading, ledger):
                return name_changes(changed, workspace)
            rewritten = self._seen().wrote
            for path, version in recording.wrote.items():
                # The interrupted iteration may have written it again, but the code above must not have undone it.
                if (path in rewritten or not os.path.exists(path)) and not same_version(version, file_version(path)):
                    return f"{shorten(path, workspace)} is not as the loop left it"
        return None

    def restore(self, items: str) -> None:
        frame, archive = self._frame, self._attempt.archive
        with self._runtime.observer.quiet():
            recording = archive.recording(self._record["blob"])
            if items != recording.items:
                raise Unrestorable("its first items are not the same")
            outputs = archive.outputs(recording)
            self._basis.reading.restore(recording.manifest, self._attempt.journal.blobs, over=True)
        frame.screen.show(outputs, clear=bool(outputs))
        frame.slots.counts.update(recording.counts)
        frame.deferred[:] = recording.deferred
        frame.inherit({k: t for k, t in recording.inputs.items() if kind_of(k) in OUTSIDE_KINDS}, recording.wrote)

    def save(self, done: int, total: int | None, items: str) -> None:
        if not self._able:
            return
        frame, attempt, basis = self._frame, self._attempt, self._basis
        with frame.stopping(), self._runtime.observer.quiet():
            changes = basis.reading.changes(drop={*self._visit.options.drop, *basis.prefix.spare}, completed=False)
            facts = Recording(items=items, counts=frame.slots.snapshot(), deferred=list(frame.deferred))
            sink = Collector(attempt)
            try:
                recording = capture.save(facts, changes, self._seen(), sink, frame.screen.outputs())
                obstacle = self._advanced(recording.live)
                blob = attempt.put(recording)
            except NoRoom as error:
                obstacle = str(error)
            if obstacle:
                self._able = False
                frame.notes.append(f"the loop makes no checkpoints: {obstacle}")
                return
            where = {"loop": self._name, "lineage": self._lineage(recording), "seq": attempt.run.seq}
            attempt.record(
                "checkpoint", step=frame.step.key, blob=blob, size=sink.size, done=done, total=total, **where
            )
            attempt.give_back()

    def _advanced(self, live: dict[str, str]) -> str | None:
        """A live value that the code above makes again is no loss, unless the iterations move it on."""
        if "" in live:
            return live[""]
        suspects = live.keys() - set(self._visit.options.drop) - (self._body.binds - self._body.reads)
        for name in self._since.changes(completed=False).names if suspects else ():
            if name in suspects:
                return f"`{name}` is {live[name]}, which cannot be saved (add `--drop {name}` if it need not be)"
        return None
