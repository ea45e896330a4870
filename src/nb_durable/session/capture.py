"""Joins what `state` and `observe` saw of one execution into a recording, and holds one against the present."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from nb_durable import host
from nb_durable.analysis.cells import Cell
from nb_durable.observe import Seen, Watch
from nb_durable.runs.attempt import Collector
from nb_durable.runs.recording import Output, Recording
from nb_durable.session import credentials
from nb_durable.state import Changes, Reading
from nb_durable.validity.file_versions import FileVersions
from nb_durable.validity.verdict import OUTSIDE_KINDS, kind_of

if TYPE_CHECKING:
    from nb_durable.session.session import Session


def watch(
    session: Session, cell: Cell, reading: Reading, on_mark: Callable[[str], None], specs: Iterable[str] = ()
) -> Watch:
    digest = session.join().journal.digest
    started = session.observer.watch(digest=digest, on_mark=on_mark, on_read=session.require_current)
    try:
        for path in reading.databases:
            started.add_file(path)
        started.add_handles(reading.handles)
        for path in reading.modules:
            started.add_module(path)
        started.add_imports(cell.code.imports if cell.code else ())
        started.add_source(cell.python)
        for spec in specs:
            started.add_watched(spec)
    except BaseException:
        started.stop()
        raise
    return started


def save(facts: Recording, changes: Changes, seen: Seen, sink: Collector, outputs: list[Output]) -> Recording:
    saved = changes.save(sink)
    return replace(
        facts,
        inputs=changes.inputs | seen.inputs,
        wrote=seen.wrote,
        names=changes.names,
        live=saved.live,
        manifest=saved.manifest,
        outputs=sink.put([json.dumps(outputs, default=str).encode()]) if outputs else None,
        blobs=sink.refs,
        machine=host.machine_id() if seen.commands else None,
        remote=seen.remote,
        secrets=credentials.used_in(seen),
        installs=any(command.installs for command in seen.commands),
        failed_commands=[f"`{command.text}` exited {command.exit}" for command in seen.commands if command.exit][:3],
    )


def changed(recording: Recording, seq: int, reading: Reading, files: FileVersions) -> list[str]:
    inputs = recording.inputs.items()
    inside = [key for key, token in inputs if kind_of(key) not in OUTSIDE_KINDS and reading.token(key) != token]
    return inside + files.changed(recording.inputs, seq)
