"""An opened run: its folded history, and the blobs that its records point to."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from nb_durable.journal import Journal, Reader, RunRef
from nb_durable.redact import redact_data
from nb_durable.runs import runner
from nb_durable.runs.history import fold
from nb_durable.runs.model import Run
from nb_durable.runs.recording import Output, Recording
from nb_durable.runs.records import Json, Record, Status
from nb_durable.runs.source import load_source
from nb_durable.secrets.keyring import Keyring

# Side logs, which are encrypted. `PRIVATE` has the fields that were kept out of the readable chain.
EVENTS, PRIVATE, KEYRING, SHARED_CALLS = "events", "private", "keyring", "shared"


class Archive:
    def __init__(self, reader: Reader, run: Run | None = None) -> None:
        self.reader = reader
        self.run = run or history(reader)
        self.workspace = str(reader.ref.meta.workspace)
        self._recordings: dict[str, Recording] = {}

    @property
    def journal(self) -> Journal:
        """Of a run that this process owns."""
        assert isinstance(self.reader, Journal)
        return self.reader

    def recording(self, blob: str) -> Recording:
        if blob not in self._recordings:
            self._recordings[blob] = Recording.decode(self.reader.blobs.get(blob), self.workspace)
        return self._recordings[blob]

    def remember(self, blob: str, recording: Recording) -> None:
        self._recordings[blob] = recording

    def forget(self, blobs: Iterable[str]) -> None:
        for blob in blobs:
            self._recordings.pop(blob, None)

    def outputs(self, recording: Recording) -> list[Output]:
        return json.loads(self.reader.blobs.get(recording.outputs)) if recording.outputs else []

    def source(self, *, guess: bool = False) -> dict[str, Any] | None:
        """The notebook that the latest attempt executed, if that was known."""
        return load_source(self.reader, self.run.source, guess=guess) if self.run.source else None


def chain_records(reader: Reader) -> list[Record]:
    """Each with its private fields. A crash may have left those of a record that was never made."""
    private = dict(map(json.loads, reader.entries(PRIVATE)))
    return [
        Record.decode({"seq": seq, **(stored | private[seq] if stored.get("private") else _redacted(stored))})
        for seq, stored in enumerate(reader.records)
    ]


def side_records(reader: Reader) -> Iterator[Record]:
    return (Record.decode(_redacted(json.loads(entry))) for entry in reader.entries(EVENTS))


def _redacted(stored: Json) -> Json:
    """An earlier release redacted less of errors and commands than reports may show."""
    return stored | {name: redact_data(stored[name]) for name in ("error", "what", "marks") if name in stored}


def history(reader: Reader) -> Run:
    run = fold(reader.ref.id, chain_records(reader), side_records(reader))
    for key, seq in reader.unannounced().items():  # the mirror never confirmed these intents, so no call was made
        for step in run.steps.values():
            if key in step.writes and step.writes[key].intent.seq == seq:
                del step.writes[key]
    run.drop_pruned(reader.blobs.has)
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
