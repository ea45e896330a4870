"""Brings a run to where its notebook now is."""

from __future__ import annotations

import os
import time
from dataclasses import replace
from pathlib import Path

from nb_durable.host import file_id
from nb_durable.journal import Journal, Sighting


def sight(workspace: Path, notebook: str, before: Sighting) -> Sighting:
    """What is known of the notebook after a look at it. It is `before` itself if there is no news."""
    file, folder = (os.path.isabs(notebook) and file_id(notebook)) or before.file, file_id(workspace)
    if (file, folder) == (before.file, before.folder):
        return before
    former = before.former if file == before.file else before.file
    device = os.stat(workspace).st_dev if folder else 0
    return replace(before, file=file, folder=folder, device=device, former=former, at=time.time())


def follow(journal: Journal, notebook: str) -> None:
    """Note the notebook's name and file, if either has changed."""
    meta = journal.ref.meta
    sighting = sight(meta.workspace, notebook, meta.sighting)
    if meta.leaving or (notebook, sighting) != (meta.notebook, meta.sighting):
        journal.rename(notebook, replace(sighting, at=time.time()))
