"""Which version of a library an import would get, and which others it may use, found without importing it."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from nb_durable.locality import attributes_of, path_in, where_installed

# No library declares its use of these. The exceptions change nothing that a library computes.
_BEARING_ON_ALL = sys.stdlib_module_names - {"atexit", "faulthandler", "gc", "resource", "signal", "tracemalloc"}
_REQUIRES = re.compile(r"^Requires-Dist: *([\w.-]+)(.*)", re.MULTILINE).findall
_FOR_DEVELOPERS = re.compile(r"extra == .(dev|doc|test|bench|example)").search
_IMPORTS = re.compile(r"(?:^|[:;])[ \t]*(?:from|import) +([\w., ]+)", re.MULTILINE).findall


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
            owners = _distributions(folder, os.stat(folder).st_mtime_ns, name)
        except OSError:
            return "installed"
        return " ".join(entry.rpartition(".")[0].partition("-")[2] for entry in owners) or "installed"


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
def _distributions(folder: str, modified: int, module: str) -> list[str]:
    """By folder names and RECORD files: importlib.metadata takes most of a second to say who owns a module."""
    found = sorted(entry for entry in os.listdir(folder) if entry.endswith((".dist-info", ".egg-info")))
    owners = [entry for entry in found if entry.partition("-")[0].lower() == module.lower()]
    if not owners:
        owns = re.compile(rb"\n%s[/.]" % re.escape(module.encode())).search
        records = ((entry, Path(folder, entry, "RECORD")) for entry in found)
        owners = [entry for entry, record in records if record.exists() and owns(b"\n" + record.read_bytes())]
    return owners


@lru_cache(maxsize=4096)
def may_use(name: str, other: str) -> bool:
    """Whether one top-level module may run another's code. The answer does not depend on what has been imported."""
    pending, seen = [name], {name}
    if name.lstrip("_") == other or (other in _BEARING_ON_ALL and name not in sys.stdlib_module_names):
        return True
    wanted = {_canonical(each.name.partition("-")[0]) for each in _metadata_of(other)}
    while pending:
        module = pending.pop()
        if metadata := _metadata_of(module):
            if not wanted.isdisjoint(_requirements(metadata)):
                return True
        elif module == name or module not in sys.stdlib_module_names:
            pending += _imports_of(module) - seen
            seen.update(pending)
    return other in seen


def _find(name: str) -> str | None:
    with suppress(ImportError, ValueError):
        return _place_of_imported(name) if name in sys.modules else _place(importlib.util.find_spec(name))
    return None


def _metadata_of(name: str) -> list[Path]:
    if name in sys.stdlib_module_names or not (installed := where_installed(_find(name) or os.curdir)):
        return []
    folder = os.path.dirname(installed)
    return [Path(folder, each) for each in _distributions(folder, os.stat(folder).st_mtime_ns, name)]


def _requirements(metadata: list[Path]) -> set[str]:
    """The distributions that these require, to any depth, and those that they themselves can do with or without."""
    folders = {_canonical(each.name.partition("-")[0]): each for each in metadata[0].parent.glob("*.dist-info")}
    pending, found = list(metadata), {_canonical(each.name.partition("-")[0]) for each in metadata}
    for each in pending:
        with suppress(OSError):
            for required, rest in _REQUIRES((each / "METADATA").read_text(errors="replace")):
                is_optional, required = "extra ==" in rest, _canonical(required)
                if not is_optional and required in folders and folders[required] not in pending:
                    pending.append(folders[required])
                if not is_optional or (each in metadata and not _FOR_DEVELOPERS(rest)):
                    found.add(required)
    return found


def _imports_of(name: str) -> set[str]:
    """From the text of a module that no distribution accounts for."""
    place = Path(_find(name) or os.devnull)
    files = place.rglob("*.py") if place.is_dir() else [place] * (place.suffix == ".py")
    lines = (line for file in files for line in _IMPORTS(file.read_text(errors="replace")))
    return {part.split()[0].partition(".")[0] for line in lines for part in line.split(",") if part.strip()} - {""}


def _canonical(distribution: str) -> str:
    return re.sub(r"[-_.]+", "_", distribution).lower()
