"""A run's plan, made outside a kernel."""

from __future__ import annotations

from contextlib import chdir, nullcontext
from pathlib import Path

from nb_durable.batch.files import Notebook
from nb_durable.plan.model import Plan
from nb_durable.plan.planner import make_plan
from nb_durable.runs.archive import Archive
from nb_durable.runs.records import Status


def folder_of(archive: Archive) -> Path:
    """Where its kernel starts."""
    return Path(archive.workspace, archive.run.queued.cwd if archive.run.queued else "").resolve()


def forecast(archive: Archive, notebook: Notebook | None = None, *, resuming: bool = False) -> Plan:
    """What a completed run did; for any other, what executing this notebook or the stored one would do.

    It moves to the kernel's folder meanwhile, where a relative `--watch` lies, so it is not for a server's threads.
    """
    if archive.run.status is Status.COMPLETED:
        return make_plan(archive)
    from nb_durable.kernel.notebook.sources import Sources

    notebook, folder = notebook or archive.source(), folder_of(archive)
    with chdir(folder) if folder.is_dir() else nullcontext():
        resuming &= archive.run.status is not Status.RUNNING
        return make_plan(archive, Sources().outline(notebook) if notebook else None, resuming=resuming)
