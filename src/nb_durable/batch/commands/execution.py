"""The commands `run` and `resume`."""

from __future__ import annotations

import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nbclient.exceptions import CellExecutionError, DeadKernelError
from nbformat import NotebookNode

from nb_durable.batch import files, parameters
from nb_durable.batch.claim import Claim, Launch
from nb_durable.batch.client import DurableClient
from nb_durable.batch.commands.console import Console
from nb_durable.batch.commands.options import RunOptions
from nb_durable.batch.commands.terminal import Exit, put
from nb_durable.batch.stopper import RunStopped
from nb_durable.errors import DurableError, Refusal, bad_input
from nb_durable.joining import choice as joining
from nb_durable.journal import Store, open_store
from nb_durable.runs.archive import inspect
from nb_durable.settings import load_settings

_STDERR_TAIL = 2000  # bytes of a dead kernel's stderr


def run(path: Path, pairs: Iterable[tuple[str, str]], options: RunOptions, **choice: Any) -> int:
    _check_files(options, path)
    notebook = files.read_notebook(path)
    given = _input(options) | {name: parameters.typed(text) for name, text in pairs}
    parameters.inject(notebook, given)
    resources = {"metadata": {"path": str(path.resolve().parent)}}
    client = DurableClient(_node(notebook), notebook_path=str(path), resources=resources, **choice, **_traits(options))
    if unknown := parameters.undeclared(notebook, given):
        put(f"Warning: no cell tagged `parameters` names {', '.join(unknown)}.", error=True)
    return _execute(client, options)


class _Resumer(DurableClient):
    def __init__(self, run: str, launch: Launch, objections: list[DurableError], options: RunOptions) -> None:
        super().__init__(_node(launch.notebook), **_traits(options))
        self._run, self._launch, self._objections = run, launch, objections

    def describe(self, cwd: Path) -> Launch:
        return self._launch

    def take(self, store: Store, launch: Launch) -> Claim:
        for objection in self._objections:
            self.object_to(objection)
        return Claim(store, launch, joining.own(store.find(self._run)))


def resume(prefix: str, file: Path | None, options: RunOptions, *, only_plan: bool) -> int:
    from nb_durable.batch.commands import documents, report, resuming
    from nb_durable.batch.commands.plans import forecast

    _check_files(options, file)
    ref = open_store(load_settings(Path.cwd())).find(prefix)
    with inspect(ref) as archive:
        resuming.require_unfinished(archive)
        if only_plan:
            archive.reader.verify_if_quick()
        else:
            resuming.require_free(archive)
        launch = resuming.launch_of(archive, file, _input(options), options.kernel)
        plan = forecast(archive, launch.notebook, resuming=True)
        objections = list(resuming.objections(archive, launch, plan, from_file=file is not None))
    if not only_plan:
        return _execute(_Resumer(ref.id, launch, objections, options), options)
    plan.notes += [f"A resume would stop with {objection}" for objection in objections]
    report.present(plan, documents.of_plan(plan), "plan", options, [])
    return Exit.COMPLETED


def _node(notebook: files.Notebook) -> NotebookNode:
    assert isinstance(notebook, NotebookNode)
    return notebook


def _check_files(options: RunOptions, notebook: Path | None) -> None:
    if options.mermaid and (options.json or options.stream):
        raise bad_input("mermaid", "--mermaid prints a diagram where --json and --stream print JSON. Choose one.")
    for field, path in (("output", options.output), ("summary", options.summary)):
        if path:
            files.check_writable(field, path)
    others = [os.path.realpath(path) for path in (notebook, options.output) if path]
    if options.summary and os.path.realpath(options.summary) in others and not files.is_device(options.summary):
        raise bad_input("summary", f"the summary would replace the notebook {options.summary}. Name another file.")


def _input(options: RunOptions) -> dict[str, Any]:
    if options.input is None:
        return {}
    if not options.input.startswith("@"):
        return parameters.from_json(sys.stdin.buffer.read() if options.input == "-" else options.input)
    try:
        return parameters.from_json(Path(options.input[1:]).read_bytes())
    except OSError as error:
        raise bad_input("input", f"{options.input[1:]} cannot be read: {error.strerror}. Check the path.") from None


def _traits(options: RunOptions) -> dict[str, Any]:
    same = ("force", "allow_repeat_writes", "restarts", "max_steps", "max_tokens", "max_cost")
    log = logging.Logger("nb-durable")  # what nbclient would log is said here in other words
    log.addHandler(logging.NullHandler())
    named = {"run_timeout": options.timeout, "kernel_name": options.kernel or "", "log": log}
    return {**{name: getattr(options, name) for name in same}, **named}


def _execute(client: DurableClient, options: RunOptions) -> int:
    console = client.watcher = Console(client.nb, options)
    error: BaseException | None = None
    # The kernel echoes what its cells print to its own streams, where it would spoil ours.
    with tempfile.TemporaryFile() as stderr:
        try:
            client.execute(stdout=subprocess.DEVNULL, stderr=stderr)
        except (CellExecutionError, DeadKernelError, RunStopped, TimeoutError, Refusal) as raised:
            if client.status is None and isinstance(raised, Refusal):  # it has no run to report on
                raise
            error = raised
        finally:
            console.close()
        if isinstance(error, DeadKernelError):
            stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - _STDERR_TAIL))
            lines = stderr.read().decode(errors="replace").splitlines()
            for line in (line for line in lines if "[IPKernelApp] WARNING" not in line):
                console.note(line)
    if client.claim or (client.status and not client.run_id):
        console.save()
    from nb_durable.batch.commands import report

    report.conclude(client, options, error)
    if console.unsaved:
        console.note(f"{options.output} could not be written: {console.unsaved.strerror}.")
    return report.exit_code(error) or (Exit.FAILED if console.unsaved else Exit.COMPLETED)
