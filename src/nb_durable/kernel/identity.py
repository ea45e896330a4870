"""Which notebook a kernel is running, from what its front end or runner reveals."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

_RUNNER = re.compile(r"(?:jupyter-)?(?:execute|nbconvert|papermill|nbclient)(?:\.exe|-script\.py)?")
_NOT_THE_INPUT = ("--output", "-p", "-r", "--parameters", "--parameters_raw")
_MOST_SEARCHED = 50


def named(name: str, folder: Path) -> str:
    """A name that the user gave: a notebook's path, or any word."""
    path = folder / os.path.expanduser(name)
    return str(path.resolve()) if name.endswith(".ipynb") or path.is_file() else name


def revealed(shell: Any, *, headless: bool, cell_id: str | None) -> str | None:
    folder = Path(shell.starting_dir)
    for path in _candidates(shell, folder, headless, cell_id):
        if path and (folder / path).is_file():
            return str((folder / path).resolve())
    # Renamed since the session began, and not found under its new name: the old one still tells its run.
    session = None if headless else _session_name(shell, folder)
    return str(session.resolve()) if session and session.suffix == ".ipynb" else None


def _candidates(shell: Any, folder: Path, headless: bool, cell_id: str | None) -> Iterator[str | Path | None]:
    yield shell.user_ns.get("__vsc_ipynb_file__")
    yield shell.user_ns.get("PAPERMILL_INPUT_PATH")
    yield os.environ.get("PAPERMILL_INPUT_PATH")
    yield script_of(shell)
    if headless:
        yield _from_runner()
    else:
        yield _session_name(shell, folder)
        yield _holding(cell_id, folder)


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


def _session_name(shell: Any, folder: Path) -> Path | None:
    """A runner started from a notebook inherits the variable, but its connection file has no session."""
    name = os.environ.get("JPY_SESSION_NAME")
    connection = getattr(getattr(shell, "kernel", None) and shell.kernel.parent, "abs_connection_file", None)
    if not (name and connection):
        return None
    with suppress(OSError, ValueError):
        if "jupyter_session" in json.loads(Path(connection).read_bytes()):
            return Path(name) if os.path.isabs(name) else folder / os.path.basename(name)
    return None


def _holding(cell_id: str | None, folder: Path) -> Path | None:
    """The one notebook in the folder that has the executing cell."""
    if not cell_id or len(cell_id) < 8:
        return None
    with suppress(OSError):
        recent = sorted(folder.glob("*.ipynb"), key=os.path.getmtime)[-_MOST_SEARCHED:]
        found = [path for path in recent if json.dumps(cell_id).encode() in path.read_bytes()]
        return found[0] if len(found) == 1 else None
    return None
