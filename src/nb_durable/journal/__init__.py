"""Bytes on disk: the chain of records, its head and lock, blobs, side logs, retention and the mirror."""

from nb_durable.journal.blobs.blobs import Blobs
from nb_durable.journal.chain import Record
from nb_durable.journal.disk import Disk
from nb_durable.journal.faults import NoRoom
from nb_durable.journal.folder import RunFolder
from nb_durable.journal.meta import Meta, Sighting
from nb_durable.journal.reader import Reader
from nb_durable.journal.retention import Fate
from nb_durable.journal.run import RunRef
from nb_durable.journal.store import Store
from nb_durable.journal.writer import Journal
from nb_durable.settings import Settings

__all__ = [
    "Blobs",
    "Fate",
    "Journal",
    "Meta",
    "NoRoom",
    "Reader",
    "Record",
    "RunFolder",
    "RunRef",
    "Sighting",
    "Store",
    "open_store",
]


def open_store(settings: Settings, disk: Disk | None = None) -> Store:
    """Without a mirror, none of its code is imported."""
    if not settings.mirror:
        return Store(settings, disk)
    from nb_durable.journal.mirror.store import MirroredStore

    return MirroredStore(settings, disk)
