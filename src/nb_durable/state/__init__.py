"""Python objects: what a cell reads, fingerprints, capture and restore. It imports neither journal nor IPython.

Start at `scope.py` and `reading.py`. Each folder uses only those before it in this list: values, adapters (the
interface), describers, process, setup, graph, storage, inputs, changes. The adapters themselves are loaded by name.
"""

from nb_durable.state.changes.delta import Changes, Saved
from nb_durable.state.inputs.portion import LiveValue, variables_of_portion
from nb_durable.state.reading import Reading
from nb_durable.state.scope import Scope
from nb_durable.state.values.shape import Unrestorable, Unsaveable

__all__ = ["Changes", "LiveValue", "Reading", "Saved", "Scope", "Unrestorable", "Unsaveable", "variables_of_portion"]
