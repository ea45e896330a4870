"""Which notebook a kernel is running, from what its front end or runner reveals."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from nb_durable.host import file_id
from nb_durable.joining import nearby
from nb_durable.joining.recognition import ON_CLIENT, SESSION_SUFFIX

_RUNNER = re.compile(r"(?:jupyter-)?(?:execute|nbconvert|papermill|nbclient)(?:\.exe|-script\.py)?")
_NOT_THE_INPUT = ("--output", "-p", "-r", "--parameters", "--parameters_raw")


def named(name: str, folder: Path) -> str:
    """A name that the user gave: a notebook's path, or any word."""
    path = folder / os.path.expanduser(name)
    return str(path.resolve()) if name.endswith(".ipynb") or path.is_file() else name


def revealed(shell: Any, folder: Path, *, headless: bool, request: dict[str, Any]) -> str | None:
    """`request` is the message that asked for the executing cell, if one is executing."""
    cell_id = request.get("metadata", {}).get("cellId") or ""
    in_editor = _in_vs_code(shell, cell_id)
    session, began = (None, 0.0) if headless else _session(shell, folder)
    for path in _candidates(shell, headless, in_editor):
        if path and os.path.isfile(folder / path):
            return str((folder / path).resolve())
    if session and SESSION_SUFFIX.search(session.name):
        # While the kernel starts, VS Code has yet to give the whole path.
        in_editor = in_editor or (SESSION_SUFFIX.sub("", session.name) if request else None)
        session = None
    if in_editor and not (session and session.is_file()):
        return ON_CLIENT + in_editor
    found = None if headless else _open_in_front_end(session, began, cell_id, folder)
    return str(found.resolve()) if found else None


def _candidates(shell: Any, headless: bool, in_editor: str | None) -> Iterator[str | Path | None]:
    yield in_editor
    yield shell.user_ns.get("PAPERMILL_INPUT_PATH")
    yield os.environ.get("PAPERMILL_INPUT_PATH")
    yield script_of(shell)
    if headless:
        yield _from_runner()


def _in_vs_code(shell: Any, cell_id: str) -> str | None:
    """The notebook's path on the editor's machine. A cell's URI has it too, also in a kernel that was restarted."""
    path = shell.user_ns.get("__vsc_ipynb_file__")
    if isinstance(path, str) and os.path.isfile(path):
        return path
    if cell_id.startswith("vscode-notebook-cell:") and (in_uri := unquote(urlsplit(cell_id).path)).endswith(".ipynb"):
        path = in_uri
    if not isinstance(path, str):
        return None
    # The two spell a Windows path differently.
    return re.sub(r"^/?(\w):", lambda drive: f"{drive[1].lower()}:", path.replace("\\", "/"))


def script_of(shell: Any) -> str | None:
    """The notebook in `ipython notebook.ipynb`."""
    script = getattr(shell.parent, "file_to_run", "")
    return script if script.endswith(".ipynb") and not getattr(shell.parent, "force_interact", False) else None


def _from_runner() -> Path | None:
    import psutil

    with suppress(psutil.Error):
        for parent in psutil.Process().parents()[:2]:  # a launcher may stand between
            words = parent.cmdline()
            runners = [os.path.basename(word) for word in words[:4] if _RUNNER.fullmatch(os.path.basename(word))]
            if not runners:
                if "ipykernel_launcher" in words:
                    continue
                return None
            inputs = [
                word
                for index, word in enumerate(words)
                if word.endswith(".ipynb")
                and not word.startswith("-")
                and words[index - 1] not in _NOT_THE_INPUT
                and words[index - 2] not in _NOT_THE_INPUT[1:]
            ]
            if "papermill" in runners[0]:
                # It changes to the kernel's folder while it runs, so a relative path would mislead.
                moved = any(word.startswith("--cwd") for word in words)
                inputs = [word for word in inputs[:1] if os.path.isabs(word) or not moved]
            return Path(parent.cwd(), inputs[0]) if len(inputs) == 1 else None
    return None


def _session(shell: Any, folder: Path) -> tuple[Path | None, float]:
    """The notebook that the server started this kernel for, and when.

    A runner started from a notebook inherits the variable, but its connection file has no session.
    """
    name = os.environ.get("JPY_SESSION_NAME")
    connection = getattr(getattr(shell, "kernel", None) and shell.kernel.parent, "abs_connection_file", None)
    with suppress(OSError, ValueError):
        if name and connection and "jupyter_session" in json.loads(Path(connection).read_bytes()):
            in_place = os.path.isabs(name) and os.path.isdir(os.path.dirname(name))
            return Path(name) if in_place else folder / os.path.basename(name), os.path.getmtime(connection)
    return None, math.inf


def _open_in_front_end(session: Path | None, began: float, cell_id: str, folder: Path) -> Path | None:
    """The session's notebook. It may have been renamed since the session began, and another may have its name."""
    named = session if session and session.is_file() else None
    if named and _born(named) <= began:
        return named
    if not (session or cell_id):
        return None
    with suppress(OSError):
        around = [path for path in nearby.lately_changed(folder) if _born(path) <= began]
        changed = [path for path in around if path.stat().st_ctime > began]
        renamed = [path for path in changed if path.stat().st_ctime > path.stat().st_mtime]  # and not saved since
        if named and _holding(cell_id, [named]):  # it was saved by replacement, or is a copy
            found = _holding(cell_id, renamed)
        else:
            found = _holding(cell_id, changed)
            if not (found or named):  # an older server gives a restarted kernel the name from before
                found = _holding(cell_id, [path for path in around if path.parent == folder])
            found = found or [path for path in renamed if cell_id and path.parent == folder]  # the cell is unsaved
        if len(found) == 1:
            return found[0]
    return session if session and (session.suffix == ".ipynb" or session.is_file()) else None


def _born(path: Path) -> float:
    return file.born if (file := file_id(path)) else 0.0


def _holding(cell_id: str, paths: list[Path]) -> list[Path]:
    return [path for path in paths if len(cell_id) >= 8 and json.dumps(cell_id).encode() in path.read_bytes()]
