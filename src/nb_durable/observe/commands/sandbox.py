"""Running a command where it can neither read nor write the state dir, by bubblewrap."""

from __future__ import annotations

import glob
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nb_durable.errors import DurableError, Problem
from nb_durable.observe.hooking import quiet

if TYPE_CHECKING:  # a worker process needs no settings
    from nb_durable.settings import Settings

_LAST_OPTIONS = ["--setenv", "NB_DURABLE_SANDBOXED", "1", "--"]
_GPUS = ("/dev/nvidia*", "/dev/dri", "/dev/kfd")
_has_worked: set[Path] = set()


def sandboxed(argv: Sequence[str | os.PathLike[str]], settings: Settings) -> list[str]:
    """The command line that runs `argv` in the sandbox; `argv` itself where the setting allows doing without."""
    if isinstance(argv, str | bytes) or not argv:
        raise DurableError(Problem.USAGE, 'sandboxed takes a list of words, as in `durable.sandboxed(["ls", "-l"])`.')
    command = [os.fspath(word) for word in argv]
    if settings.sandbox == "off":
        return command
    with quiet():
        program = shutil.which("bwrap")
        prefix = [program, *_options(settings)] if program else []
        fault = _try(prefix) if program else "bubblewrap (bwrap) is not installed"
    if not fault:
        _has_worked.add(settings.state_dir)
        return [*prefix, *command]
    if settings.sandbox == "auto" and settings.state_dir not in _has_worked:
        return command
    raise DurableError(
        Problem.NOT_ALLOWED,
        f"the sandbox cannot start: {fault}. Install or mend bubblewrap, or set NB_DURABLE_SANDBOX=off to do without.",
    )


def unwrap(argv: list[str]) -> list[str] | None:
    """The command inside a line that `sandboxed` made."""
    if os.path.basename(argv[0]) == "bwrap" and "--" in argv:
        start = argv.index("--") + 1
        if argv[start - len(_LAST_OPTIONS) : start] == _LAST_OPTIONS:
            return argv[start:]
    return None


def _options(settings: Settings) -> list[str]:
    settings.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    state_dir = settings.state_dir.resolve()
    options = ["--bind", "/", "/"]
    # A mount point cannot be renamed, so the state dir cannot be moved away by a folder above it either.
    for parent in reversed(state_dir.parents[:-1]):
        options += ["--bind", str(parent), str(parent)]
    # With the kernel's pid in sight, /proc would lead to its files, memory and environment.
    options += ["--unshare-pid", "--proc", "/proc", "--dev", "/dev", "--cap-drop", "ALL", "--die-with-parent"]
    for device in (path for pattern in _GPUS for path in glob.glob(pattern)):
        options += ["--dev-bind", device, device]
    for path in [*_ways_in(settings), state_dir]:
        if path.is_dir():
            options += ["--tmpfs", str(path), "--remount-ro", str(path)]
        elif path.exists():
            options += ["--ro-bind", os.devnull, str(path)]
    return [*options, "--unsetenv", "NB_DURABLE_KEY", *_LAST_OPTIONS]


def _ways_in(settings: Settings) -> list[Path]:
    """A mirror in a folder, and the files whose keys would let the command run code in a kernel."""
    from jupyter_core.paths import jupyter_runtime_dir

    connection_files = [word.split("=")[-1] for word in sys.argv if word.endswith(".json")]
    mirror = [settings.mirror.removeprefix("file://")] if settings.mirror else []
    return [Path(name).resolve() for name in (*connection_files, jupyter_runtime_dir(), *mirror)]


def _try(prefix: list[str]) -> str:
    try:
        done = subprocess.run([*prefix, "/bin/sh", "-c", ":"], capture_output=True, text=True, timeout=30, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return (done.stderr.strip() or f"bwrap exited with {done.returncode}") if done.returncode else ""
