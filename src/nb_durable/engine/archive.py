"""An opened run: its folded history, and the blobs that its records point to."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nb_durable.engine import runner
from nb_durable.engine.history import fold
from nb_durable.engine.recording import Output, Recording
from nb_durable.engine.run import Run, Status
from nb_durable.journal import Journal, Reader, RunRef
from nb_durable.redact import secret_values

EVENTS = "events"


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

    def source(self) -> dict[str, Any] | None:
        """The notebook that the latest attempt executed, if that was known."""
        if self.run.source is None:
            return None
        text = self.reader.blobs.get(self.run.source).decode()
        for value, stand_in in _secret_stand_ins():
            text = text.replace(stand_in, value)
        notebook: dict[str, Any] = json.loads(text)
        return notebook


def history(reader: Reader) -> Run:
    run = fold(reader.ref.id, reader.records, map(json.loads, reader.entries(EVENTS)))
    for key, seq in reader.unannounced().items():  # the mirror never confirmed these intents, so no call was made
        for step in run.steps.values():
            if key in step.writes and step.writes[key].seq == seq:
                del step.writes[key]
    return run


@contextmanager
def inspect(ref: RunRef) -> Iterator[Archive]:
    """Open a run to look at it, changing no byte."""
    with ref.read() as reader:
        archive = Archive(reader)
        if ref.owner() is None:
            run = archive.run
            run.abandon()
            if run.status is Status.PENDING and not runner.is_starting(run.runner, reader.records[-1]["at"]):
                run.status = Status.STOPPED
        yield archive


def store_source(journal: Journal, notebook: dict[str, Any]) -> str:
    """Store a notebook without its outputs."""
    blank: dict[str, Any] = {"outputs": [], "execution_count": None}
    cells = [{**cell, **blank} if cell.get("cell_type") == "code" else cell for cell in notebook["cells"]]
    metadata = {name: value for name, value in notebook.get("metadata", {}).items() if name != "widgets"}
    text = json.dumps({**notebook, "cells": cells, "metadata": metadata})
    for value, stand_in in _secret_stand_ins():
        text = text.replace(value, stand_in)
    return journal.blobs.put([text.encode()])


def _secret_stand_ins() -> list[tuple[str, str]]:
    return [(json.dumps(value)[1:-1], f"[redacted:{name}]") for name, value in secret_values().items()]
