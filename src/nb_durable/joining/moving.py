"""Brings a run, and the paths in its records, to where its notebook now is."""

from __future__ import annotations

import glob
import os
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nb_durable.host import file_id
from nb_durable.journal import Journal, Sighting
from nb_durable.observe.versions import ABSENT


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


def rebased(facts: dict[str, Any], root: str) -> dict[str, Any]:
    """The facts as they read in this workspace, for a run that has come from another folder.

    A record does not say whether the code spelt a path as absolute, and so stayed put, or as relative, and so moved.
    """
    if (old_root := facts.get("root", root)) == root:
        return facts
    inputs: dict[str, str] = {}
    for key, token in facts.get("inputs", {}).items():
        for meant, held in _readings(key, token, old_root, root):
            if held != ABSENT or meant not in inputs:
                inputs[meant] = held
    wrote = {_likelier(path, old_root, root): version for path, version in facts.get("wrote", {}).items()}
    return {**facts, "inputs": inputs, "wrote": wrote, "root": root}


def _readings(key: str, token: str, old_root: str, root: str) -> list[tuple[str, str]]:
    """Where both places exist, both must hold. Where only one does, the other must stay empty."""
    kind, _, path = key.partition(":")
    if kind not in ("file", "folder", "exists", "module", "watch") or (moved := _moved(path, old_root, root)) == path:
        return [(key, token)]
    likelier = _likelier(path, old_root, root)
    if kind in ("module", "watch"):
        return [(f"{kind}:{likelier}", token)]
    other = path if likelier == moved else moved
    if not _exists(other):
        return [(f"{kind}:{likelier}", token), (f"file:{other}", ABSENT)]
    if kind == "file" and not _exists(likelier):  # the notebook has moved, and left this file behind
        return [(f"file:{other}", token), (f"file:{likelier}", ABSENT)]
    return [(f"{kind}:{likelier}", token), (f"{kind}:{other}", token)]


def _likelier(path: str, old_root: str, root: str) -> str:
    """What lay in the workspace has moved with it. What lay outside has if it is found there, as `../data` may be."""
    moved = _moved(path, old_root, root)
    return moved if _is_inside(path, old_root) or (_exists(moved) and not _exists(path)) else path


def _moved(path: str, old_root: str, root: str) -> str:
    if _is_inside(path, old_root):
        return root + path.removeprefix(old_root)
    with suppress(ValueError):  # it is on another drive
        if os.path.isabs(path):
            return os.path.normpath(os.path.join(root, os.path.relpath(path, old_root)))
    return path


def _is_inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith((f"{folder}/", f"{folder}\\"))


def _exists(path: str) -> bool:
    return os.path.lexists(path) or any(glob.iglob(path, recursive=True))
