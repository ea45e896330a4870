"""Keeps a live kernel's run with its notebook, while that is renamed, moved or replaced."""

from __future__ import annotations

from nb_durable.engine import moving
from nb_durable.engine.likeness import Traits
from nb_durable.engine.run import Status
from nb_durable.engine.runtime import Runtime
from nb_durable.kernel.notebook import Notebook


def follow(notebook: Notebook, runtime: Runtime) -> None:
    folder = notebook.folder
    if (runtime.frame and runtime.frame.visit) or not notebook.relocate():
        return
    if notebook.folder != folder:
        # Every path in the workspace has changed. The next step joins again, which moves the run and its records.
        runtime.scope.process.workspace.root = str(notebook.folder)
        runtime.end(Status.STOPPED)
    elif runtime.attempt and notebook.name and not runtime.attempt.journal.failure and _is_still_ours(notebook):
        moving.follow(runtime.attempt.journal, notebook.name)


def _is_still_ours(notebook: Notebook) -> bool:
    """A new notebook may have taken the name of one that was moved out of sight."""
    executed, saved = Traits.of_notebook(None, notebook.executed_cells()), Traits.of_notebook(notebook.content())
    return executed.mostly_in(saved) or saved.mostly_in(executed)
