"""What a resume executes, and its reasons to refuse: NBD-0010 to 0013, 0016 and 0017."""

from __future__ import annotations

import json
import re
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from jupyter_client.manager import KernelManager

from nb_durable.batch import kernels, parameters
from nb_durable.batch.claim import Launch, label_of
from nb_durable.batch.commands.plans import folder_of
from nb_durable.batch.files import Notebook, as_current, read_notebook
from nb_durable.errors import DurableError, Problem, bad_input
from nb_durable.inputs import PATH_KINDS, InputKey, InputKind, Inputs, kind_of, name_changes, shorten, subject_of
from nb_durable.joining.choice import parameters_label
from nb_durable.kernel.notebook.sources import Sources, code_cells, source_of, tags_of
from nb_durable.kernel.notebook.state import PARAMETERS
from nb_durable.plan.model import Plan
from nb_durable.redact import redact_data, redact_parameters
from nb_durable.runs import injection, runner
from nb_durable.runs.archive import Archive
from nb_durable.runs.records import Status
from nb_durable.runs.source import STAND_IN
from nb_durable.secrets.recognise import REDACTED
from nb_durable.settings import load_settings

_FILE_KINDS = PATH_KINDS | {InputKind.WATCH}


def require_unfinished(archive: Archive) -> None:
    if archive.run.status is Status.COMPLETED:
        message = f"run {archive.run.id[:8]} has nothing left to do. Start a fresh one with `nb-durable run`."
        raise DurableError(Problem.ALREADY_COMPLETED, message)


def require_free(archive: Archive) -> None:
    """An owner on another machine may be dead, which only the wait to own the run will tell."""
    runner.admit(archive.run.id, archive.run.runner, None)
    if archive.reader.ref.local_owner():
        archive.reader.ref.lock(1.0).close()


def launch_of(archive: Archive, file: Path | None, given: Mapping[str, Any], kernel: str | None) -> Launch:
    run, meta, stored = archive.run, archive.reader.ref.meta, archive.source(guess=True)
    if file:
        notebook = read_notebook(file)
        if stored and (injected := injection.text_of(stored)):
            parameters.place(notebook, injected)
    elif stored:
        notebook = as_current(stored, f"the source of run {run.id[:8]}")
    else:
        raise bad_input(
            "notebook", f"run {run.id[:8]} never learnt its notebook's source. Give it with `--notebook FILE`."
        )
    if not _has_injected_cell(archive) and label_of(archive.reader.ref, run) not in _own_labels(notebook):
        parameters.inject(notebook, run.args)  # papermill's injected cell is in no file, so only its values are stored
    parameters.inject(notebook, given, keep=True)
    cwd = folder_of(archive)
    if not cwd.is_dir():
        message = (
            f"run {run.id[:8]} executes in {cwd}, which is gone. If it has moved, first run "
            f"`nb-durable adopt {run.id[:8]} NOTEBOOK` with the notebook's new path. If not, bring that folder back."
        )
        raise bad_input("run", message)
    auto = bool(run.queued and run.queued.auto) or any(step.auto for step in run.steps.values())
    settings = replace(load_settings(meta.workspace), journal=True, auto=auto, run_key=None)
    kernel = kernel or (run.queued and run.queued.kernel) or kernels.name_in(notebook)
    return Launch(settings, meta.workspace, meta.notebook, cwd, kernel, notebook)


def _has_injected_cell(archive: Archive) -> bool:
    """Only a batch command stores the notebook as it was executed."""
    return bool(archive.run.queued and (stored := archive.source()) and injection.text_of(stored))


def _own_labels(notebook: Notebook) -> list[str]:
    """A kernel takes any cell that begins like the injected one for that, so it may be one of the notebook's own."""
    return [parameters_label(text) for text in map(source_of, code_cells(notebook)) if text.startswith(PARAMETERS)]


def objections(archive: Archive, launch: Launch, plan: Plan, *, from_file: bool) -> Iterator[DurableError]:
    stored = archive.source()
    if not from_file and (names := _unconfirmed_secrets(archive)):
        message = (
            f"the notebook's code held the value of ${', $'.join(names)}, which is never stored and is not known to be "
            "the same now. Set it as it was, or give the code with `--notebook FILE`."
        )
        yield DurableError(Problem.PARAMETERS_DIFFER, message)
    if stored and (number := _first_difference(stored, launch.notebook)):
        message = f"code cell {number} is not as the run stored it. Leave out `--notebook` to execute what is stored."
        yield DurableError(Problem.NOTEBOOK_CHANGED, message)
    if changed := _changed_files(plan, archive.workspace):
        yield DurableError(Problem.FILES_CHANGED, f"{name_changes(changed, archive.workspace)} since the run read it.")
    if upgrades := _upgrades(archive, launch):
        yield DurableError(Problem.LIBRARIES_CHANGED, f"{'; '.join(upgrades[:5])}.")
    if complaint := _other_parameters(archive, launch):
        yield DurableError(Problem.PARAMETERS_DIFFER, complaint)


def _unconfirmed_secrets(archive: Archive) -> list[str]:
    stored = archive.source()
    sources = map(source_of, code_cells(stored)) if stored else ()
    return sorted({name for source in sources for name, _ in STAND_IN.findall(source)})


def _first_difference(stored: Notebook, notebook: Notebook) -> int | None:
    """Comments and layout aside."""
    sources = Sources()

    def gist(cell: dict[str, Any]) -> object:
        parsed = sources.cell(source_of(cell))
        return parsed.digest or parsed.source, parsed.options, "skip-execution" in tags_of(cell)

    def same(old: dict[str, Any], new: dict[str, Any]) -> bool:
        pieces = STAND_IN.split(source_of(old))[::3]  # any text may stand where a secret was left out
        fits = len(pieces) > 1 and re.fullmatch("(?s:.+)".join(map(re.escape, pieces)), source_of(new))
        return bool(fits) or gist(old) == gist(new)

    sides = ([c for c in code_cells(side) if injection.INJECTED not in tags_of(c)] for side in (stored, notebook))
    pairs = enumerate(zip_longest(*sides), 1)
    return next((number for number, (old, new) in pairs if not (old and new and same(old, new))), None)


def _changed_files(plan: Plan, workspace: str) -> list[InputKey]:
    """A file that one of the run's steps makes is no input of the run: that step makes it again."""
    made = {path for row in plan.rows for path in row.files}
    keys = dict.fromkeys(key for row in plan.rows for key in row.changed if kind_of(key) in _FILE_KINDS)
    return [key for key in keys if shorten(subject_of(key), workspace) not in made]


def _upgrades(archive: Archive, launch: Launch) -> list[str]:
    recordings = (archive.recording(step.results[-1].blob) for step in archive.run.steps.values() if step.results)
    inputs = (item for recording in recordings for item in recording.inputs.items())
    before = {key: token for key, token in inputs if _is_version(key, token)}
    now = _versions(kernels.manager(launch.kernel), launch.cwd, list(before)) if before else {}
    changed = [key for key, token in now.items() if token != before[key] and _is_version(key, token)]
    return [f"{subject_of(key) or 'Python'} was {before[key]} and is {now[key]}" for key in changed]


def _is_version(key: InputKey, token: str) -> bool:
    """A missing library has none. It is no upgrade, as the notebook may be about to install it."""
    return kind_of(key) is InputKind.PYTHON or (kind_of(key) is InputKind.LIBRARY and token[:1].isdigit())


def _versions(manager: KernelManager, cwd: Path, keys: list[InputKey]) -> Inputs:
    """Asks the kernel's Python, which need not be this one. If it cannot say, the steps find out by themselves."""
    argv, env = kernels.python_of(manager)
    if not argv:
        return {}
    try:
        command = [*argv, "-m", "nb_durable.kernel.versions", *keys]
        done = subprocess.run(command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
        return dict(json.loads(done.stdout.splitlines()[-1]))
    except (OSError, ValueError, IndexError, subprocess.TimeoutExpired):
        return {}


def _other_parameters(archive: Archive, launch: Launch) -> str | None:
    values, stored = injection.values_of(launch.notebook), redact_data(archive.run.args)
    if missing := parameters.redacted_names(values):
        example = json.dumps(dict.fromkeys(missing, "…"), ensure_ascii=False)
        return f"the run keeps no secret parameter, so give {', '.join(missing)} again: `--input '{example}'`."
    ref, shown = archive.reader.ref, redact_parameters(values)
    other = sorted(name for name in {*stored, *shown} if stored.get(name, ...) not in (shown.get(name, ...), REDACTED))
    if values and other:
        return f"the run was given other values for {', '.join(other)}. See `nb-durable show {ref.id[:8]}`."
    # A cell made from the stored values may not be exact, which its digest tells.
    if values and not _has_injected_cell(archive) and label_of(ref, archive.run) != launch.label:
        return "the run's parameters could not be stored exactly. Give them to `nb-durable run`, which joins it."
    return None
