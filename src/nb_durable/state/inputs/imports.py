"""Notices each module that code asks for, and each local one as its import ends, before a step can change its state."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from nb_durable import locality


class ImportWatch:
    """A finder that asks the finders behind it, and so leaves no frame in a library's import."""

    def __init__(self, imported: Callable[[list[str]], None], asked_for: Callable[[str], None]) -> None:
        self._imported, self._asked_for = imported, asked_for
        self._depth = 0
        self._names: list[str] = []
        sys.meta_path.insert(sys.meta_path.index(PathFinder) if PathFinder in sys.meta_path else 0, self)

    def close(self) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if type(spec.loader) is SourceFileLoader and locality.is_local_file(str(spec.loader.path)):
                    self._follow(spec.loader)
                if _is_asked_for():
                    self._asked_for(name)
                return spec
        return None

    def _follow(self, loader: Any) -> None:
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            __tracebackhide__ = True
            vars(loader).pop("exec_module", None)
            self._depth += 1
            try:
                execute(module)
                self._names.append(module.__name__)
            finally:
                self._depth -= 1
                if not self._depth:  # in a circle of imports, none is whole before the first
                    names, self._names = self._names, []
                    self._imported([name for name in names if locality.is_local(name)])

        loader.exec_module = exec_module


def _is_asked_for() -> bool:
    """Whether the import that is beginning is neither part of another, which would bring it along, nor our own."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return not (locality.importing() or str(frame.f_globals.get("__name__")).startswith("nb_durable"))
