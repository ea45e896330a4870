"""Moves the paths in a record to the folder that its notebook is in now."""

from __future__ import annotations

import glob
import os
from contextlib import suppress
from typing import Any

from nb_durable.inputs import PATH_KINDS, InputKey, InputKind, Inputs, kind_of, subject_of


def rebased(facts: dict[str, Any], root: str) -> dict[str, Any]:
    """The facts as they read in this workspace, for a run that has come from another folder.

    A record does not say whether the code spelt a path as absolute, and so stayed put, or as relative, and so moved.
    """
    if (old_root := facts.get("root", root)) == root:
        return facts
    from nb_durable.observe import ABSENT  # only now, so that `durable.open` loads no hooks

    inputs: Inputs = {}
    for key, token in facts.get("inputs", {}).items():
        for meant, held in _candidate_inputs(key, token, old_root, root):
            if (held or ABSENT) != ABSENT or meant not in inputs:
                inputs[meant] = ABSENT if held is None else held
    wrote = {_likelier(path, old_root, root): version for path, version in facts.get("wrote", {}).items()}
    return {**facts, "inputs": inputs, "wrote": wrote, "root": root}


def _candidate_inputs(key: InputKey, token: str, old_root: str, root: str) -> list[tuple[InputKey, str | None]]:
    """Where both places exist, both must hold. Where only one does, the other must stay empty: None."""
    kind, path, file = kind_of(key), subject_of(key), InputKind.FILE
    if kind not in (*PATH_KINDS, InputKind.WATCH) or (moved := _moved(path, old_root, root)) == path:
        return [(key, token)]
    likelier = _likelier(path, old_root, root)
    if kind in (InputKind.MODULE, InputKind.WATCH):
        return [(kind.key(likelier), token)]
    other = path if likelier == moved else moved
    if not _exists(other):
        return [(kind.key(likelier), token), (file.key(other), None)]
    return [(kind.key(likelier), token), (kind.key(other), token)]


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
