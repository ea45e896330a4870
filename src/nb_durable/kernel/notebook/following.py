"""Keeps a live kernel's run with its notebook, while that is renamed, moved or replaced."""

from __future__ import annotations

from nb_durable.inside.context import CallContext
from nb_durable.joining import moving
from nb_durable.joining.likeness import Traits
from nb_durable.kernel.notebook.state import Notebook
from nb_durable.runs.records import Status
from nb_durable.session.session import Session


def follow(notebook: Notebook, session: Session) -> None:
    folder = notebook.folder
    if (CallContext.executing and CallContext.executing.in_step) or not notebook.relocate():
        return
    if notebook.folder != folder:
        # Every path in the workspace has changed. The next step joins again, which moves the run and its records.
        session.scope.process.workspace.root = str(notebook.folder)
        session.end(Status.STOPPED)
    elif session.attempt and notebook.name and not session.attempt.journal.failure and _is_still_ours(notebook):
        moving.follow(session.attempt.journal, notebook.name)


def _is_still_ours(notebook: Notebook) -> bool:
    """A new notebook may have taken the name of one that was moved out of sight."""
    executed, saved = Traits.of_notebook(None, notebook.executed_cells()), Traits.of_notebook(notebook.content())
    return executed.mostly_in(saved) or saved.mostly_in(executed)
