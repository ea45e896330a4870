"""Joins what `state` and `observe` saw of one execution into a recording."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from nb_durable import host
from nb_durable.analysis.cells import Cell
from nb_durable.analysis.strings import names_in_file
from nb_durable.observe import Seen, Watch, narrow_modules, small_texts
from nb_durable.runs.attempt import Collector
from nb_durable.runs.recording import Output, Recording
from nb_durable.session import credentials
from nb_durable.session.pinning import require_current
from nb_durable.session.session import Session
from nb_durable.session.set_order import hash_seed
from nb_durable.state import Changes, Reading


def watch(
    session: Session, cell: Cell, reading: Reading, on_mark: Callable[[str], None], specs: Iterable[str] = ()
) -> Watch:
    """Start watching the outside, with the files that the code's variables and text lead to."""
    digest = session.join().journal.digest
    started = session.observer.watch(digest=digest, on_mark=on_mark, on_read=partial(require_current, session))
    try:
        for path in reading.databases:
            started.add_file(path)
        for path in reading.modules:
            started.add_module(path)
        started.add_imports(cell.code.imports if cell.code else ())
        started.add_source(cell.python)
        started.add_values(map(session.namespace.get, reading.variables))
        started.add_handles(reading.handles)
        for spec in specs:
            started.add_watched(spec)
    except BaseException:
        started.stop()
        raise
    return started


def save(facts: Recording, changes: Changes, seen: Seen, sink: Collector, outputs: list[Output]) -> Recording:
    saved = changes.save(sink)
    names = changes.names_let_out([*seen.inputs, *seen.wrote], sent=seen.remote or bool(seen.commands))
    inputs = changes.inputs | seen.variables.remembered(changes.inputs) | names | seen.inputs
    in_files = (name for path, text in small_texts(seen.inputs).items() for name in names_in_file(path, text))
    inputs = changes.inputs_for(in_files) | inputs
    if changes.module_use and not seen.commands:  # another process may use any part of a module
        inputs |= narrow_modules(seen.inputs, *changes.module_use)
    return replace(
        facts,
        hash_seed=hash_seed(),
        inputs=inputs,
        wrote=seen.wrote,
        names=changes.names,
        obstacle=saved.obstacle or facts.obstacle or seen.fault,
        live=saved.live,
        manifest=saved.manifest,
        outputs=sink.put([json.dumps(outputs, default=str).encode()]) if outputs else None,
        blobs=sink.refs,
        machine=host.machine_id() if seen.commands else None,
        remote=seen.remote,
        knew_root=sink.workspace if seen.asked_for_folder else "",
        secrets=credentials.used_in(seen),
        installs=any(command.installs for command in seen.commands),
        failed_commands=[f"`{command.text}` exited {command.exit}" for command in seen.commands if command.exit][:3],
    )
