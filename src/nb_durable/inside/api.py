"""The public functions that need nothing but the present runtime."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from nb_durable import observe
from nb_durable.inside.context import Present
from nb_durable.settings import load_settings


def track(name: str, get: Callable[[], Any], set: Callable[[Any], object]) -> None:
    """Treat a piece of process state as a setting: a step that changes it restores it on replay."""
    if Present.session:
        Present.session.scope.process.track(name, get, set)


def sandboxed(argv: Sequence[str | os.PathLike[str]]) -> list[str]:
    """The command line that runs `argv` where it can neither read nor write the state dir."""
    return observe.sandboxed(argv, Present.session.settings if Present.session else load_settings(Path.cwd()))
