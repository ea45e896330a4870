"""Python objects: what a cell reads, fingerprints, capture and restore. It imports neither journal nor IPython.

Start at `scope.py` and `reading.py`. Each folder uses only those before it in this list: values, adapters (the
interface), describers, process, setup, graph, storage, inputs, changes. The adapters themselves are loaded by name.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nb_durable.state.changes.delta import Changes, Saved
    from nb_durable.state.inputs.portion import LiveValue, variables_of_portion
    from nb_durable.state.reading import Reading
    from nb_durable.state.scope import Scope
    from nb_durable.state.values.shape import Unrestorable, Unsaveable

__all__ = ["Changes", "LiveValue", "Reading", "Saved", "Scope", "Unrestorable", "Unsaveable", "variables_of_portion"]
# Loaded on first use, since `durable.open` needs only the part that loads values.
_HOMES = ("values.shape", "changes.delta", "inputs.portion", "reading", "scope")


def __getattr__(name: str) -> Any:
    for home in _HOMES if name in __all__ else ():
        if value := vars(import_module(f"{__name__}.{home}")).get(name):
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
