"""The paths that running code has at hand. Their folders are put under notifications as they become known."""

from __future__ import annotations

import glob
import os
import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum
from fnmatch import fnmatchcase
from os import access

from nb_durable.observe.native.monitor import FolderMonitor
from nb_durable.observe.places import LONGEST_PATH, Place, Places, absolute, within

_MOST_TEXTS = 5_000
_PATH_SIGNS = re.compile(r"[./\\~*]")


class Naming(Enum):
    """How the code came by a text. It decides what is taken for read where there are no notifications."""

    HOOKED = "a hook accounts for its use"
    AT_HAND = "it may be anything, so it is read only if it is spelt like a path"
    HANDED_OVER = "it is an argument of code that may be native"


class NamedPaths:
    def __init__(self, places: Places, monitor: FolderMonitor) -> None:
        self._places, self._monitor = places, monitor
        self._texts: set[tuple[str, str, Naming]] = set()  # each with the working folder of the time
        self._stems: set[str] = set()
        self._patterns: list[str] = []
        self._aliases: dict[str, str] = {}  # real path -> as it was named
        self.paths: set[str] = set()  # files, folders and patterns, there or not
        self.uncovered: dict[str, bool] = {}  # those that notifications miss, and whether each is taken for read

    def add(self, texts: Iterable[str], how: Naming) -> None:
        here = absolute(".") or os.sep
        for text in texts:
            may_be_path = len(text) < LONGEST_PATH and text.strip("*/") and text.isprintable() and "://" not in text
            if not may_be_path or len(self._texts) > _MOST_TEXTS or (text, here, how) in self._texts:
                continue
            self._texts.add((text, here, how))
            with suppress(UnicodeEncodeError):  # in this locale no file has such a name
                self._add_text(text, here, how)

    def _add_text(self, text: str, here: str, how: Naming) -> None:
        is_word = not _PATH_SIGNS.search(text)
        if is_word and how is not Naming.HANDED_OVER and not access(text, os.F_OK):  # as most texts are
            self.paths.add(f"{here}{os.sep}{text}")
        else:
            path = os.path.normpath(os.path.join(here, os.path.expanduser(text.replace("{}", "*"))))
            spelt_like_a_path = not is_word and text[0] != "*"
            self._add(path, here, how is Naming.HANDED_OVER or (how is Naming.AT_HAND and spelt_like_a_path))
        if how is not Naming.HOOKED and text[0].isalnum():  # it may be joined to `Path.home()` or to a `parent`
            for other in (f"{self._places.home}{os.sep}{text}", f"{here}{os.sep}..{os.sep}{text}"):
                if access(other, os.F_OK):
                    self._add(os.path.normpath(other), here, read=False)

    def _add(self, path: str, here: str, read: bool) -> None:
        if self._places.of(path) is Place.NEVER:
            return
        nearest = path
        while nearest != here and not access(nearest, os.F_OK) and nearest != os.path.dirname(nearest):
            nearest = os.path.dirname(nearest)
        if (real := nearest if nearest == here else os.path.realpath(nearest)) != nearest:
            self._aliases[real] = nearest
        everyones = nearest != here and nearest in (os.sep, self._places.home, tempfile.gettempdir())
        if everyones or (nearest != path and within(here, nearest)):
            covered = self._monitor.watch(real)
        elif os.path.isdir(real):
            covered = self._monitor.watch_tree(real)
        else:
            covered = self._monitor.watch(os.path.dirname(real))
        if within(here, path) or (everyones and nearest == path):
            return  # such a name says nothing of any one file
        if nearest != path and glob.has_magic(path):
            self._patterns.append(path)
        self.paths.add(path)
        self._stems.add(os.path.splitext(path)[0])
        if not covered:
            self.uncovered[path] = read or self.uncovered.get(path, False)

    def has_stem(self, path: str) -> bool:
        """Whether it is named but for its ending, as the side files of a shapefile are."""
        return os.path.splitext(path)[0] in self._stems

    def cover(self, path: str) -> bool:
        """Whether the code names it, a folder above it, or a pattern that matches it."""
        if self.has_stem(path) or any(fnmatchcase(path, pattern) for pattern in self._patterns):
            return True
        while path not in self.paths and path != (parent := os.path.dirname(path)):
            path = parent
        return path in self.paths

    def lead_into(self, folder: str) -> bool:
        return self.cover(folder) or any(within(pattern, folder) for pattern in self._patterns)

    def alias(self, path: str) -> str:
        """A real path by way of its symlink, so that pointing that elsewhere is a change."""
        links, above = self._monitor.links, path
        while (self._aliases or links) and above and path not in self.paths:
            if (alias := self._aliases.get(above) or links.get(above)) and os.path.realpath(alias) == above:
                return alias + path.removeprefix(above)
            above = above.rpartition(os.sep)[0]
        return path
