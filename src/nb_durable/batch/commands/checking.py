"""`nb-durable check`: rehearses a resume in a new kernel, which can change no file and records nothing."""

from __future__ import annotations

import json
import os
import queue
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import platformdirs
from IPython.paths import get_ipython_dir
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager

from nb_durable.batch import files, kernels, parameters
from nb_durable.batch.commands.terminal import Exit, put, put_json
from nb_durable.batch.files import Notebook
from nb_durable.host.landlock import read_only_but_for
from nb_durable.host.tether import tether
from nb_durable.inputs import shorten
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

# How native code words a write that the system has refused, and how `input` fails.
_REFUSED = re.compile(
    r"(?i)permission ?(denied|error)|read-?only (file|database|mode)|unable to (open|create)|os error 13"
    r"|StdinNotImplemented"
)
_MOST_FILES = 50_000  # that are compared after each cell, the nearest first
Execute = Callable[..., Json]


@dataclass
class Findings:
    run: str
    steps: list[Json] = field(default_factory=list)
    stop: Json | None = None  # the cell at which it ended early, and why
    failed: bool = False  # that cell raised, or changed a file after all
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


def check(path: Path, run: str | None, kernel: str | None, known_as: str | None, *, as_json: bool) -> int:
    """`known_as`: a kernel asks, in its own Python and folder, about the notebook that it knows by this name."""
    notebook, name = files.read_notebook(path), known_as or str(path.resolve())
    workspace = Path(name).parent if os.path.isabs(name) else Path.cwd().resolve()
    settings = load_settings(workspace)
    with inspect(ref := open_store(settings).find(run) if run else find_run(path)) as archive:
        queued, stored = archive.run.queued, archive.source()
        steps = [step for step in archive.run.steps.values() if archive.run.has(step)]
    if stored and (injected := injection.text_of(stored)):
        parameters.place(notebook, injected)
    if known_as:
        manager, cwd = KernelManager(), Path.cwd()
        manager._kernel_spec = KernelSpec(argv=[sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"])
    else:
        manager = kernels.manager(kernel or (queued and queued.kernel) or kernels.name_in(notebook))
        cwd = workspace / (queued.cwd if queued else "")
    settings = replace(settings, auto=settings.auto or bool(queued and queued.auto), journal=True, notebook=name)
    cells = [{**cell, "attachments": {}} for cell in code_cells(notebook)]
    order = {"settings": asdict(settings), "run": ref.id, "content": {"cells": cells}}
    env, findings = kernels.with_hash_seed(os.environ) if queued else dict(os.environ), Findings(ref.id)
    with tempfile.TemporaryDirectory(prefix="nbd", ignore_cleanup_errors=True) as scratch:
        writable, report = _writable(scratch, workspace), Path(scratch, "report")
        report.touch()
        with (
            read_only_but_for([*writable, os.devnull]) as restrict,
            _kernel(manager, cwd, env, writable[0], restrict) as execute,
        ):
            call = kernels.order("rehearse", {**order, "report": report, "writable": writable})
            kernels.check_answer(execute("", silent=True, user_expressions=call), manager.kernel_name)
            unguarded = None if restrict else _Unguarded(workspace, [*writable, str(settings.state_dir)])
            _execute_cells(execute, notebook, report, findings, unguarded)
    if findings.stop:
        settled = sum(not result.cheap for step in steps for result in step.results[-1:])
        findings.unchecked = max(settled - len(findings.steps), 0)
    text = "\n".join(map(one_line, findings.lines()))
    put_json({**asdict(findings), "ok": findings.ok, "text": text}) if as_json else put(text)
    return Exit.COMPLETED if findings.ok else Exit.FAILED


def _writable(scratch: str, workspace: Path) -> list[str]:
    """The scratch folder, and what libraries need in order to work at all."""
    own = map(os.path.realpath, ("/dev", "/proc", platformdirs.user_cache_dir(), get_ipython_dir()))
    home = str(workspace.resolve())
    return [os.path.realpath(scratch), *(each for each in own if not (within(each, home) or within(home, each)))]


@contextmanager
def _kernel(
    manager: KernelManager, cwd: Path, env: dict[str, str], scratch: str, restrict: Callable[[], None] | None
) -> Iterator[Execute]:
    quiet = subprocess.DEVNULL
    manager.connection_file = os.path.join(scratch, "kernel.json")
    if os.name == "posix":
        manager.transport, manager.ip = "ipc", os.path.join(scratch, "k")
    spec = manager.kernel_spec
    assert spec
    env |= {"PYTHONDONTWRITEBYTECODE": "1", **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), scratch)}
    no_history = ["--HistoryManager.hist_file=:memory:"] * any("ipykernel" in word for word in spec.argv)
    manager.start_kernel(
        cwd=str(cwd), env=env, extra_arguments=no_history, preexec_fn=restrict, stdout=quiet, stderr=quiet
    )
    client = manager.client()

    def execute(code: str, **options: Any) -> Json:
        request = client.execute(code, allow_stdin=False, stop_on_error=False, **options)
        while manager.is_alive():
            with suppress(queue.Empty):
                if (reply := client.get_shell_msg(timeout=0.05))["parent_header"].get("msg_id") == request:
                    return dict(reply["content"])
        return {"status": "error", "ename": "DeadKernel", "evalue": "the kernel died"}

    try:
        with tether(getattr(manager.provisioner, "pgid", None)):
            client.start_channels(iopub=False, stdin=False, hb=False)
            yield execute
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


class _Unguarded:
    """A folder that the system cannot keep native code from changing, so it is compared after each cell."""

    def __init__(self, folder: Path, ignored: list[str]) -> None:
        self._folder, self._ignored = str(folder), ignored
        self._before = dict(islice(self._stamps(), _MOST_FILES))

    def change(self) -> str | None:
        now = dict(islice(self._stamps(), _MOST_FILES))
        path = min((path for path, _ in now.items() ^ self._before.items()), default=None)
        return path and (
            f"{redact(shorten(path, self._folder))} was changed while it executed. On this system a rehearsal cannot "
            "hold native code back, so look at that file, and move the code that writes it into a step"
        )

    def _stamps(self) -> Iterator[tuple[str, tuple[int, int] | None]]:
        folders = [self._folder]
        for folder in folders:  # which grows
            with suppress(OSError), os.scandir(folder) as listing:
                # Jupyter saves notebooks meanwhile, and tools keep their own files under a dot.
                for entry in (each for each in listing if each.name[0] != "." and not each.name.endswith(".ipynb")):
                    if not entry.is_dir(follow_symlinks=False):
                        status = os.lstat(entry.path)
                        yield entry.path, (status.st_size, status.st_mtime_ns)
                    elif entry.path not in self._ignored and not os.path.exists(os.path.join(entry, "pyvenv.cfg")):
                        folders.append(entry.path)
                        yield entry.path, None


def _execute_cells(
    execute: Execute, notebook: Notebook, report: Path, findings: Findings, unguarded: _Unguarded | None
) -> None:
    copies: list[Json] = []  # that stand in for files opened to append to
    with report.open(encoding="utf-8") as told:
        for number, cell in enumerate(notebook["cells"], 1):
            if not code_cells({"cells": [cell]}) or "skip-execution" in tags_of(cell):
                continue
            reply, why = execute(source := source_of(cell)), None
            for facts in map(json.loads, told.readlines()):
                findings.steps += [facts] * ("step" in facts)
                copies += [facts] * ("copy" in facts)
                why = facts.get("stop", why)
            grown = (copy["of"] for copy in copies if os.path.getsize(copy["copy"]) != copy["size"])
            why = next((f"it would append to {name}" for name in grown), why)
            if unguarded and (change := unguarded.change()):
                why, findings.failed = change, True
            if not why and reply["status"] != "ok":
                why = redact(f"{reply.get('ename')}: {reply.get('evalue')}")[:500]
                if _REFUSED.search(why):
                    why = f"a rehearsal may neither change a file nor ask for input ({why})"
                elif "raises-exception" in tags_of(cell):
                    continue
                else:
                    findings.failed = True
            if why:
                findings.stop = {"cell": number, "label": Sources().cell(source).label, "why": why}
                return
