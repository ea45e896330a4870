"""What a step learnt without reading a file: the names in a folder or matching a pattern, and what stat said."""

from __future__ import annotations

import base64
import glob
import os
from collections.abc import Collection, Iterable, Iterator
from enum import StrEnum

import xxhash

from nb_durable.observe.versions import Stamp, State

_LITTER = frozenset({"__pycache__", ".ipynb_checkpoints", ".DS_Store", ".virtual_documents"})
_COMPANIONS = ("-wal", "-shm", "-journal", ".wal")  # come and go beside an open database
_WIDTH = 8


class Listing(StrEnum):
    FOLDER = "list"
    GLOB = "glob"
    GLOB_WITH_HIDDEN = "glob-all"

    def paths(self, name: str) -> set[str]:
        if self is Listing.FOLDER:
            try:
                found = [os.path.join(name, entry) for entry in os.listdir(name)]
            except (OSError, ValueError):
                return {name}  # not the same as an empty folder
        else:
            found = glob.glob(name, recursive=True, include_hidden=self is Listing.GLOB_WITH_HIDDEN)
        return {path.rstrip(os.sep) for path in found if not _is_litter(path)}

    def token(self, paths: Iterable[str]) -> str:
        """A short hash of each name, so that the run's own later files can be told from other changes."""
        return f"{self}:{''.join(sorted(map(_hash, paths)))}"


def listing_holds(name: str, token: str, own: Collection[str]) -> bool:
    kind, _, hashes = token.partition(":")
    then = {hashes[start : start + _WIDTH] for start in range(0, len(hashes), _WIDTH)}
    differing = then.symmetric_difference(map(_hash, Listing(kind).paths(name)))
    return not differing or differing <= set(map(_hash, own))


def _hash(path: str) -> str:
    return base64.b64encode(xxhash.xxh3_64_digest(os.fsencode(path))[:6]).decode()


def _is_litter(path: str) -> bool:
    return path.endswith(_COMPANIONS) or not _LITTER.isdisjoint(path.split(os.sep))


def files_under(folder: str) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in _LITTER]
        yield from (os.path.join(parent, name) for name in files if name not in _LITTER)


def describe(state: State, detail: int) -> str:
    """The token of an existence check. Detail 1 adds the size, and 2 the time of modification too."""
    return " ".join(map(str, ("file", *state[:detail]))) if isinstance(state, Stamp) else state
