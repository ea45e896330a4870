"""Notices each local module at the moment its import ends, before a step can have changed its state."""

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

    def __init__(self, imported: Callable[[list[str]], None]) -> None:
        self._imported = imported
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
