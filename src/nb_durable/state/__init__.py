"""Python objects: what a cell reads, fingerprints, capture and restore. It imports neither journal nor IPython."""

from nb_durable.state.changes.delta import Changes, Saved
from nb_durable.state.reading import Reading
from nb_durable.state.scope import Scope
from nb_durable.state.storage.table import BlobSink, BlobSource
from nb_durable.state.values.shape import Unrestorable, Unsaveable

__all__ = [
    "BlobSink",
    "BlobSource",
    "Changes",
    "Reading",
    "Saved",
    "Scope",
    "Unrestorable",
    "Unsaveable",
]
