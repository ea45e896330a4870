"""Reserves a run for a batch client, from before its first kernel starts until its last has ended."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from nb_durable.batch.files import Notebook
from nb_durable.errors import DurableError, DurableStop, Problem
from nb_durable.joining import choice as joining
from nb_durable.joining.lanes import has_ended
from nb_durable.joining.request import Request
from nb_durable.journal import NoRoom, RunFolder, Store
from nb_durable.redact import redact_parameters
from nb_durable.runs import injection, records, runner
from nb_durable.runs.archive import Archive, inspect
from nb_durable.runs.attempt import RunWriter
from nb_durable.runs.model import Run
from nb_durable.runs.records import Json, Status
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

    @property
    def args(self) -> Json:
        return redact_parameters(injection.values_of(self.notebook))

    def queued(self, command: records.Runner, source: str | None = None) -> records.Queued:
        cwd = os.path.relpath(self.cwd, self.workspace) if self.cwd.drive == self.workspace.drive else str(self.cwd)
        return records.Queued(
            runner=command,
            source=source,
            args=self.args,
            parameters=self.label,
            cwd=cwd,
            kernel=self.kernel,
            auto=self.settings.auto,
        )


def label_of(ref: RunFolder, run: Run) -> str:
    """Of the parameters that the run was last given."""
    given = run.queued.parameters if run.queued else None
    return ref.meta.labels.get("parameters", "") if given is None else given


def take(store: Store, launch: Launch, *, new: bool, object_to: Objection) -> tuple[Claim | None, joining.Choice]:
    """Claim the run that a headless kernel would join. There is none when the key has completed."""
    settings = launch.settings
    facts = (launch.label, settings.run_key, launch.args, launch.notebook)
    request = Request(launch.workspace, launch.name, True, *facts)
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
    return (Claim(store, launch, taken) if taken else None), choice


class Claim:
    def __init__(self, store: Store, launch: Launch, archive: Archive) -> None:
        """Queues the owned run and lets its lock go, for the kernel to take."""
        self.ref, self.notes = store.ref_at(archive.reader.ref.folder), archive.reader.notes
        self.resumed = archive.run.attempt > 0
        self._launch, self._store, self._runner = launch, store, runner.me()
        self.ticket: str = self._runner["ticket"]
        with closing(journal := archive.journal):
            runner.take_stop(self.ref)  # one that was meant for an earlier command
            try:
                source = store_source(journal, launch.notebook)
            except NoRoom as error:
                raise DurableStop(Problem.UNWRITABLE, f"{error}. Free some space, and run it again.") from None
            RunWriter(archive, self._store).write(launch.queued(self._runner, source))

    def requeue(self) -> object:
        """After a kernel has died. Returns what is settled, which a step that merely runs again leaves equal."""
        archive = self._own()
        with closing(archive.reader):
            RunWriter(archive, self._store).write(self._launch.queued(self._runner))
            return {
                key: (
                    bool(step.results),
                    {loop: checkpoint.done for loop, checkpoint in step.checkpoints.items()},
                    sum(1 for write in step.writes.values() if write.receipt),
                    sum(1 for _ in archive.reader.entries(step.log)),
                )
                for key, step in archive.run.steps.items()
            }

    def end(self, status: Status, error: Json | None) -> None:
        if not has_ended(self.ref):  # the kernel may have got that far, and died before it could say so
            RunWriter(self._own(), self._store).end(status, error)

    def _own(self) -> Archive:
        return joining.own(self.ref, self.ticket)
