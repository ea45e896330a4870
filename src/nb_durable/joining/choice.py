"""Which run a kernel or a batch command joins."""

from __future__ import annotations

import ast
import shlex
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import xxhash

from nb_durable.errors import DurableError, Problem, Refusal
from nb_durable.joining import moving
from nb_durable.joining.lanes import is_completed, last_active, newest_by_lane
from nb_durable.joining.recognition import Match, last_seen, recognise
from nb_durable.joining.request import Request
from nb_durable.journal import Reader, RunRef, Sighting, Store
from nb_durable.runs import records, runner
from nb_durable.runs.archive import Archive, history, inspect
from nb_durable.runs.model import Run
from nb_durable.runs.records import Status
from nb_durable.secrets.released import released_redact
from nb_durable.settings import Settings
from nb_durable.units import age


@dataclass(frozen=True)
class Choice:
    ref: RunRef | None = None  # None: start a run
    completed: str | None = None  # the run that completed this key: execute nothing
    note: str | None = None
    notebook_id: str = ""  # for a run that starts, if the notebook has had one before


def parameters_label(cell: str) -> str:
    """Tells runs with different parameters apart, by the injected cell. Their order and their secrets do not count."""
    with suppress(SyntaxError, ValueError):  # runners differ in quotes and layout
        cell = ast.unparse(ast.parse(cell))
    lines = sorted(line for line in released_redact(cell).splitlines() if line.strip() and not line.startswith("#"))
    return xxhash.xxh3_64_hexdigest("\n".join(lines).encode()) if lines else ""


def choose(store: Store, settings: Settings, request: Request) -> Choice:
    """Say which run the request would join. Changes nothing."""
    matches = recognise(store, request)
    runs, note = [ref for match, refs in matches if match is Match.YES for ref in refs], None
    if not runs:
        runs, note = _resolve_doubts(settings, request, matches)
    choice = Choice(note=note, notebook_id=last_seen(runs).meta.notebook_id if runs else "")
    ref = _latest_for(runs, request)
    done = _completed_key(store, request, runs, [other for _, refs in matches for other in refs])
    if done and (ref is None or ref.id == done or is_completed(ref)):
        return Choice(completed=done)
    newest = next(iter(newest_by_lane(runs).values()), None)
    if newest and not newest.meta.notebook:  # too damaged to say whose it is
        return Choice(newest)
    if ref is None:
        return choice
    if is_completed(ref):
        return Choice(completed=ref.id) if request.key else choice
    if request.headless and not request.key and (note := _too_old(ref, settings)):
        return replace(choice, note=note)
    return replace(choice, ref=ref)


def take(store: Store, settings: Settings, request: Request, *, new: bool = False) -> tuple[Archive | None, Choice]:
    """Own the chosen run, or a new one. There is none to own when the request's key has completed."""
    with store.exclusive(request.workspace):
        choice = _afresh(store, request) if new else choose(store, settings, request)
        if choice.completed:
            return None, choice
        if choice.ref is None:
            first = records.Created(args=request.args).encode() | {"at": time.time()}
            known = Sighting(choice.notebook_id or uuid.uuid4().hex[:16])
            sighting = moving.sight(request.workspace, request.notebook, known)
            return Archive(store.create(request.workspace, request.notebook, request.labels, first, sighting)), choice
    return _own_for(store, choice.ref, request.workspace, request.notebook), choice


def adopt(store: Store, ref: RunRef, workspace: Path, notebook: str) -> None:
    """Give an unfinished run to a notebook, because the user says so. It comes before any that the notebook has."""
    with _own_for(store, ref, workspace, notebook).journal as journal:
        journal.rename(notebook, replace(journal.ref.meta.sighting, at=time.time(), adopted=time.time()))


def _own_for(store: Store, ref: RunRef, workspace: Path, notebook: str) -> Archive:
    if not store.lists_under(ref, workspace):
        own(ref).reader.close()  # any refusal comes before the move
        ref = store.bring(ref, workspace)
    archive = own(ref)
    try:
        moving.follow(archive.journal, notebook)
    except BaseException:
        archive.reader.close()
        raise
    return archive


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


def _afresh(store: Store, request: Request) -> Choice:
    """A fresh run overtakes the notebook's earlier ones. It is also the way on where they cannot be read."""
    with suppress(Refusal):
        if runs := [ref for match, refs in recognise(store, request) if match is Match.YES for ref in refs]:
            return Choice(notebook_id=last_seen(runs).meta.notebook_id)
    return Choice()


def _latest_for(runs: list[RunRef], request: Request) -> RunRef | None:
    """The one of a notebook's runs that the request is about. For a headless one, it may have completed."""
    latest = newest_by_lane(runs)
    if request.key:
        return latest.get(("run", request.key))
    if request.headless:
        return latest.get(("parameters", request.parameters))
    return next((ref for ref in latest.values() if not is_completed(ref)), None)


def _completed_key(store: Store, request: Request, runs: list[RunRef], all_runs: list[RunRef]) -> str | None:
    if not (key := request.key):
        return None
    ours = {ref.meta.notebook_id for ref in runs}
    if done := next(filter(None, (store.completed_key_of(notebook, key) for notebook in sorted(ours))), None):
        return done
    if not (done := store.completed_key(request.workspace, request.notebook, key)):
        return None
    namesakes = [ref for ref in all_runs if ref.meta.notebook == request.notebook and ref.meta.notebook_id not in ours]
    theirs = {store.completed_key_of(notebook, key) for notebook in {ref.meta.notebook_id for ref in namesakes}}
    return None if done in theirs.union(ref.id for ref in namesakes) else done


def _resolve_doubts(
    settings: Settings, request: Request, matches: list[tuple[Match, list[RunRef]]]
) -> tuple[list[RunRef], str | None]:
    """The runs to take for the notebook's own, and a note. A wrong guess costs only time, unless the run wrote."""
    note = None
    for match, runs in matches:
        if match is Match.NO:
            break
        if (ref := _latest_for(runs, request)) and (request.key or not is_completed(ref)):
            expired = request.headless and time.time() - last_active(ref) > settings.resume_within
            if expired and not request.key and ref.meta.notebook != request.notebook:
                continue
            if _wrote(ref):
                raise _ambiguous_owner(ref, request)
            if is_completed(ref):
                continue
            note = note or (
                f"Run {ref.id[:8]} of {ref.meta.notebook} is like this notebook, which starts a run of its own. "
                f"If they are the same notebook, run {_adopt_command(ref, request)}."
            )
        unfinished = (ref for ref in newest_by_lane(runs).values() if not is_completed(ref))
        if match is Match.LIKELY and not any(map(_wrote, unfinished)):
            return runs, None
    return [], note


def _wrote(ref: RunRef) -> bool:
    with inspect(ref) as archive:
        return archive.run.wrote


def _adopt_command(ref: RunRef, request: Request) -> str:
    if request.headless:
        return f"`nb-durable adopt {ref.id[:8]} {shlex.quote(request.notebook)}`"
    return f"`%durable adopt {ref.id[:8]}`"


def _ambiguous_owner(ref: RunRef, request: Request) -> DurableError:
    was = f"{ref.meta.notebook}{' from the mirror' if ref.came_from else ''}"
    same = "there is nothing left to do" if is_completed(ref) else f"run {_adopt_command(ref, request)}"
    return DurableError(
        Problem.OLD_RUN_WITH_WRITES,
        f"run {ref.id[:8]} of {was} wrote outside, and it cannot be told whether this is that notebook or another "
        f"one like it. If it is the same, {same}. If it is another, whose writes are still to be sent, start afresh "
        f"with {'`nb-durable run --new`' if request.headless else '`%durable new`'}.",
    )


def _too_old(ref: RunRef, settings: Settings) -> str | None:
    """Why a headless run is not joined unasked, if it is not."""
    with inspect(ref) as archive:
        run = archive.run
    idle = time.time() - run.advanced
    # A date far in the future came from a wrong clock, so the run may be of any age.
    if abs(idle) <= settings.resume_within or run.status is Status.RUNNING:
        return None
    short = ref.id[:8]
    why = f"has settled nothing for {age(idle)}" if idle > 0 else f"is dated {age(-idle)} in the future"
    if run.wrote:
        raise DurableError(
            Problem.OLD_RUN_WITH_WRITES,
            f"run {short} wrote outside and {why}. Finish it with "
            f"`nb-durable resume {short}`, or start afresh with `nb-durable run --new`. "
            "A scheduler can say which run it means with `--key` or NB_DURABLE_RUN_KEY.",
        )
    return f"Run {short} {why}, so a new run starts."
