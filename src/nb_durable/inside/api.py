"""The public functions that need nothing but the session."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from nb_durable import observe
from nb_durable.session.session import Session
from nb_durable.settings import load_settings


def track(name: str, get: Callable[[], Any], set: Callable[[Any], object]) -> None:
    """Treat a piece of process state as a setting: a step that changes it restores it on replay."""
    if Session.current:
        Session.current.scope.process.track(name, get, set)


def sandboxed(argv: Sequence[str | os.PathLike[str]]) -> list[str]:
    """The command line that runs `argv` where it can neither read nor write the state dir."""
    return observe.sandboxed(argv, Session.current.settings if Session.current else load_settings(Path.cwd()))
