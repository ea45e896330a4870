"""When a kernel's attempt ends, and as what. Only a headless run completes by itself."""

from __future__ import annotations

import asyncio
import atexit
from contextlib import suppress
from typing import Any

from nb_durable.errors import Refusal
from nb_durable.kernel.notebook.sources import tags_of
from nb_durable.kernel.notebook.state import Notebook
from nb_durable.patching import Patcher
from nb_durable.runs import runner
from nb_durable.runs.records import Json, Status
from nb_durable.session.session import Session
from nb_durable.steps.report import describe


class Endings:
    def __init__(self, shell: Any, session: Session, notebook: Notebook) -> None:
        self._session, self._notebook = session, notebook
        self.busy = False
        self._strict = self._stops_on_error()  # as opposed to `--allow-errors`
        self._at_shutdown: tuple[Status, Json | None] = Status.STOPPED, None
        self._patcher = Patcher()
        if hasattr(shell, "kernel"):
            self._shut_down = self._patcher.put(shell.kernel, "do_shutdown", self._on_shutdown)
        elif notebook.headless:
            atexit.register(self._end)

    def close(self) -> None:
        self._patcher.undo()
        atexit.unregister(self._end)

    def _stops_on_error(self) -> bool:
        return bool(self._notebook.request().get("content", {}).get("stop_on_error", True))

    def before_cell(self) -> None:
        self.busy = True

    def after_cell(self, error: BaseException | None) -> None:
        session, self.busy = self._session, False
        if error and session.attempt and not session.orders.run and runner.take_stop(session.attempt.journal.ref):
            return session.end(Status.STOPPED)
        # A batch command ends the run itself.
        if not (session.has_run and session.headless) or session.orders.run:
            return
        saved = self._notebook.follow()
        if not (session.attempt or saved) and self._notebook.content():
            return  # a client's look at the failure, not the rest of the notebook
        run = session.join().run
        stops = self._stops_on_error()
        # Without the notebook, the tag shows in that a strict runner lets this one cell fail.
        tagged = "raises-exception" in tags_of(saved) if saved else self._strict
        if isinstance(error, Exception) and tagged and not stops:
            error = None
        if isinstance(error, KeyboardInterrupt | asyncio.CancelledError):
            self._at_shutdown = Status.STOPPED, None
        elif error and not (isinstance(error, SystemExit) and not error.code):
            in_step = any(step.error == describe(error) for step in run.steps.values())
            self._at_shutdown = Status.FAILED, None if in_step else envelope(error)
            if stops:
                session.fail(self._at_shutdown[1])
        elif saved is None or error:  # papermill takes `sys.exit(0)` for success
            self._at_shutdown = Status.COMPLETED, None
        elif self._notebook.is_last(saved):
            session.end(Status.COMPLETED)
        else:
            self._at_shutdown = Status.STOPPED, None

    def _on_shutdown(self, *args: Any, **kwargs: Any) -> Any:
        """Comes on the control thread. A cell that is still executing keeps the run until the process is gone."""
        self._session.interrupts.shut_down()
        self._end()
        return self._shut_down(*args, **kwargs)

    def _end(self) -> None:
        if not (self.busy or self._session.orders.run):
            with suppress(Refusal):
                self._session.end(*self._at_shutdown)


def envelope(error: BaseException) -> Json:
    if isinstance(error, Refusal):
        return error.envelope()
    return {"code": None, "title": "A cell failed", "message": describe(error)}
