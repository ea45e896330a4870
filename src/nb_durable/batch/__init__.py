"""Running a notebook unattended: the nbclient client, the papermill engine and the command line."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nb_durable.batch.client import DurableClient, RunStopped

__all__ = ["DurableClient", "RunStopped"]


def __getattr__(name: str) -> Any:
    """nbclient takes most of a second to import, which `nb-durable --help` must not pay."""
    if name in __all__:
        return getattr(import_module(f"{__name__}.client"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
