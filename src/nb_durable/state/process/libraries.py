"""Which version of a library an import would get, found without importing it."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
from collections.abc import Collection
from functools import lru_cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from nb_durable.locality import attributes_of, path_in, where_installed


class Workspace:
    """The folder that the kernel began in. Paths inside it are kept relative, so that it may move."""

    def __init__(self) -> None:
        self.root = os.getcwd()

    def shorten(self, path: str) -> str:
        return os.curdir if path == self.root else path.removeprefix(os.path.join(self.root, ""))


class Libraries:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._imported: dict[str, str] = {}

    def version(self, name: str) -> str:
        """Of a top-level module: its distribution's version, or for a local one the place where it is found."""
        if sys.modules.get(name) is None:
            spec = importlib.util.find_spec(name)
            return self._identify(name, _place(spec)) if spec else "not installed"
        if name not in self._imported:  # an upgrade on disk does not change the code that is running
            self._imported[name] = self._identify(name, _place_of_imported(name))
        return self._imported[name]

    def _identify(self, name: str, place: str | None) -> str:
        if place is None:
            return "built in"
        if not (installed := where_installed(place)):
            return self._workspace.shorten(place)
        folder = os.path.dirname(installed)
        try:
            return _distributions(folder, os.stat(folder).st_mtime_ns, name)
        except OSError:
            return "installed"


def _place(spec: Any) -> str | None:
    return path_in(lambda: next(iter(spec.submodule_search_locations or ()), spec.origin))


def _place_of_imported(name: str) -> str | None:
    """What a library puts in `sys.modules` in place of itself need not say where it came from."""
    return _place(attributes_of(sys.modules.get(name)).get("__spec__")) or _place(PathFinder.find_spec(name))


def lies_in(name: str, folders: Collection[str]) -> bool:
    """Whether an imported top-level module was found in one of these folders."""
    place = _place_of_imported(name) if name in sys.modules else None
    return place is not None and os.path.abspath(os.path.dirname(place)) in folders


@lru_cache(maxsize=1024)
def _distributions(folder: str, modified: int, module: str) -> str:
    """By folder names and RECORD files: importlib.metadata takes most of a second to say who owns a module."""
    found = sorted(entry for entry in os.listdir(folder) if entry.endswith((".dist-info", ".egg-info")))
    owners = [entry for entry in found if entry.partition("-")[0].lower() == module.lower()]
    if not owners:
        owns = re.compile(rb"\n%s[/.]" % re.escape(module.encode())).search
        records = ((entry, Path(folder, entry, "RECORD")) for entry in found)
        owners = [entry for entry, record in records if record.exists() and owns(b"\n" + record.read_bytes())]
    return " ".join(entry.rpartition(".")[0].partition("-")[2] for entry in owners) or "installed"
