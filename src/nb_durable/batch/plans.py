"""A run's plan, made outside a kernel."""

from __future__ import annotations

from nb_durable.batch.files import Notebook
from nb_durable.engine.archive import Archive
from nb_durable.engine.plan import Plan, make_plan
from nb_durable.engine.run import Status


def forecast(archive: Archive, notebook: Notebook | None = None) -> Plan:
    """What executing that notebook, or else the stored one, would do with each step."""
    from nb_durable.kernel.sources import Sources

    notebook = notebook or archive.source()
    resuming = archive.run.status not in (Status.RUNNING, Status.COMPLETED)
    return make_plan(archive, Sources().outline(notebook) if notebook else None, resuming=resuming)
