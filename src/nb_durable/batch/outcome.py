"""How a client's run has ended, from the exception that ended it."""

from __future__ import annotations

import asyncio

from nbclient.exceptions import CellExecutionError, DeadKernelError

from nb_durable.batch.stopper import RunStopped, RunTimedOut
from nb_durable.errors import DurableError, Problem, Refusal
from nb_durable.redact import redact, redact_data
from nb_durable.runs.records import Json, Status

_LONGEST = 2000


def refusal_in(error: BaseException | None) -> Refusal | None:
    """nb_durable's own error, whether it was raised here or in a cell."""
    if isinstance(error, CellExecutionError) and error.ename in ("DurableError", "DurableStop"):
        for problem in Problem:
            if (message := error.evalue.removeprefix(f"{problem.code} {problem.title}: ")) != error.evalue:
                return DurableError(problem, message)
    return error if isinstance(error, Refusal) else None


def is_clean_exit(error: CellExecutionError) -> bool:
    """`sys.exit(0)` ends a notebook early, as under papermill."""
    return error.ename == "SystemExit" and error.evalue in ("", "0")


def ending(error: BaseException | None) -> tuple[Status, Json | None]:
    if error is None:
        return Status.COMPLETED, None
    interrupted = isinstance(error, CellExecutionError) and error.ename == "KeyboardInterrupt"
    if interrupted or isinstance(error, RunStopped | KeyboardInterrupt | asyncio.CancelledError):
        return Status.STOPPED, None
    if refusal := refusal_in(error):
        return Status.FAILED, redact_data(refusal.envelope())
    if isinstance(error, CellExecutionError):
        return Status.FAILED, _envelope("A cell failed", f"{error.ename}: {error.evalue}".removesuffix(": "))
    if isinstance(error, DeadKernelError):
        return Status.STOPPED, _envelope("The kernel died", str(error))
    if isinstance(error, RunTimedOut):
        return Status.FAILED, _envelope("Timed out", str(error))
    return Status.FAILED, _envelope("The runner failed", f"{type(error).__name__}: {error}")


def _envelope(title: str, message: str) -> Json:
    return {"code": None, "title": title, "message": redact(message)[:_LONGEST]}
