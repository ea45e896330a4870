"""Durable execution for Jupyter notebooks: `%load_ext nb_durable`, then start a cell with `%%step`."""

from __future__ import annotations

import gc
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nb_durable.errors import DurableError, DurableStop
    from nb_durable.inside.api import sandboxed, track
    from nb_durable.inside.calls.decorator import step
    from nb_durable.inside.calls.mapping import map
    from nb_durable.inside.checkpoints.loop import loop
    from nb_durable.inside.spend import budget, spend
    from nb_durable.inside.writes import marker, write, write_key, write_started
    from nb_durable.results.opening import open as open  # not in `__all__`, where it would hide the built-in

__version__ = "0.1.0"
__all__ = [
    "DurableError",
    "DurableStop",
    "budget",
    "loop",
    "map",
    "marker",
    "sandboxed",
    "spend",
    "step",
    "track",
    "write",
    "write_key",
    "write_started",
]
# Loaded on first use, so that the command line and the papermill engine start fast.
_HOMES = {
    "inside.api": ("sandboxed", "track"),
    "inside.calls.decorator": ("step",),
    "inside.checkpoints.loop": ("loop",),
    "inside.calls.mapping": ("map",),
    "inside.spend": ("budget", "spend"),
    "inside.writes": ("marker", "write", "write_key", "write_started"),
    "results.opening": ("open",),
    "errors": ("DurableError", "DurableStop"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            value = globals()[name] = getattr(_load(home), name)
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "open"})


def _load(module: str) -> Any:
    collecting = gc.isenabled()
    gc.disable()  # nothing that an import makes is garbage, and each collection walks the user's whole heap
    try:
        return import_module(f"{__name__}.{module}")
    finally:
        if collecting:
            gc.enable()


def load_ipython_extension(shell: Any) -> None:
    _load("kernel.extension").load(shell).board.greet()


def unload_ipython_extension(shell: Any) -> None:
    import_module("nb_durable.kernel.extension").unload(shell)
