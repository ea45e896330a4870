"""What a step learnt without reading a file: the names in a folder or matching a pattern, and what stat said."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Container, Iterable
from contextlib import AbstractContextManager, nullcontext
from enum import StrEnum

from nb_durable.observe.files.versions import FileStamp, FileState

_LITTER = frozenset({"__pycache__", ".ipynb_checkpoints", ".DS_Store", ".virtual_documents"})
COMPANIONS = ("-wal", "-shm", "-journal", ".wal")  # come and go beside an open database
# An observer adds what keeps our own listing from passing for the step's.
around_listing: list[Callable[[], AbstractContextManager[object]]] = [nullcontext]


class Listing(StrEnum):
    FOLDER = "list"
    GLOB = "glob"
    GLOB_WITH_HIDDEN = "glob-all"

    def paths(self, name: str) -> set[str]:
        with around_listing[-1]():
            if self is Listing.FOLDER:
                try:
                    found = [os.path.join(name, entry) for entry in os.listdir(name)]
                except (OSError, ValueError):
                    return {name}  # not the same as an empty folder
            else:
                found = glob.glob(name, recursive=True, include_hidden=self is Listing.GLOB_WITH_HIDDEN)
        return {path.rstrip(os.sep) for path in found if not _is_litter(path)}

    def token(self, name: str, paths: Iterable[str]) -> str:
        """Every name is kept, so that the run's own later files can be told from other changes."""
        start = len(_fixed_part(name, self))
        return "\0".join([self, *sorted(path[start:] for path in paths)])


def listing_holds(name: str, token: str, later: Container[str]) -> bool:
    kind, *tails = token.split("\0")
    listing = Listing(kind)
    start = _fixed_part(name, listing)
    return all(path in later for path in listing.paths(name) ^ {start + tail for tail in tails})


def _fixed_part(name: str, listing: Listing) -> str:
    return name if listing is Listing.FOLDER else re.split(r"[*?[]", name)[0].rstrip(os.sep)


def _is_litter(path: str) -> bool:
    return path.endswith(COMPANIONS) or not _LITTER.isdisjoint(path.split(os.sep))


def files_under(folder: str) -> list[str]:
    found: list[str] = []
    with around_listing[-1]():
        for parent, folders, files in os.walk(folder):
            folders[:] = [name for name in folders if name not in _LITTER]
            found += (os.path.join(parent, name) for name in files if name not in _LITTER)
    return found


def existence_token(state: FileState, detail: int) -> str:
    """Detail 0 says what is there, 1 adds its size, and 2 its time of modification too."""
    return " ".join(map(str, ("file", *state[:detail]))) if isinstance(state, FileStamp) else state
