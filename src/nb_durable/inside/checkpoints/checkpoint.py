"""One loop's checkpoint: the step's changes so far, to be laid over a new execution of the code above the loop."""

from __future__ import annotations

import os
from functools import partial
from typing import Any, cast

from nb_durable.inputs import InputKind, is_outside, shorten
from nb_durable.inside.checkpoints.basis import Basis
from nb_durable.inside.checkpoints.files import Carried, is_being_read
from nb_durable.inside.checkpoints.items import Items
from nb_durable.inside.context import CallContext
from nb_durable.inside.step_start import StepStart
from nb_durable.journal import NoRoom
from nb_durable.observe import ABSENT, Act, file_begins_as, file_version, same_version
from nb_durable.runs import records
from nb_durable.runs.attempt import Collector
from nb_durable.runs.recording import Recording
from nb_durable.session import capture
from nb_durable.state import Unrestorable
from nb_durable.validity.check import Evidence, Present, first_difference


class Checkpoint:
    def __init__(self, context: CallContext, start: StepStart, basis: Basis, number: int, loops_above: str) -> None:
        assert start.body
        self._context, self._start, self._watch, self._basis = context, start, start.body, basis
        self._attempt, self._session = context.attempt, context.session
        self._name, self._above = str(number), loops_above
        self._record = context.step.checkpoints.get(self._name)
        self.done = self._record.done if self._record else 0
        self.able = True
        self._body = self._session.analyse(basis.prefix.body)
        with self._session.observer.quiet():
            self._workspace = self._attempt.archive.workspace
            self._files = Carried(self._watch.peek().wrote, self._session.namespace, self._workspace)
            self._files.flush()
            # A live value that is used only below the loop may hold what the iterations change.
            made = sorted(name for name in basis.code.binds if name in self._session.namespace)
            self._since = self._session.scope.read(self._session.analyse("\n".join([*made, basis.prefix.body])))
            self._since.begin()
            self._rewound = self._feeders()

    def _feeders(self) -> set[str]:
        """The iterators and files being read that only the loop's head uses: skipping items moves them on again."""
        sources = self._basis.prefix.sources or frozenset()
        found = {
            name
            for name, value in list(self._session.namespace.items())
            if sources and (is_being_read(value) or (name in sources and hasattr(type(value), "__next__")))
        }
        return found and found.difference(self._session.scope.read(self._body).variables)

    def _lineage(self, recording: Recording) -> str:
        """A constant that was left out of the code counts after all, if a function reads it."""
        names = sorted(name for name in self._basis.prefix.spare if InputKind.VARIABLE.key(name) in recording.inputs)
        facts = (self._basis.code.digest, self._above, [self._session.namespace.get(name) for name in names])
        return self._attempt.journal.digest(repr(facts).encode())

    def obstacle(self) -> str | None:
        """Why the recorded checkpoint is of no use."""
        record, session = self._record, self._session
        assert record
        with session.observer.quiet():
            recording = self._attempt.archive.recording(record.blob)
            inputs = recording.outside_inputs()
            if record.seq < self._start.first_seq:  # else it is an earlier try's, which began from the same state
                inputs |= {key: token for key, token in recording.inputs.items() if not is_outside(key)}
            intact = partial(self._is_intact, recording, record.seq)
            evidence = Evidence(record.lineage, record.at, record.seq, inputs, recording.wrote, intact)
            holds = partial(self._basis.holds, recording)
            present = Present(session.files, self._lineage(recording), self._start.options.ttl, holds)
            reason = first_difference(evidence, present, kept=bool(self._context.step.keep))
        return str(reason) if reason else None

    def _is_intact(self, recording: Recording, seq: int, path: str, version: str) -> bool:
        """What the finished iterations wrote must still be there, since they will not write it again."""
        return (
            version == ABSENT
            or (shorten(path, self._workspace) in recording.carried and self._is_as_at_the_start(path, recording))
            or file_begins_as(path, version)
            or self._session.files.follows_checkpoint(path, version, self._context.step, seq)
        )

    def _is_as_at_the_start(self, path: str, recording: Recording) -> bool:
        """Whether this execution has the file as the checkpoint's had it, so that putting it back loses nothing."""
        files = self._watch.outside.files
        if (change := files.changes.get(path)) and (change.certain or change.before == ABSENT):
            return True
        found = files.reads.get(path)
        return same_version(
            recording.inputs.get(InputKind.FILE.key(path), ""), found if isinstance(found, str) else file_version(path)
        )

    def restore(self, items: Items) -> None:
        context, archive = self._context, self._attempt.archive
        assert self._record
        context.audit()
        with self._session.observer.quiet():
            recording = archive.recording(self._record.blob)
            if items.summary() != recording.items:
                raise Unrestorable("its first items are not the same")
            outputs = archive.outputs(recording)
            extra = self._basis.reading.restore(recording.manifest, self._attempt.journal.blobs, over=True)
            self._put_back(cast(Any, extra.get("files", {})))
            self._watch.logs.write_again(cast(Any, extra.get("logs", {})))
            self._watch.file_changes.checkpointed(self._name, recording.wrote, recording.carried)
        self._basis.put_back(cast(Any, extra.get("counters", {})))
        items.restored(extra)
        context.screen.show(outputs, clear=bool(outputs))
        context.counter.restore(recording.counts)
        context.reset_deferred(recording.deferred)
        context.inherit({k: t for k, t in recording.inputs.items() if is_outside(k)}, recording.wrote)

    def _put_back(self, contents: dict[str, bytes]) -> None:
        for path in (os.path.join(self._workspace, name) for name in contents):
            if not self._watch.outside.files.knows(path):  # the skipped iterations would have been the first to use it
                self._watch.outside.add_file(path)
                self._watch.file_changes.changing(path, Act.APPEND)
        self._files.put_back(contents)

    def is_disturbed(self) -> bool:
        return bool(self._watch.disturbed())

    def save(self, items: Items, total: int | None) -> None:
        context, attempt, basis = self._context, self._attempt, self._basis
        context.audit()
        with context.stopping(), self._session.observer.quiet():
            self._files.flush()
            contents = self._files.contents(self._watch.file_changes.copied)
            files = {shorten(path, self._workspace): data for path, data in contents.items()}
            extra = {"files": files, "counters": (counters := basis.counters()), **items.saved()}
            extra["logs"] = self._watch.logs.written()
            drop = {*self._start.options.drop, *basis.prefix.spare}
            changes = self._watch.own_changes(lambda: basis.reading.changes(extra=extra, drop=drop, completed=False))
            facts = Recording(
                items=items.summary(),
                counts=context.counter.snapshot(),
                deferred=list(context.deferred),
                carried=[*files],
            )
            sink = Collector(attempt)
            try:
                recording = capture.save(facts, changes, self._watch.peek(), sink, context.screen.outputs())
                if obstacle := recording.obstacle or self._advanced(recording.live, self._files.names(contents)):
                    return self.stop(obstacle)
                recording.names = sorted({*recording.names, *counters})
                blob = attempt.put(recording)
            except NoRoom as error:
                return self.stop(str(error))
            context.note_start()
            self._write(self._lineage(recording), blob, sink.size, items.done, total)
            self._watch.file_changes.checkpointed(self._name, recording.wrote, recording.carried)
            attempt.compact_if_worthwhile()
        return None

    def _write(self, lineage: str, blob: str, size: int, done: int, total: int | None) -> None:
        step, loop = self._context.step.key, self._name
        self._attempt.write(
            records.Checkpointed(step=step, loop=loop, lineage=lineage, blob=blob, size=size, done=done, total=total)
        )

    def stop(self, why: str) -> None:
        self.able = False
        self._context.notes.add(f"the loop makes no checkpoints: {why}")

    def withdraw(self, why: str) -> None:
        """Even the checkpoint that it has made must not be used."""
        self.stop(why)
        if record := self._context.step.checkpoints.get(self._name):
            self._write(record.lineage, record.blob, record.size, 0, record.total)

    def _advanced(self, live: dict[str, str], carried: set[str]) -> str | None:
        """A live value that the code above makes again is no loss, unless the iterations move it on."""
        spared = carried.union(self._rewound, self._start.options.drop, self._body.binds - self._body.reads)
        suspects = live.keys() - spared
        for name in self._since.changes(completed=False).names if suspects else ():
            if name in suspects:
                return f"`{name}` is {live[name]}, which cannot be saved (add `--drop {name}` if it need not be)"
        return None
