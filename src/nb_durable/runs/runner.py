"""The batch command that has a run in hand.

The lock belongs to its kernel, so nobody holds that before the kernel is up or between two kernels. The `queued`
record names the command, which keeps rivals out for as long as it lives.
"""

from __future__ import annotations

import os
import time
import uuid
from contextlib import suppress
from pathlib import Path

from nb_durable.errors import DurableError, Problem
from nb_durable.journal import RunFolder
from nb_durable.journal.faults import writing
from nb_durable.journal.lock import Owner
from nb_durable.runs.records import Runner

_UNSEEN_FOR = 60.0  # how long a command that cannot be seen from here is taken to be starting its kernel
_STOP = "stop"


def me() -> Runner:
    return {"process": Owner.me(), "ticket": uuid.uuid4().hex}


def is_alive(runner: Runner | None) -> bool:
    return runner is not None and Owner(*runner["process"]).is_alive_here()


def is_starting(runner: Runner | None, since: float) -> bool:
    """Whether a kernel is still to be expected for a run that was queued then."""
    if runner and Owner(*runner["process"]).is_here():
        return is_alive(runner)
    return time.time() - since < _UNSEEN_FOR


def admit(run: str, runner: Runner | None, ticket: str | None) -> None:
    """Refuse all but the command that has the run, and its kernels."""
    if ticket == (runner["ticket"] if runner else None):
        return
    pid = runner["process"][0] if runner else None
    if ticket or (is_alive(runner) and pid != os.getpid()):
        who = f"is in use by process {pid}" if pid else "was taken over by another process"
        remedy = f"Wait for it, run `nb-durable stop {run[:8]}`, or start a fresh run with `--new`."
        raise DurableError(Problem.IN_USE, f"run {run[:8]} {who}. {remedy}")


def ask_to_stop(ref: RunFolder) -> None:
    """A file, not a signal: the command may be a thread of somebody's program, or in another container."""
    with writing(ref.folder), suppress(FileExistsError):
        os.close(os.open(ref.file(_STOP), os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


def take_stop(ref: RunFolder) -> bool:
    """Whether someone has asked the run to stop. The request is used up."""
    try:
        Path(ref.file(_STOP)).unlink()
    except OSError:
        return False
    return True
