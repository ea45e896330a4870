"""Files that the code above a loop starts afresh, such as its log. A checkpoint carries their content."""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

_LIMIT = 64 << 20
_DATABASE = b"SQLite format 3"
_WRITABLE = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO)
_CSV_WRITERS = (type(csv.writer(io.StringIO())), csv.DictWriter)


class Carried:
    def __init__(self, paths: Iterable[str], namespace: dict[str, Any], workspace: str) -> None:
        """`paths`: what the step had written when the loop began."""
        self._paths, self._workspace = sorted(paths), workspace
        self._handles = {
            name: file
            for name, file in list(namespace.items())
            if type(file) in _WRITABLE and (path := _path_of(file)) and (path in self._paths or _appends(file))
        }
        self._writers = {name for name, value in list(namespace.items()) if type(value) in _CSV_WRITERS}

    def flush(self) -> None:
        for file in self._handles.values():
            if not file.closed:
                file.flush()

    def contents(self, more: Iterable[str]) -> dict[str, bytes]:
        """By absolute path. A database is left to its connection."""
        found, room = {}, _LIMIT
        for path in dict.fromkeys([*self._paths, *more]):
            if os.path.isfile(path) and os.path.getsize(path) <= room:
                data = Path(path).read_bytes()
                if not data.startswith(_DATABASE) and data[8:12] != b"DUCK":
                    found[path], room = data, room - len(data)
        return found

    def names(self, contents: dict[str, bytes]) -> set[str]:
        """The variables whose progress is all in those contents, or on disk for good."""
        ends = {path: len(data) for path, data in contents.items()}
        names = {
            name
            for name, file in self._handles.items()
            if file.closed or _appends(file) or file.tell() == ends.get(_path_of(file))
        }
        return names | self._writers if names and names == self._handles.keys() else names

    def put_back(self, contents: dict[str, bytes]) -> None:
        """A file that has only grown since is one that the code above appends to, and is left alone."""
        for name, data in contents.items():
            path = Path(self._workspace, name)
            if path.is_file():
                with path.open("rb") as file:
                    if file.read(len(data)) == data:
                        continue
            path.write_bytes(data)
        for file in self._handles.values():
            if not file.closed:
                file.seek(0, os.SEEK_END)


def is_being_read(value: Any) -> bool:
    return type(value) in (io.TextIOWrapper, io.BufferedReader) and not _path_of(value)


def _appends(file: Any) -> bool:
    return "a" in getattr(file, "mode", "")


def _path_of(file: Any) -> str:
    try:
        return os.path.abspath(file.name) if not file.closed and file.writable() else ""
    except (ValueError, TypeError, AttributeError):  # detached, or with no name
        return ""
