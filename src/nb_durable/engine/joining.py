"""Which run a kernel or a batch command joins, and which runs may be pruned."""

from __future__ import annotations

import ast
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import xxhash

from nb_durable.engine import runner
from nb_durable.engine.archive import Archive, history, inspect
from nb_durable.engine.run import Record, Run, Status
from nb_durable.engine.units import age
from nb_durable.errors import DurableError, Problem, Refusal
from nb_durable.journal import Fate, Journal, Reader, RunRef, Store
from nb_durable.secrets.released import released_redact
from nb_durable.settings import Settings, keeping_most

_WEEK = 7 * 24 * 3600


@dataclass(frozen=True)
class Request:
    workspace: Path
    notebook: str  # its path, or a name that stands for it
    headless: bool
    parameters: str = ""  # see `parameters_label`
    key: str | None = None
    args: dict[str, Any] = field(default_factory=dict)  # the parameters, to show
    content: dict[str, Any] | None = None  # the notebook as saved, where it is known

    @property
    def labels(self) -> dict[str, str]:
        if self.key:
            return {"run": self.key, "parameters": self.parameters}
        return {"parameters": self.parameters} if self.headless else {}


@dataclass(frozen=True)
class Choice:
    ref: RunRef | None = None  # None: start a run
    completed: str | None = None  # the run that completed this key: execute nothing
    note: str | None = None


def parameters_label(cell: str) -> str:
    """Tells runs with different parameters apart, by the injected cell. Their order and their secrets do not count."""
    with suppress(SyntaxError, ValueError):  # runners differ in quotes and layout
        cell = ast.unparse(ast.parse(cell))
    lines = sorted(line for line in released_redact(cell).splitlines() if line.strip() and not line.startswith("#"))
    return xxhash.xxh3_64_hexdigest("\n".join(lines).encode()) if lines else ""


def status_of(ref: RunRef) -> Status:
    """From the head alone, so that a thousand runs list quickly."""
    last = _last(ref)
    if last.get("type") == "ended":
        return Status(last["status"])
    if last.get("type") in ("created", "queued") and runner.is_starting(last.get("runner"), last["at"]):
        return Status.PENDING
    return Status.RUNNING if ref.owner() is not None else Status.STOPPED


@dataclass(frozen=True)
class Summary:
    """A line in the list of runs."""

    id: str
    status: Status
    notebook: str
    started: float
    finished: float | None
    size: int
    fault: str | None


def summarise(ref: RunRef) -> Summary:
    try:
        last, fault = ref.last(), None
    except Refusal as refusal:
        last, fault = {}, str(refusal)
    finished = last["at"] if last.get("type") == "ended" else None
    return Summary(ref.id, status_of(ref), ref.meta.notebook, ref.meta.created, finished, ref.size(), fault)


def summaries(store: Store, workspace: Path | None = None, limit: int | None = 20) -> list[Summary]:
    return [summarise(ref) for ref in store.runs(workspace)[:limit]]


def choose(store: Store, settings: Settings, request: Request) -> Choice:
    """Say which run the request would join. Changes nothing."""
    done = request.key and store.completed_key(request.workspace, request.notebook, request.key)
    heads = _heads(candidates := _candidates(store, request))
    keyed = heads.get(("run", request.key)) if request.key else None
    if done and (keyed is None or keyed.id == done or _completed(keyed)):
        return Choice(completed=done)
    if candidates and not candidates[0].meta.notebook:  # too damaged to say whose it is
        return Choice(candidates[0])
    if request.key:
        return Choice(completed=keyed.id) if keyed and _completed(keyed) else Choice(keyed)
    if not request.headless:
        return Choice(next((ref for ref in heads.values() if not _completed(ref)), None))
    ref = heads.get(("parameters", request.parameters))
    return Choice() if ref is None or _completed(ref) else _unless_stale(ref, settings)


def take(store: Store, settings: Settings, request: Request, *, new: bool = False) -> tuple[Archive | None, Choice]:
    """Own the chosen run, or a new one. There is none to own when the request's key has completed."""
    with store.exclusive(request.workspace):
        choice = Choice() if new else choose(store, settings, request)
        if choice.completed:
            return None, choice
        if choice.ref is None:
            first = {"type": "created", "at": time.time(), "args": request.args}
            return Archive(store.create(request.workspace, request.notebook, request.labels, first)), choice
    archive = own(choice.ref)
    if choice.ref.meta.notebook != request.notebook:
        journal_of(archive).rename(request.notebook)
    return archive, choice


def own(ref: RunRef, ticket: str | None = None) -> Archive:
    """Take an unfinished run's lock. A refusal comes before any repair, so it changes no byte.

    `ticket` is that of the batch command on whose behalf it is taken.
    """
    folded: list[Run] = []

    def accept(reader: Reader) -> None:
        folded.append(history(reader))
        if folded[-1].status is Status.COMPLETED:
            raise DurableError(Problem.ALREADY_COMPLETED, f"run {ref.id[:8]} is finished. Run the notebook afresh.")
        runner.admit(ref.id, folded[-1].runner, ticket)

    return Archive(ref.own(accept=accept), folded[-1])


def journal_of(archive: Archive) -> Journal:
    assert isinstance(archive.reader, Journal)
    return archive.reader


def prune(store: Store, settings: Settings, *, gc: bool = False) -> list[RunRef]:
    notebooks: dict[tuple[str, str], list[RunRef]] = {}
    for ref in store.runs():
        if not ref.fault:  # what it claims must not overtake a real run
            notebooks.setdefault((str(ref.meta.workspace), ref.meta.notebook), []).append(ref)
    joinable = {ref.id for refs in notebooks.values() for ref in _joinable(refs, settings)}

    def fate(ref: RunRef) -> Fate:
        if ref.id in joinable:
            return Fate.JOINABLE
        recent = not _completed(ref) and time.time() - _last_heard(ref) < _WEEK
        return Fate.RECENT_FAILURE if recent else Fate.OTHER

    return store.prune(fate, gc=gc)


def _joinable(refs: list[RunRef], settings: Settings) -> Iterable[RunRef]:
    unfinished = [ref for ref in _heads(refs).values() if not _completed(ref)]
    for ref in unfinished:
        expires = _lane(ref)[0] == "parameters" and ref is not unfinished[0]
        if not expires or time.time() - _last_heard(ref) < keeping_most(settings, ref.meta.workspace).resume_within:
            yield ref


def _lane(ref: RunRef) -> tuple[str, str]:
    labels = ref.meta.labels
    return next(((name, labels[name]) for name in ("run", "parameters") if name in labels), ("interactive", ""))


def _heads(refs: Iterable[RunRef]) -> dict[tuple[str, str], RunRef]:
    """The newest run of each lane, newest first. One that a fresh start has overtaken is never joined again."""
    heads: dict[tuple[str, str], RunRef] = {}
    for ref in refs:
        heads.setdefault(_lane(ref), ref)
    return heads


def _last(ref: RunRef) -> Record:
    """A run whose head cannot be trusted counts as unfinished, so that joining it reports the fault."""
    try:
        return ref.last()
    except Refusal:
        return {}


def _completed(ref: RunRef) -> bool:
    last = _last(ref)
    return last.get("type") == "ended" and last["status"] == Status.COMPLETED


def _last_heard(ref: RunRef) -> float:
    return float(_last(ref).get("at", ref.meta.created))


def _unless_stale(ref: RunRef, settings: Settings) -> Choice:
    with inspect(ref) as archive:
        run = archive.run
    idle = time.time() - run.advanced
    if idle <= settings.resume_within or run.status is Status.RUNNING:
        return Choice(ref)
    short = ref.id[:8]
    if run.wrote:
        raise DurableError(
            Problem.OLD_RUN_WITH_WRITES,
            f"run {short} wrote outside and has settled nothing for {age(idle)}. Finish it with "
            f"`nb-durable resume {short}`, or start afresh with `nb-durable run --new`. "
            "A scheduler can say which run it means with `--key` or NB_DURABLE_RUN_KEY.",
        )
    return Choice(note=f"Run {short} has settled nothing for {age(idle)}, so a new run starts.")


def _candidates(store: Store, request: Request) -> list[RunRef]:
    """The notebook's runs, under its present name or one that it had before."""
    refs = store.runs(request.workspace)
    # A run whose meta is unreadable may be this notebook's: joining it says what is wrong.
    own_runs = [ref for ref in refs if ref.meta.notebook == request.notebook or (ref.fault and not ref.meta.notebook)]
    if request.content is None or any(not _completed(ref) for ref in own_runs):
        return own_runs
    orphans = (ref for ref in refs if os.path.isabs(ref.meta.notebook) and not os.path.exists(ref.meta.notebook))
    marks = _landmarks(request.content)
    since = own_runs[0].meta.created if own_runs else 0
    for ref in _heads(ref for ref in orphans if ref.meta.created > since).values():
        if not _completed(ref) and _was(ref, marks):
            return [other for other in refs if other.meta.notebook == ref.meta.notebook]
    return own_runs


def _was(ref: RunRef, marks: list[set[str]]) -> bool:
    """Whether most of the cells that the run stored stand in this notebook, by id or by text."""
    try:
        with inspect(ref) as archive:
            before = _landmarks(archive.source() or {"cells": []})
    except Refusal:
        return False
    present = set().union(*marks)
    return 2 * sum(bool(cell & present) for cell in before) > len(before)


def _landmarks(notebook: dict[str, Any]) -> list[set[str]]:
    cells = ((cell.get("id") or "", "".join(cell.get("source", ""))) for cell in notebook["cells"])
    # Short ids such as "1" are typed by tools, and say nothing about which notebook this is.
    return [{text, name if len(name) >= 8 else text} for name, text in cells if "%%step" in text or len(text) > 40]
