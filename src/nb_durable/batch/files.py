"""The files that a command reads and writes: the notebook, its executed copy, and the summary."""

from __future__ import annotations

import json
import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from nb_durable.errors import bad_input

Notebook = dict[str, Any]


def read_notebook(path: Path) -> Notebook:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise bad_input("notebook", f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise bad_input(
            "notebook", f"{path} is not a notebook, as it is not JSON ({error}). Give an .ipynb file."
        ) from None
    return as_current(content, str(path))


def as_current(content: Any, name: str) -> Notebook:
    """In the current format, with what executing it needs and people's tools may leave out."""
    import nbformat

    if not isinstance(content, dict) or not {"cells", "worksheets"} & content.keys():
        raise bad_input("notebook", f"{name} is JSON, but not a notebook: it has no cells. Give an .ipynb file.")
    major = content.setdefault("nbformat", 4 if "cells" in content else 3)
    if not isinstance(major, int) or major not in nbformat.versions:
        raise bad_input("notebook", f"{name} has the notebook format {major!r}. Save it with Jupyter, in format 4.")
    try:
        for part in (content, *content.get("cells", ())):
            part["metadata"] = part.get("metadata") or {}
        # Converting from format 3 gives that format's own kind of node, which nbclient does not take.
        notebook: Notebook = nbformat.from_dict(nbformat.convert(nbformat.versions[major].to_notebook_json(content), 4))
        notebook["nbformat_minor"] = max(5, notebook.get("nbformat_minor", 0))
        taken: set[str] = set()
        for number, cell in enumerate(notebook["cells"], 1):
            if not (isinstance(cell["source"], str) and isinstance(cell["cell_type"], str)):
                raise TypeError(f"the source or the type of cell {number} is not text")
            if cell["cell_type"] not in ("code", "markdown", "raw"):
                raise TypeError(f"cell {number} has the type {cell['cell_type']!r}")
            if not isinstance(cell["metadata"].get("tags", []), list):
                raise TypeError(f"the tags of cell {number} are not a list")
            if not cell.get("id") or cell["id"] in taken:
                cell["id"] = uuid.uuid4().hex[:8]
            taken.add(cell["id"])
            if cell["cell_type"] == "code":
                cell.update(outputs=[], execution_count=None)
    except (AttributeError, LookupError, TypeError, ValueError, nbformat.ValidationError) as error:
        why = f"`{error.args[0]}` is missing" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise bad_input("notebook", f"{name} is not a valid notebook: {why}. Open and save it with Jupyter.") from None
    return notebook


def check_writable(field: str, path: Path) -> None:
    """Better now than after hours of work."""
    target = Path(os.path.realpath(path))
    folder = next(parent for parent in target.parents if os.path.exists(parent))
    if os.path.isdir(target):
        raise bad_input(field, f"{path} is a folder. Name a file.")
    if not is_device(path) and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise bad_input(field, f"{path} cannot be written, as {folder} is not a writable folder. Choose another place.")


def is_device(path: Path) -> bool:
    """Such as /dev/null or a pipe, which must be written to and never replaced."""
    return os.path.exists(path) and (not os.path.isfile(path) or (path.parts[1:2] == ("dev",) and path.is_symlink()))


def write(path: Path, text: str) -> None:
    """A reader finds the old content or the new, never a part."""
    data = text.encode(errors="backslashreplace")
    if is_device(path):
        with path.open("ab") as device:  # /dev/stdout may be a log, which must not be cut
            device.write(data)
        return
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".nb-durable-{uuid.uuid4().hex[:8]}")
    try:
        with draft.open("xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
