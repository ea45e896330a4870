"""Python objects: what a cell reads, fingerprints, capture and restore. It imports neither journal nor IPython."""

from nb_durable.state.changes import Changes, Saved
from nb_durable.state.reading import Reading
from nb_durable.state.scope import Scope
from nb_durable.state.shape import Unrestorable, Unsaveable
from nb_durable.state.table import Sink, Source

__all__ = [
    "Changes",
    "Reading",
    "Saved",
    "Scope",
    "Sink",
    "Source",
    "Unrestorable",
    "Unsaveable",
]
