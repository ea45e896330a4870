"""The commands `run` and `resume`."""

from __future__ import annotations

import logging
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from nbclient.exceptions import CellExecutionError, DeadKernelError
from nbformat import NotebookNode

from nb_durable.batch import documents, files, outcome, parameters
from nb_durable.batch.claim import Claim, Launch
from nb_durable.batch.client import DurableClient
from nb_durable.batch.console import Console
from nb_durable.batch.options import Options
from nb_durable.batch.plans import forecast
from nb_durable.batch.stopper import RunStopped, RunTimedOut
from nb_durable.batch.terminal import Exit, exit_for, put, put_json
from nb_durable.engine import joining
from nb_durable.engine.archive import inspect
from nb_durable.engine.plan import Plan
from nb_durable.errors import DurableError, Problem, Refusal
from nb_durable.journal import RunRef, Store
from nb_durable.redact import redact, redact_data
from nb_durable.settings import load_settings

_COLOURS = re.compile(r"\x1b\[[\d;]*m")
_LAST_WORDS = 2000  # bytes of a dead kernel's stderr


def run(path: Path, pairs: Iterable[tuple[str, str]], options: Options, **choice: Any) -> int:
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
    def __init__(self, ref: RunRef, launch: Launch, objections: list[DurableError], options: Options) -> None:
        super().__init__(_node(launch.notebook), **_traits(options))
        self._ref, self._launch, self._objections = ref, launch, objections

    def describe(self, cwd: Path) -> Launch:
        return self._launch

    def take(self, launch: Launch) -> Claim:
        for objection in self._objections:
            self.object_to(objection)
        return Claim(launch, joining.own(self._ref))


def resume(prefix: str, file: Path | None, options: Options, *, only_plan: bool) -> int:
    from nb_durable.batch import resuming

    _check_files(options, file)
    ref = Store(load_settings(Path.cwd())).find(prefix)
    with inspect(ref) as archive:
        resuming.require_unfinished(archive)
        if not only_plan:
            resuming.require_free(archive)
        launch = resuming.launch_of(archive, file, _input(options), options.kernel)
        plan = forecast(archive, launch.notebook, resuming=True)
        objections = list(resuming.objections(archive, launch, plan))
    if not only_plan:
        return _execute(_Resumer(ref, launch, objections, options), options)
    plan.notes += [f"A resume would stop with {objection}" for objection in objections]
    _present(plan, documents.of_plan(plan), "plan", options)
    return Exit.COMPLETED


def _node(notebook: files.Notebook) -> NotebookNode:
    assert isinstance(notebook, NotebookNode)
    return notebook


def _check_files(options: Options, notebook: Path | None) -> None:
    if options.mermaid and (options.json or options.stream):
        raise files.bad("mermaid", "--mermaid prints a diagram where --json and --stream print JSON. Choose one.")
    for field, path in (("output", options.output), ("summary", options.summary)):
        if path:
            files.check_writable(field, path)
    others = [os.path.realpath(path) for path in (notebook, options.output) if path]
    if options.summary and os.path.realpath(options.summary) in others and not files.is_device(options.summary):
        raise files.bad("summary", f"the summary would replace the notebook {options.summary}. Name another file.")


def _input(options: Options) -> dict[str, Any]:
    if options.input is None:
        return {}
    if not options.input.startswith("@"):
        return parameters.from_json(sys.stdin.buffer.read() if options.input == "-" else options.input)
    try:
        return parameters.from_json(Path(options.input[1:]).read_bytes())
    except OSError as error:
        raise files.bad("input", f"{options.input[1:]} cannot be read: {error.strerror}. Check the path.") from None


def _traits(options: Options) -> dict[str, Any]:
    same = ("force", "allow_repeat_writes", "restarts", "max_steps", "max_tokens", "max_cost")
    log = logging.Logger("nb-durable")  # what nbclient would log is said here in other words
    log.addHandler(logging.NullHandler())
    named = {"run_timeout": options.timeout, "kernel_name": options.kernel or "", "log": log}
    return {**{name: getattr(options, name) for name in same}, **named}


def _execute(client: DurableClient, options: Options) -> int:
    console = client.watcher = Console(client.nb, options)
    error: BaseException | None = None
    # The kernel echoes what its cells print to its own streams, where it would spoil ours.
    with tempfile.TemporaryFile() as stderr:
        try:
            client.execute(stdout=subprocess.DEVNULL, stderr=stderr)
        except (CellExecutionError, DeadKernelError, RunStopped, TimeoutError, Refusal) as raised:
            if client.status is None:  # it has no run to report on
                raise
            error = raised
        finally:
            console.close()
        if isinstance(error, DeadKernelError):
            stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - _LAST_WORDS))
            lines = stderr.read().decode(errors="replace").splitlines()
            for line in (line for line in lines if "[IPKernelApp] WARNING" not in line):
                console.note(line)
    if client.claim or not client.run_id:
        console.save()
    _report(client, options, error)
    if console.unsaved:
        console.note(f"{options.output} could not be written: {console.unsaved.strerror}.")
    return _exit_code(error) or (Exit.FAILED if console.unsaved else Exit.COMPLETED)


def _report(client: DurableClient, options: Options, error: BaseException | None) -> None:
    status, envelope = outcome.ending(error)
    args = redact_data(parameters.values_of(client.nb))
    document, plan = documents.bare(client.run_id, status, client.notebook_path or "", args), None
    if envelope:
        document["error"] = documents.Error(**envelope)  # type: ignore[typeddict-item]
    if client.run_id:
        try:
            ref = client.claim.ref if client.claim else Store(load_settings(Path.cwd())).find(client.run_id)
            with inspect(ref) as archive:
                plan = forecast(archive)
                if options.json or options.stream:
                    document = documents.of_run(archive)
        except Refusal as refusal:
            if not (error or refusal.problem is Problem.NO_SUCH_RUN):  # a key outlives its run
                raise
    if error:
        put(_explain(error), error=True)
    _present(plan, document, "result", options)
    if error and client.run_id:
        put(f"Run {client.run_id[:8]} {status}. Go on with `nb-durable resume {client.run_id[:8]}`.", error=True)


def _explain(error: BaseException) -> str:
    if refusal := outcome.refusal_in(error):
        return redact(str(refusal))
    if isinstance(error, CellExecutionError):
        return redact(_COLOURS.sub("", error.traceback)).strip()
    return f"Timed out: {error}" if isinstance(error, RunTimedOut) else f"{str(error)[:1].upper()}{str(error)[1:]}."


def _present(plan: Plan | None, document: Mapping[str, Any], kind: str, options: Options) -> None:
    from nb_durable.views import markdown, mermaid, text

    brief = f"The notebook {document['status']}."
    if options.stream:
        put_json({"type": kind, **document}, indent=None)
    elif options.json:
        put_json(document)
    elif options.mermaid:
        put(mermaid.as_mermaid(plan) if plan else "flowchart TD")
    else:
        put(text.as_text(plan, detail=options.verbose) if plan else brief)
    if options.summary:
        try:
            files.write(options.summary, markdown.as_markdown(plan) if plan else f"{brief}\n")
        except OSError as error:
            put(f"{options.summary} could not be written: {error.strerror}.", error=True)


def _exit_code(error: BaseException | None) -> int:
    if isinstance(error, RunStopped):
        return 128 + error.signal
    if isinstance(error, CellExecutionError) and error.ename == "KeyboardInterrupt":
        return Exit.INTERRUPTED
    refusal = outcome.refusal_in(error)
    # A mistake inside a cell is that cell's failure, not the command's usage.
    if refusal and (refusal is error or refusal.problem is not Problem.USAGE):
        return exit_for(refusal)
    return Exit.FAILED if error else Exit.COMPLETED
