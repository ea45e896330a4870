"""Running a notebook unattended: the nbclient client, the papermill engine and the command line."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nb_durable.batch.client import DurableClient
    from nb_durable.batch.stopper import RunStopped

__all__ = ["DurableClient", "RunStopped"]
_HOMES = {"DurableClient": "client", "RunStopped": "stopper"}


def __getattr__(name: str) -> Any:
    """nbclient is slow to import, which `nb-durable --help` must not pay."""
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
