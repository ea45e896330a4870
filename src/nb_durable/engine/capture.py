"""Joins what `state` and `observe` saw of one execution into a recording, and holds one against the present."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from nb_durable import host
from nb_durable.engine import credentials
from nb_durable.engine.attempt import Collector
from nb_durable.engine.cells import Cell
from nb_durable.engine.decide import OUTSIDE_KINDS, kind_of
from nb_durable.engine.files import Ledger
from nb_durable.engine.recording import Output, Recording
from nb_durable.observe import Seen, Watch
from nb_durable.state import Changes, Reading

if TYPE_CHECKING:
    from nb_durable.engine.runtime import Runtime


def watch(
    runtime: Runtime, cell: Cell, reading: Reading, on_mark: Callable[[str], None], specs: Iterable[str] = ()
) -> Watch:
    digest = runtime.join().journal.digest
    started = runtime.observer.watch(digest=digest, on_mark=on_mark, on_read=runtime.require_current)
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


def changed(recording: Recording, seq: int, reading: Reading, ledger: Ledger) -> list[str]:
    inputs = recording.inputs.items()
    inside = [key for key, token in inputs if kind_of(key) not in OUTSIDE_KINDS and reading.token(key) != token]
    return inside + ledger.changed(recording.inputs, seq)
