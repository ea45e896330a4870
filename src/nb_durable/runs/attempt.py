"""One kernel's share of a run: the only writer of its journal."""

from __future__ import annotations

import json
import platform
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from nb_durable import host
from nb_durable.errors import DurableStop, Problem
from nb_durable.joining.choice import journal_of
from nb_durable.journal import NoRoom, Store
from nb_durable.runs import history
from nb_durable.runs.archive import EVENTS, KEYRING, PRIVATE, Archive
from nb_durable.runs.model import Record, Status
from nb_durable.runs.recording import Recording
from nb_durable.runs.source import store_source
from nb_durable.secrets.keyring import Keyring

_WORTH_COMPACTING = 256 * 1024
# These quote errors, commands and source, which may hold a secret that no rule can tell.
_PRIVATE_FIELDS = ("error", "what", "marks", "label", "steps")


class RunWriter:
    """Appends to an owned run, and keeps its folded history in step."""

    def __init__(self, archive: Archive, store: Store) -> None:
        self.archive, self.run, self.journal = archive, archive.run, journal_of(archive)
        self._store = store
        self._keyring = Keyring(self.journal.digest, self.journal.entries(KEYRING), partial(self.journal.log, KEYRING))
        self.lock = threading.RLock()
        self.held: list[str] = []  # blobs that no record names and that a retry needs
        self.listener: Callable[[Record], None] = lambda record: None

    def record(self, kind: str, **fields: Any) -> None:
        """On disk when this returns."""
        public: tuple[object, ...] = (None, [], fields.get("step"))  # a named step has its name for a label
        private = {name: fields.pop(name) for name in _PRIVATE_FIELDS if fields.get(name) not in public}
        with self.lock:
            self._keyring.save()
            if private:
                fields["private"] = True
                self.journal.log(PRIVATE, entry := json.dumps([len(self.journal.records), private]).encode())
                private = json.loads(entry)[1]  # a copy, as a reader will find it
            try:
                self.journal.append({"type": kind, "at": round(time.time(), 3), **fields})
            finally:  # an interrupt may come between the append and here
                while self.run.seq < len(self.journal.records):
                    history.apply(self.run, self.journal.records[self.run.seq] | private)
            self.listener(self.journal.records[-1] | private)

    def event(self, kind: str, **fields: Any) -> None:
        """Survives the process at once, and a power cut moments later."""
        with self.lock:
            self._keyring.save()
            event = {"type": kind, "at": round(time.time(), 3), "seq": self.run.seq, **fields}
            self.journal.log(EVENTS, json.dumps(event, separators=(",", ":")).encode())
            history.note(self.run, event)
            self.listener(event)

    def end(self, status: Status, error: Record | None = None) -> None:
        """Say how the attempt ended, and let the run go."""
        meta = self.journal.ref.meta
        try:
            self.record("ended", status=status, **({"error": error} if error else {}))
            if status is Status.COMPLETED and "run" in meta.labels:
                self._store.complete_key(
                    meta.workspace, meta.notebook, meta.labels["run"], self.run.id, meta.notebook_id
                )
        finally:
            self.journal.close()


class Attempt(RunWriter):
    def begin(self, notebook: dict[str, Any] | None, steps: Iterable[tuple[str, str]], headless: bool) -> None:
        source = store_source(self.journal, notebook) if notebook else None
        facts = {"machine": host.machine_id(), "python": platform.python_version(), "headless": headless}
        self.record("attempt", source=source, steps=[list(step) for step in steps], **facts)
        self._keyring.adopt()

    def put(self, recording: Recording) -> str:
        recording.root = self.archive.workspace
        blob = self.journal.blobs.put(recording.encode())
        self.archive.remember(blob, recording)
        return blob

    def record_with(self, data: bytes, kind: str, **fields: Any) -> None:
        """A record with a blob that the run cannot go on without."""
        with self.lock:
            try:
                blob = self.journal.blobs.put([data])
            except NoRoom as error:
                raise DurableStop(Problem.UNWRITABLE, f"{error}. Free some space, and run the cell again.") from None
            self.record(kind, blob=blob, **fields)

    def discard(self, kind: str, key: str) -> None:
        """Forget a step's answers, calls and checkpoints; never its writes."""
        log = self.run.step(key).log
        self.record(kind, step=key)
        self.journal.drop_log(log)

    def give_back(self) -> None:
        """Free the space of superseded answers. Only after a record, which seals the events that decide them."""
        if self.run.dead < _WORTH_COMPACTING:
            return
        with self.lock:
            self.record("compacted")
            steps = self.run.steps.values()
            recordings = [result.blob for step in steps for result in step.results]
            recordings += [r["blob"] for step in steps for r in (*step.checkpoints.values(), *step.decisions.values())]
            live = {blob for ref in recordings for blob in (ref, *self.archive.recording(ref).blobs)}
            live |= {write.receipt for step in steps for write in step.writes.values() if write.receipt}
            self.journal.compact(live.union(self.held, filter(None, [self.run.source])))


class Collector:
    """A sink that notes what it stored, so that compaction knows what a recording needs."""

    def __init__(self, attempt: Attempt) -> None:
        self._blobs = attempt.journal.blobs
        self._before = self._blobs.written
        self.refs: list[str] = []

    def put(self, parts: Iterable[Any]) -> str:
        self.refs.append(self._blobs.put(parts))
        return self.refs[-1]

    @property
    def size(self) -> int:
        return self._blobs.written - self._before
