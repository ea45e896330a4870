"""One loop's checkpoint: the step's changes so far, to be laid over a new execution of the code above the loop."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING, Any, cast

from nb_durable.inside.checkpoints.basis import Basis
from nb_durable.inside.checkpoints.files import Carried, is_being_read
from nb_durable.inside.checkpoints.items import Items
from nb_durable.inside.context import CallContext
from nb_durable.journal import NoRoom
from nb_durable.observe import ABSENT, Act, Seen, file_begins_as, file_version, same_version
from nb_durable.runs.attempt import Collector
from nb_durable.runs.recording import Recording
from nb_durable.session import capture
from nb_durable.state import Unrestorable
from nb_durable.validity.verdict import OUTSIDE_KINDS, kind_of, name_changes, shorten

if TYPE_CHECKING:
    from nb_durable.steps.execution import StepExecution


class Checkpoint:
    def __init__(self, context: CallContext, visit: StepExecution, basis: Basis, number: int, loops_above: str) -> None:
        self._context, self._visit, self._basis = context, visit, basis
        self._attempt, self._session = visit.attempt, visit.session
        self._name, self._above = str(number), loops_above
        self._record = visit.step.checkpoints.get(self._name, {})
        self.done: int = self._record.get("done", 0)
        self.able = True
        self._body = self._session.analyse(basis.prefix.body)
        with self._session.observer.quiet():
            self._workspace = self._attempt.archive.workspace
            self._files = Carried(self._seen().wrote, self._session.namespace, self._workspace)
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
        names = sorted(name for name in self._basis.prefix.spare if f"var:{name}" in recording.inputs)
        facts = (self._basis.code.digest, self._above, [self._session.namespace.get(name) for name in names])
        return self._attempt.journal.digest(repr(facts).encode())

    def _seen(self) -> Seen:
        assert self._visit.watch
        return self._context.with_inherited(self._visit.watch.peek())

    def obstacle(self) -> str | None:
        """Why the recorded checkpoint is of no use."""
        record, ttl = self._record, self._visit.options.ttl
        with self._session.observer.quiet():
            recording = self._attempt.archive.recording(record["blob"])
            if self._visit.step.keep:
                return self._lost_file(recording)
            if record["lineage"] != self._lineage(recording):
                return "its code changed"
            if ttl is not None and time.time() - record["at"] > ttl:
                return "its checkpoint is too old"
            inputs = {key: t for key, t in recording.inputs.items() if key.partition(":")[2] not in recording.wrote}
            own = record["seq"] >= self._visit.first_seq  # of an earlier try, which began from the same state
            changed = [] if own else self._basis.changed(recording)
            if changed := changed + self._session.files.changed(inputs, record["seq"]):
                return name_changes(changed, self._workspace)
            return self._lost_file(recording)

    def _lost_file(self, recording: Recording) -> str | None:
        """What the finished iterations wrote must still be there, since they will not write it again."""
        files, carried = self._session.files, set(recording.carried)
        for path, version in recording.wrote.items():
            name = shorten(path, self._workspace)
            if not (
                version == ABSENT
                or (name in carried and self._is_as_at_the_start(path, recording))
                or file_begins_as(path, version)
                or files.follows_checkpoint(path, version, self._visit.step, self._record["seq"])
            ):
                return f"{name} is not as the loop left it"
        return None

    def _is_as_at_the_start(self, path: str, recording: Recording) -> bool:
        """Whether this execution has the file as the checkpoint's had it, so that putting it back loses nothing."""
        assert self._visit.watch
        files = self._visit.watch.files
        if (change := files.changes.get(path)) and (change.certain or change.before == ABSENT):
            return True
        found = files.reads.get(path)
        return same_version(
            recording.inputs.get(f"file:{path}", ""), found if isinstance(found, str) else file_version(path)
        )

    def restore(self, items: Items) -> None:
        context, archive = self._context, self._attempt.archive
        context.audit()
        with self._session.observer.quiet():
            recording = archive.recording(self._record["blob"])
            if items.summary() != recording.items:
                raise Unrestorable("its first items are not the same")
            outputs = archive.outputs(recording)
            extra = self._basis.reading.restore(recording.manifest, self._attempt.journal.blobs, over=True)
            self._put_back(cast(Any, extra.get("files", {})))
            self._visit.change_watch.checkpointed(self._name, recording.wrote, recording.carried)
        self._basis.put_back(cast(Any, extra.get("counters", {})))
        items.restored(extra)
        context.screen.show(outputs, clear=bool(outputs))
        context.slots.restore(recording.counts)
        context.deferred[:] = recording.deferred
        context.inherit({k: t for k, t in recording.inputs.items() if kind_of(k) in OUTSIDE_KINDS}, recording.wrote)

    def _put_back(self, contents: dict[str, bytes]) -> None:
        assert self._visit.watch
        for path in (os.path.join(self._workspace, name) for name in contents):
            if not self._visit.watch.files.knows(path):  # the skipped iterations would have been the first to use it
                self._visit.watch.add_file(path)
                self._visit.change_watch.changing(path, Act.APPEND)
        self._files.put_back(contents)

    def save(self, items: Items, total: int | None) -> None:
        context, attempt, basis = self._context, self._attempt, self._basis
        context.audit()
        with context.stopping(), self._session.observer.quiet():
            self._files.flush()
            contents = self._files.contents(self._visit.change_watch.copied)
            files = {shorten(path, self._workspace): data for path, data in contents.items()}
            extra = {"files": files, "counters": (counters := basis.counters()), **items.saved()}
            drop = {*self._visit.options.drop, *basis.prefix.spare}
            changes = basis.reading.changes(extra=extra, drop=drop, completed=False)
            facts = Recording(
                items=items.summary(),
                counts=context.slots.snapshot(),
                deferred=list(context.deferred),
                carried=[*files],
            )
            sink = Collector(attempt)
            try:
                recording = capture.save(facts, changes, self._seen(), sink, context.screen.outputs())
                if obstacle := self._advanced(recording.live, self._files.names(contents)):
                    return self.stop(obstacle)
                recording.names = sorted({*recording.names, *counters})
                blob = attempt.put(recording)
            except NoRoom as error:
                return self.stop(str(error))
            where = {"loop": self._name, "lineage": self._lineage(recording), "seq": attempt.run.seq}
            attempt.record(
                "checkpoint", step=context.step.key, blob=blob, size=sink.size, done=items.done, total=total, **where
            )
            self._visit.change_watch.checkpointed(self._name, recording.wrote, recording.carried)
            attempt.give_back()
        return None

    def stop(self, why: str) -> None:
        self.able = False
        self._context.note(f"the loop makes no checkpoints: {why}")

    def withdraw(self, why: str) -> None:
        """Even the checkpoint that it has made must not be used."""
        self.stop(why)
        if record := self._context.step.checkpoints.get(self._name):
            self._attempt.record("checkpoint", **{k: v for k, v in record.items() if k != "type"} | {"done": 0})

    def _advanced(self, live: dict[str, str], carried: set[str]) -> str | None:
        """A live value that the code above makes again is no loss, unless the iterations move it on."""
        if "" in live:
            return live[""]
        spared = carried.union(self._rewound, self._visit.options.drop, self._body.binds - self._body.reads)
        suspects = live.keys() - spared
        for name in self._since.changes(completed=False).names if suspects else ():
            if name in suspects:
                return f"`{name}` is {live[name]}, which cannot be saved (add `--drop {name}` if it need not be)"
        return None
