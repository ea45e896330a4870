"""Stopping a run that another process is executing."""

from __future__ import annotations

import os
import signal
import sys
import time
from contextlib import suppress

from nb_durable.batch.stopper import GRACE
from nb_durable.errors import DurableError, Problem
from nb_durable.joining.lanes import has_ended
from nb_durable.joining.listing import status_of
from nb_durable.journal import RunRef
from nb_durable.runs import runner
from nb_durable.runs.archive import inspect
from nb_durable.runs.records import Status

_PATIENCE = 3 * GRACE


def stop(ref: RunRef) -> None:
    """Returns once the run can be resumed. One that has stopped or failed already is left as it is."""
    short = ref.id[:8]
    with inspect(ref) as archive:
        run = archive.run
    if run.status is Status.COMPLETED:
        raise DurableError(Problem.ALREADY_COMPLETED, f"run {short} has nothing to stop.")
    commanded = runner.is_alive(run.runner)
    if not commanded and run.status in (Status.FAILED, Status.STOPPED):
        return
    if os.path.isdir(ref.folder):
        runner.ask_to_stop(ref)
        # On Windows that signal would kill the kernel, and its variables with it.
        if not commanded and sys.platform != "win32" and (kernel := ref.local_owner()):
            with suppress(ProcessLookupError):
                os.kill(kernel, signal.SIGINT)
        deadline = time.monotonic() + (_PATIENCE if run.runner else GRACE)
        while time.monotonic() < deadline:
            let_go = not runner.is_alive(run.runner) or has_ended(ref)
            if let_go and status_of(ref) not in (Status.PENDING, Status.RUNNING) and ref.owner() is None:
                runner.take_stop(ref)
                return
            time.sleep(0.05)
        runner.take_stop(ref)
    where = "Shut that kernel down" if ref.local_owner() else "Stop it on the machine where it runs"
    raise DurableError(Problem.IN_USE, f"process {ref.owner() or '?'} has not let go of run {short}. {where}.")
