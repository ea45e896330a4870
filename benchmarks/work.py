"""A notebook to time, the folder that it runs in, and what one pass through it gives."""

import json
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

MB = 10**6
# The first step notes its process, so a resumed kernel that names an earlier one did not execute that step.
STAMP = "made_by = os.getpid()"
QUIET_PEERS = {"CASH_ANALYTICS": "0", "CASH_PERSIST_ALL": "1", "MARIMO_SERVER_SKIP_UPDATE_CHECK": "1"}


@dataclass(frozen=True)
class Step:
    code: str
    options: str = ""


@dataclass(frozen=True)
class Work:
    name: str
    steps: list[Step]
    check: str  # an expression over all that the steps made, equal in every pass
    setup: str = ""  # a plain cell above the steps, not timed
    probe: str = "None"  # an expression for figures that the notebook takes itself
    prepare: Callable[["Place"], object] = lambda place: None
    memory: int = 0  # bytes that a step and its files may take
    without_changes: "Work | None" = None  # the same for marimo, which loses changes made in place

    def warm(self):
        """A virtual machine hands idle memory back to its host, and the next touch is tens of times slower."""
        np.ones(self.memory, "u1")

    @property
    def imports(self):
        return f"import os\n{self.setup}"

    @property
    def stamped(self):
        first, *rest = self.steps
        return [Step(f"{first.code}\n{STAMP}", first.options), *rest]


@dataclass
class Pass:
    steps: list[float]  # seconds
    value: object
    replayed: bool
    load: float = 0.0  # the cell that sets the tool up
    printed: int = 0
    probe: object = None
    said: list = field(default_factory=list)  # nb_durable's own displays
    plain: float | None = None  # seconds without recording, for a tool that does not run in a kernel

    @property
    def seconds(self):
        return sum(self.steps)

    def lines(self, event):
        said = (each for each in self.said if each["metadata"]["nb_durable"].get("event") == event)
        return [each["data"].get("text/plain") for each in said]


class Place:
    """A workspace, and beside it all that a tool may store."""

    def __init__(self, root):
        self.root, self.work, self.state = root, root / "work", root / "state"
        self.notebook = self.work / "notebook.ipynb"
        self.work.mkdir()

    @property
    def env(self):
        inherited = {name: text for name, text in os.environ.items() if not name.startswith(("NB_DURABLE_", "PYTEST_"))}
        return (
            inherited
            | QUIET_PEERS
            | {
                "CASH_CACHE_DIR": str(self.state),
                "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
                "IPYTHONDIR": str(self.root / "ipython"),
                "NB_DURABLE_STATE_DIR": str(self.state),
                "NB_DURABLE_NOTEBOOK": str(self.notebook),
            }
        )

    def save(self, cells):
        blank = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
        saved = [{**blank, "id": f"cell-{number}", "source": source} for number, source in enumerate(cells)]
        metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
        self.notebook.write_text(json.dumps({"nbformat": 4, "nbformat_minor": 5, "metadata": metadata, "cells": saved}))


@contextmanager
def new_place():
    with tempfile.TemporaryDirectory(prefix="bench-") as root:
        yield Place(Path(root))
    os.sync()  # what one tool left unsynced must not slow the next


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
