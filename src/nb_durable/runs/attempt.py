"""One kernel's share of a run: the only writer of its journal."""

from __future__ import annotations

import json
import platform
import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any

from nb_durable import host
from nb_durable.errors import DurableStop, Problem
from nb_durable.journal import NoRoom, Store
from nb_durable.runs import history, records
from nb_durable.runs.archive import EVENTS, KEYRING, PRIVATE, Archive
from nb_durable.runs.recording import Recording
from nb_durable.runs.records import Json, Record, Status
from nb_durable.runs.source import store_source
from nb_durable.runs.superseded import live_blobs
from nb_durable.secrets.keyring import Keyring

_WORTH_COMPACTING = 256 * 1024
# These quote errors, commands and source, which may hold a secret that no rule can tell.
_PRIVATE_FIELDS = ("error", "what", "marks", "label", "steps", "appended")


class RunWriter:
    """Appends to an owned run, and keeps its folded history in step."""

    def __init__(self, archive: Archive, store: Store) -> None:
        self.archive, self.run, self.journal = archive, archive.run, archive.journal
        self._store = store
        self._keyring = Keyring(self.journal.digest, self.journal.entries(KEYRING), partial(self.journal.log, KEYRING))
        self.lock = threading.RLock()
        self.listeners: list[Callable[[Record], None]] = []

    def write(self, record: Record) -> None:
        """A synced record is on disk when this returns. Any other survives the process, and a power cut soon after."""
        with self.lock:
            self._keyring.save()
            record.at, record.seq = round(time.time(), 3), self.run.seq
            if record.synced:
                self._append(record)
            else:
                self.journal.log(EVENTS, json.dumps(record.encode(), separators=(",", ":")).encode())
                history.apply(self.run, record, chained=False)
            for listener in self.listeners:
                listener(record)

    def _append(self, record: Record) -> None:
        stored = record.encode()
        del stored["seq"]  # the chain numbers its records itself
        public: tuple[object, ...] = (None, [], stored.get("step"))  # a named step has its name for a label
        if private := {name: stored.pop(name) for name in _PRIVATE_FIELDS if stored.get(name) not in public}:
            stored["private"] = True
            self.journal.log(PRIVATE, json.dumps([record.seq, private]).encode())
        try:
            self.journal.append(stored)
        finally:  # an interrupt may come between the append and here
            if self.run.seq < len(self.journal.records):
                history.apply(self.run, record, chained=True)

    def end(self, status: Status, error: Json | None = None) -> None:
        """Say how the attempt ended, and let the run go."""
        meta = self.journal.ref.meta
        try:
            self.write(records.Ended(status=status, error=error))
            if status is Status.COMPLETED and "run" in meta.labels:
                self._store.complete_key(
                    meta.workspace, meta.notebook, meta.labels["run"], self.run.id, meta.notebook_id
                )
        finally:
            self.journal.close()


class Attempt(RunWriter):
    _held: Sequence[str] = ()

    def begin(self, notebook: dict[str, Any] | None, steps: Iterable[tuple[str, str]], headless: bool) -> None:
        source = store_source(self.journal, notebook) if notebook else None
        machine, python, named = host.machine_id(), platform.python_version(), [list(step) for step in steps]
        self.write(records.AttemptBegan(source=source, steps=named, machine=machine, python=python, headless=headless))
        self._keyring.adopt()

    def put(self, recording: Recording) -> str:
        recording.root = self.archive.workspace
        blob = self.journal.blobs.put(recording.encode())
        self.archive.remember(blob, recording)
        return blob

    def write_receipt(self, step: str, write: str, data: bytes) -> None:
        with self.lock:
            try:
                blob = self.journal.blobs.put([data])
            except NoRoom as error:
                raise DurableStop(Problem.UNWRITABLE, f"{error}. Free some space, and run the cell again.") from None
            self.write(records.Receipt(step=step, write=write, blob=blob))

    def write_checkpoint(self, record: records.Checkpointed) -> None:
        step = self.run.step(record.step)
        before = {each.blob for each in step.checkpoints.values()}
        self.write(record)
        self.archive.forget(before - {each.blob for each in step.checkpoints.values()})

    def discard(self, record: records.Discarded) -> None:
        log = self.run.step(record.step).log
        self.write(record)
        self.journal.drop_log(log)

    def hold(self, blobs: Sequence[str]) -> None:
        """Keep these through compaction although no record names them: a retry needs them."""
        self._held = blobs

    def compact_if_worthwhile(self) -> None:
        """Free the space of discarded records. Only after a synced record, which seals the others that decide them."""
        if self.run.dead >= _WORTH_COMPACTING:
            self.write(records.Compacted())
            self.compact()

    def compact(self, pruning: Collection[int] = ()) -> int:
        """`pruning`: the seqs of results that go as well. Returns the bytes freed."""
        with self.lock:
            freed = self.journal.compact(live_blobs(self.archive, pruning).union(self._held), thorough=bool(pruning))
            self.run.drop_pruned(self.journal.blobs.has)
            return freed


class Collector:
    """A sink that notes what it stored, so that compaction knows what a recording needs."""

    def __init__(self, attempt: Attempt) -> None:
        self._blobs, self.workspace = attempt.journal.blobs, attempt.archive.workspace
        self._before = self._blobs.written
        self.refs: list[str] = []

    def put(self, parts: Iterable[Any]) -> str:
        self.refs.append(self._blobs.put(parts))
        return self.refs[-1]

    @property
    def size(self) -> int:
        return self._blobs.written - self._before
