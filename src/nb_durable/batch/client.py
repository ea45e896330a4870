"""nbclient's `NotebookClient`, made durable. The command line and the papermill engine are built on it."""

from __future__ import annotations

import asyncio
import os
import time
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from jupyter_core.utils import run_sync
from nbclient.exceptions import CellExecutionError, DeadKernelError
from nbformat import NotebookNode
from traitlets import Bool, Float, Integer, Unicode

from nb_durable.batch import claim, kernels, outcome
from nb_durable.batch.claim import Claim, Launch
from nb_durable.batch.stopper import GRACE, Stopper
from nb_durable.batch.supervisor import Supervisor
from nb_durable.errors import DurableError, Refusal
from nb_durable.journal import Store, open_store
from nb_durable.kernel.notebook import identity
from nb_durable.redact import remember_parameters
from nb_durable.runs import injection
from nb_durable.runs.events import run_event
from nb_durable.runs.records import Json, Status
from nb_durable.secrets.known import Secret, known
from nb_durable.settings import load_settings


class DurableClient(Supervisor):
    """Executes a notebook as a run, which the next client resumes if this one does not complete it."""

    notebook_path = Unicode(None, allow_none=True, help="Which notebook this is.").tag(config=True)
    key = Unicode(None, allow_none=True, help="Names the run outright.").tag(config=True)
    new = Bool(False, help="Start a fresh run, whatever is unfinished.").tag(config=True)
    auto = Bool(False, help="Record every slow cell.").tag(config=True)
    journal = Bool(True, help="Off: steps are plain cells.").tag(config=True)
    force = Bool(False, help="Go on despite NBD-0010 to 0013.").tag(config=True)
    allow_repeat_writes = Bool(False, help="Let steps repeat their writes, once.").tag(config=True)
    restarts = Integer(0, min=0, help="How often a dead kernel is replaced.").tag(config=True)
    run_timeout = Float(None, allow_none=True, help="Seconds that all cells together may take.").tag(config=True)
    max_steps = Integer(None, allow_none=True, help="How many steps may execute.").tag(config=True)
    max_tokens = Float(None, allow_none=True, help="The run's budget of tokens.").tag(config=True)
    max_cost = Float(None, allow_none=True, help="The run's budget of cost.").tag(config=True)

    def __init__(self, nb: NotebookNode, km: Any = None, **options: Any) -> None:
        super().__init__(nb, km, **options)
        self.run_id: str | None = None
        self.status: Status | None = None
        self._reached = self._steps_executed = 0
        self._ended = False

    def describe(self, cwd: Path) -> Launch:
        """Which notebook this is, and under which settings it executes."""
        name = os.environ.get("NB_DURABLE_NOTEBOOK", "").strip() or self.notebook_path
        name = identity.named(name, Path.cwd()) if name else self._unnamed(cwd)
        workspace = Path(name).parent if os.path.isabs(name) else cwd
        found = load_settings(workspace)
        auto, journal = self.auto or found.auto, self.journal and found.journal
        settings = replace(found, run_key=self.key or found.run_key, auto=auto, journal=journal)
        return Launch(settings, workspace, name, cwd, self.kernel_name or kernels.name_in(self.nb), self.nb)

    def _unnamed(self, cwd: Path) -> str:
        from nb_durable.kernel.notebook.sources import Sources
        from nb_durable.kernel.notebook.state import stand_in

        if stem := self.resources.get("metadata", {}).get("name"):  # nbconvert's way to say it
            return identity.named(f"{stem.removesuffix('.ipynb')}.ipynb", cwd)
        cells = Sources().outline(self.nb).cells
        return stand_in(cells[: next((index for index, cell in enumerate(cells) if cell.options), 0) + 1])

    def take(self, store: Store, launch: Launch) -> Claim | None:
        """None: the key has completed."""
        taken, choice = claim.take(store, launch, new=self.new, object_to=self.object_to)
        if choice.completed:
            self.run_id, self.status = choice.completed, Status.COMPLETED
            key = launch.settings.run_key
            self.watcher.note(f'Run {choice.completed[:8]} has completed the key "{key}", so nothing executes.')
        elif choice.note:
            self.watcher.note(choice.note)
        return taken

    def _claim(self, launch: Launch) -> Claim | None:
        def waiting(text: str) -> None:
            self._stopper.at_once = True  # the run is not ours yet, so there is nothing to wind down
            self._stopper.check(None)
            self.watcher.note(text)

        store = open_store(launch.settings)
        store.on_wait = waiting
        try:
            return self.take(store, launch)
        finally:
            store.on_wait, self._stopper.at_once = self.watcher.note, False

    def object_to(self, objection: DurableError) -> None:
        if not self.force:
            remedy = "To go on all the same, pass `--force`: steps that are out of date then run again."
            raise DurableError(objection.problem, f"{objection.message} {remedy}")
        self.watcher.note(f"Warning, overruled by --force: {objection}")

    async def async_execute(self, reset_kc: bool = False, **kwargs: Any) -> NotebookNode:
        if reset_kc and self.owns_km and self.km:
            await self._async_cleanup_kernel()
        cwd = Path(kwargs.get("cwd") or self.resources.get("metadata", {}).get("path") or ".").resolve()
        launch = self.describe(cwd)
        self.kernel_name = launch.kernel
        kernels.checked(self.km or self.create_kernel_manager())
        self.run_id, self.status, self.claim, self._steps_executed = None, None, None, 0
        self._stopper, self._ended = Stopper(self.run_timeout), False
        with self._stopper:
            if launch.settings.journal:
                self.claim = self._claim(launch)
                if not self.claim:
                    return self.nb
                self.run_id = self.claim.ref.id
            try:
                await self._attempts(launch, {**kwargs, "cwd": str(launch.cwd)})
            except BaseException as error:
                with suppress(Refusal):  # the first error is the one to report
                    self._end(error)
                raise
            self._end(None)
        return self.nb

    execute = run_sync(async_execute)

    async def _attempts(self, launch: Launch, kwargs: dict[str, Any]) -> None:
        for note in (*launch.settings.notes, *(self.claim.notes if self.claim else ())):
            self.watcher.note(note)
        progress: object = None
        for restart in range(self.restarts + 1):
            self._announce(Status.PENDING)
            if self.claim:
                self.watcher.queued(launch, self.claim)
            try:
                return await self._attempt(launch, dict(kwargs), first=not restart)
            except DeadKernelError as death:
                self._check_stop()
                where = f"in cell {self._reached}" if self._reached else "before its first cell"
                if restart == self.restarts or not self.owns_km:
                    raise DeadKernelError(f"{death} {where}") from None
                before, progress = progress, (self._reached, self.claim and self.claim.requeue())
                if progress == before:
                    raise DeadKernelError(f"Kernel died {where} again, with no progress in between") from None
                self.watcher.note(f"The kernel died {where}. Restart {restart + 1} of {self.restarts}.")

    async def _attempt(self, launch: Launch, kwargs: dict[str, Any], *, first: bool) -> None:
        self.reset_execution_trackers()
        self._reached = 0
        for cell in self.nb.cells:
            if cell.cell_type == "code" and self.skip_cells_with_tag not in cell.metadata.get("tags", ()):
                cell.outputs, cell.execution_count = [], None
        async with self._kernel(kwargs):
            await self._begin(launch, first)
            try:
                await self._cells()
            except Exception as error:
                raised = self._stopper.reason or error
                if isinstance(error, CellExecutionError) or error is self._stopper.reason:  # the kernel is idle
                    await self._end_in_kernel(raised)
                raise raised from None
            finally:
                self.set_widgets_metadata()
            await self._end_in_kernel(None)

    async def _cells(self) -> None:
        for index, cell in enumerate(self.nb.cells):
            self._check_stop()
            self._reached = index + 1
            self.watcher.cell(index)
            try:
                await self.async_execute_cell(cell, index, execution_count=self.code_cells_executed + 1)
            except CellExecutionError as error:
                if outcome.is_clean_exit(error):
                    break
                raise
            except DeadKernelError:
                if (task := asyncio.current_task()) and task.cancelling():  # nbclient takes that for a death
                    raise asyncio.CancelledError from None
                raise
            finally:
                self._interruptible = False
        if self._interrupted and self._stopper.reason:  # the last cell may have swallowed it
            raise self._stopper.reason

    async def _begin(self, launch: Launch, first: bool) -> None:
        limits = {"tokens": self.max_tokens, "cost": self.max_cost}
        orders = {
            "run": self.run_id,
            "ticket": self.claim and self.claim.ticket,
            "allow_repeat_writes": self.allow_repeat_writes and first,  # the permission is for one execution
            "max_steps": None if self.max_steps is None else self.max_steps - self._steps_executed,
            "limits": {name: limit for name, limit in limits.items() if limit is not None},
        }
        remember_parameters(injection.values_of(self.nb))
        cells = [{**cell, "outputs": [], "attachments": {}} for cell in self.nb.cells if cell.cell_type == "code"]
        settings = {**asdict(launch.settings), "notebook": launch.name}
        events = self.watcher.wants_events
        await self._order("begin", settings=settings, orders=orders, content={"cells": cells}, events=events)
        self._announce(Status.RUNNING)

    async def _end_in_kernel(self, error: BaseException | None) -> None:
        """While it still has the lock, so that the run never reads as stopped in between."""
        if self.claim:
            status, envelope = outcome.ending(error)
            with suppress(Refusal, DeadKernelError, TimeoutError):
                await asyncio.wait_for(self._order("end", status=status, error=envelope), 2 * GRACE)
                self._ended = True

    def _end(self, error: BaseException | None) -> None:
        self.status, envelope = outcome.ending(error)
        if self.claim and not self._ended:
            self.claim.end(self.status, envelope)
        self._announce(self.status, envelope)

    def _announce(self, status: Status, error: Json | None = None) -> None:
        self.watcher.event(run_event(self.run_id, status, time.time(), error))

    def process_message(self, msg: dict[str, Any], cell: NotebookNode, cell_index: int) -> NotebookNode | None:
        content = msg["content"]
        facts: Json = content.get("metadata", {}).get("nb_durable") or {}
        if facts.get("event") == "journal":
            self.watcher.event(facts["body"])
            return None
        if facts.get("event") == "secret":
            known.redact_too([Secret(**facts["body"])])
            return None
        self._interruptible |= msg["msg_type"] == "execute_input"
        self._steps_executed += facts.get("event") == "recorded"
        self.watcher.message(msg["msg_type"], content)
        return super().process_message(msg, cell, cell_index)

    async def _check_raise_for_error(self, cell: NotebookNode, cell_index: int, exec_reply: Any) -> None:
        await super()._check_raise_for_error(cell, cell_index, exec_reply)
        # No tag or option lets a run go on past these.
        if exec_reply and exec_reply["content"].get("ename") == "DurableStop":
            raise CellExecutionError.from_cell_and_msg(cell, exec_reply["content"])
