"""An opened run: its folded history, and the blobs that its records point to."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nb_durable.journal import Reader, RunRef
from nb_durable.redact import redact_data
from nb_durable.runs import runner
from nb_durable.runs.history import fold
from nb_durable.runs.model import Record, Run, Status
from nb_durable.runs.recording import Output, Recording
from nb_durable.runs.source import load_source
from nb_durable.secrets.keyring import Keyring

# Side logs, which are encrypted. `PRIVATE` has the fields that were kept out of the readable chain.
EVENTS, PRIVATE, KEYRING = "events", "private", "keyring"


class Archive:
    def __init__(self, reader: Reader, run: Run | None = None) -> None:
        self.reader = reader
        self.run = run or history(reader)
        self.workspace = str(reader.ref.meta.workspace)
        self._recordings: dict[str, Recording] = {}

    def recording(self, blob: str) -> Recording:
        if blob not in self._recordings:
            self._recordings[blob] = Recording.decode(self.reader.blobs.get(blob), self.workspace)
        return self._recordings[blob]

    def remember(self, blob: str, recording: Recording) -> None:
        self._recordings[blob] = recording

    def outputs(self, recording: Recording) -> list[Output]:
        return json.loads(self.reader.blobs.get(recording.outputs)) if recording.outputs else []

    def source(self, *, guess: bool = False) -> dict[str, Any] | None:
        """The notebook that the latest attempt executed, if that was known."""
        return load_source(self.reader, self.run.source, guess=guess) if self.run.source else None


def whole_records(reader: Reader) -> list[Record]:
    """The chain, each record with its private fields. A crash may have left those of a record that was never made."""
    private = dict(map(json.loads, reader.entries(PRIVATE)))
    return [
        record | private[seq] if record.get("private") else _redacted(record)
        for seq, record in enumerate(reader.records)
    ]


def side_events(reader: Reader) -> Iterator[Record]:
    return map(_redacted, map(json.loads, reader.entries(EVENTS)))


def _redacted(record: Record) -> Record:
    """An earlier release redacted less of errors and commands than reports may show."""
    return record | {name: redact_data(record[name]) for name in ("error", "what", "marks") if name in record}


def history(reader: Reader) -> Run:
    run = fold(reader.ref.id, whole_records(reader), side_events(reader))
    for key, seq in reader.unannounced().items():  # the mirror never confirmed these intents, so no call was made
        for step in run.steps.values():
            if key in step.writes and step.writes[key].seq == seq:
                del step.writes[key]
    return run


@contextmanager
def inspect(ref: RunRef) -> Iterator[Archive]:
    """Open a run to look at it, changing no byte."""
    with ref.read() as reader, Keyring(reader.digest, reader.entries(KEYRING)).in_use():
        archive = Archive(reader)
        if ref.owner() is None:
            run = archive.run
            run.abandon()
            if run.status is Status.PENDING and not runner.is_starting(run.runner, reader.records[-1]["at"]):
                run.status = Status.STOPPED
        yield archive
