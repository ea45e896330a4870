"""A batch client's hold on a run, from before its first kernel to after its last."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from nb_durable.batch.files import Notebook
from nb_durable.errors import DurableError, DurableStop, Problem
from nb_durable.joining import choice as joining
from nb_durable.journal import NoRoom, RunRef, Store
from nb_durable.redact import redact_parameters
from nb_durable.runs import injection, runner
from nb_durable.runs.archive import Archive, inspect
from nb_durable.runs.attempt import RunWriter
from nb_durable.runs.model import Record, Run, Status
from nb_durable.runs.source import store_source
from nb_durable.settings import Settings

Objection = Callable[[DurableError], None]  # raises it, or warns under --force


@dataclass(frozen=True)
class Launch:
    """How a notebook is executed. All that a resume needs of it is stored with the run."""

    settings: Settings
    workspace: Path
    name: str
    cwd: Path
    kernel: str
    notebook: Notebook

    @property
    def label(self) -> str:
        return joining.parameters_label(injection.text_of(self.notebook))

    def queued(self) -> Record:
        moved = os.path.relpath(self.cwd, self.workspace) if self.cwd.drive == self.workspace.drive else str(self.cwd)
        args = redact_parameters(injection.values_of(self.notebook))
        return {"args": args, "parameters": self.label, "cwd": moved, "kernel": self.kernel, "auto": self.settings.auto}


def label_of(ref: RunRef, run: Run) -> str:
    """Of the parameters that the run was last given."""
    return str(run.queued.get("parameters", ref.meta.labels.get("parameters", "")))


def take(store: Store, launch: Launch, *, new: bool, object_to: Objection) -> tuple[Claim | None, joining.Choice]:
    """Claim the run that a headless kernel would join. There is none when the key has completed."""
    settings = launch.settings
    facts = (launch.label, settings.run_key, launch.queued()["args"], launch.notebook)
    request = joining.Request(launch.workspace, launch.name, True, *facts)
    if request.key and not new and (ref := joining.choose(store, settings, request).ref):
        with inspect(ref) as archive:
            if label_of(ref, archive.run) != launch.label:
                message = f'run {ref.id[:8]} began the key "{request.key}" with other parameters. Give the same ones.'
                object_to(DurableError(Problem.PARAMETERS_DIFFER, message))
    try:
        taken, choice = joining.take(store, settings, request, new=new)
    except DurableError as error:
        if error.problem is not Problem.ALREADY_COMPLETED:
            raise
        message = "another process had the run, and has just completed it. Run the command again for a fresh one."
        raise DurableError(Problem.IN_USE, message) from None
    return (Claim(launch, taken) if taken else None), choice


class Claim:
    def __init__(self, launch: Launch, archive: Archive) -> None:
        """Queues the owned run and lets its lock go, for the kernel to take."""
        self.ref, self.notes = archive.reader.ref, archive.reader.notes
        self.resumed = archive.run.attempt > 0
        self._launch, self._store, self._runner = launch, Store(launch.settings), runner.me()
        self.ticket: str = self._runner["ticket"]
        with closing(journal := joining.journal_of(archive)):
            runner.take_stop(self.ref)  # one that was meant for an earlier command
            try:
                source = store_source(journal, launch.notebook)
            except NoRoom as error:
                raise DurableStop(Problem.UNWRITABLE, f"{error}. Free some space, and run it again.") from None
            RunWriter(archive, self._store).record("queued", source=source, runner=self._runner, **launch.queued())

    def requeue(self) -> object:
        """After a kernel has died. Returns what is settled, which a step that merely runs again leaves equal."""
        archive = self._own()
        with closing(archive.reader):
            RunWriter(archive, self._store).record("queued", runner=self._runner, **self._launch.queued())
            return {
                key: (
                    bool(step.results),
                    {loop: checkpoint["done"] for loop, checkpoint in step.checkpoints.items()},
                    sum(1 for write in step.writes.values() if write.receipt),
                    sum(1 for _ in archive.reader.entries(step.log)),
                )
                for key, step in archive.run.steps.items()
            }

    def end(self, status: Status, error: Record | None) -> None:
        if self.ref.last()["type"] != "ended":  # the kernel may have got that far, and died before it could say so
            RunWriter(self._own(), self._store).end(status, error)

    def _own(self) -> Archive:
        return joining.own(self.ref, self.ticket)
