"""`nb-durable check`: rehearses a resume in a new kernel, which can change no file and records nothing."""

from __future__ import annotations

import json
import os
import queue
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import platformdirs
from IPython.paths import get_ipython_dir
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager

from nb_durable.batch import files, kernels, parameters
from nb_durable.batch.commands.plans import folder_of
from nb_durable.batch.commands.terminal import Exit, put, put_json
from nb_durable.errors import DurableError, bad_input
from nb_durable.host.landlock import read_only_but_for
from nb_durable.host.tether import tether
from nb_durable.journal import open_store
from nb_durable.kernel.notebook.sources import Sources, code_cells, source_of, tags_of
from nb_durable.observe.places import within
from nb_durable.plan.views.text import one_line
from nb_durable.redact import redact
from nb_durable.results.opening import find_run
from nb_durable.runs import injection
from nb_durable.runs.archive import inspect
from nb_durable.runs.records import Json
from nb_durable.settings import load_settings

# How native code words a write that the system has refused.
_REFUSED = re.compile(r"(?i)permission ?(denied|error)|read-?only|unable to (open|create)|os error 13")


@dataclass
class Findings:
    run: str
    steps: list[Json] = field(default_factory=list)
    stop: Json | None = None  # the cell at which it ended early, and why
    failed: bool = False  # that cell raised
    unchecked: int = 0  # settled steps from there on

    @property
    def ok(self) -> bool:
        return not self.failed and all(step["replays"] for step in self.steps)

    def lines(self) -> Iterator[str]:
        yield f"Rehearsal of run {self.run[:8]}"
        for step in self.steps:
            if step["replays"]:
                yield f"  ✓ {step['step']} replays"
            else:
                yield f"  ▶ {step['step']} would execute again: {step['reason']}. {step['remedy']}"
        if stop := self.stop:
            yield f"{'Failed' if self.failed else 'Stopped'} at cell {stop['cell']} ({stop['label']}): {stop['why']}."
        if self.unchecked:
            yield f"Settled steps not checked: {self.unchecked}."
        elif self.ok:
            yield "Every settled step would replay."


def check(path: Path, run: str | None, kernel: str | None, name: str | None, *, as_json: bool) -> int:
    """`name`: a kernel asks, for the notebook that it knows by this name, in its own Python and folder."""
    notebook, name_given = files.read_notebook(path), name
    name = name or str(path.resolve())
    workspace = Path(name).parent if os.path.isabs(name) else Path.cwd().resolve()
    settings = load_settings(workspace)
    ref = open_store(settings).find(run) if run else find_run(path)
    with inspect(ref) as archive:
        queued, stored = archive.run.queued, archive.source()
        cwd = Path.cwd() if name_given else workspace / os.path.relpath(folder_of(archive), archive.workspace)
        settled = sum(any(not each.cheap for each in step.results[-1:]) for step in _steps(archive))
    if stored and (injected := injection.text_of(stored)):
        notebook = parameters.inject_text(notebook, injected)
    manager = KernelManager() if name_given else kernels.manager(kernel or (queued and queued.kernel) or kernels.name_in(notebook))
    if name_given:
        manager._kernel_spec = KernelSpec(argv=[sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"])
    settings = replace(settings, auto=settings.auto or bool(queued and queued.auto), journal=True, notebook=name)
    env = kernels.with_hash_seed(os.environ) if queued else dict(os.environ)
    findings = Findings(ref.id)
    with tempfile.TemporaryDirectory(prefix="nbd", ignore_cleanup_errors=True) as scratch:
        writable, report = _writable(os.path.realpath(scratch), str(workspace)), Path(scratch, "report")
        report.touch()
        order = {"verb": "rehearse", "settings": asdict(settings), "run": ref.id, "report": report, "writable": writable}
        with _kernel(manager, cwd, env, writable) as execute:
            cells = [{**cell, "outputs": [], "attachments": {}} for cell in code_cells(notebook)]
            _begin(execute, {**order, "content": {"cells": cells}})
            _execute_cells(execute, notebook, report, findings)
    findings.unchecked = max(settled - len(findings.steps), 0) if findings.stop else 0
    if as_json:
        put_json({**asdict(findings), "ok": findings.ok, "text": "\n".join(map(one_line, findings.lines()))})
    else:
        put("\n".join(map(one_line, findings.lines())))
    return Exit.COMPLETED if findings.ok else Exit.FAILED
