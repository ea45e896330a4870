"""Local modules: which ones a module imports, and the version of the code that would run."""

from __future__ import annotations

import ast
import os
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import CodeType
from typing import Any

import xxhash

from nb_durable.analysis.module_parts import is_reflective, mentions, names_defined, parts_used
from nb_durable.locality import attributes_of, is_a, is_local_file
from nb_durable.observe.files.versions import ABSENT, Versions

_LOADS = " loaded by the step"
_PARTS = " for "  # before the names whose parts of the module a token covers


def local_modules() -> Iterator[tuple[str, dict[str, Any]]]:
    """The source file and the namespace of each one that is loaded."""
    for names in map(attributes_of, list(sys.modules.values())):
        file = names.get("__file__")
        if type(file) is str and file.endswith(".py") and is_local_file(file):
            yield os.path.abspath(file), names


@dataclass
class ModuleSource:
    path: str
    text: bytes
    code: CodeType | None = None  # what the loader made of it, which a stale .pyc can make something else
    _digests: dict[frozenset[str] | None, str] = field(default_factory=dict)

    @cached_property
    def tree(self) -> ast.Module | None:
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(self.text)
        except (SyntaxError, ValueError):
            return None

    @cached_property
    def _is_stale(self) -> bool:
        with warnings.catch_warnings(action="ignore"):
            return bool(self.code and self.code != compile(self.text, self.path, "exec", dont_inherit=True))

    def digest(self, names: frozenset[str] | None) -> str:
        """Of the parts that those names lead to, or of the whole."""
        if self.tree is None:
            return xxhash.xxh3_128_hexdigest(self.text)
        if names not in self._digests:
            tree = self.tree if names is None else ast.Module(parts_used(self.tree, names), [])
            self._digests[names] = xxhash.xxh3_128_hexdigest(ast.dump(tree).encode()) + "-stale" * self._is_stale
        return self._digests[names]

    @cached_property
    def imports(self) -> list[tuple[int, str]]:
        """The level and dotted name of all that it may import, inside functions too."""
        found = []
        for node in ast.walk(self.tree) if self.tree else ():
            match node:
                case ast.Import(names):
                    found += [(0, alias.name) for alias in names]
                case ast.ImportFrom(module, names, level):
                    found += [(level, f"{module or ''}.{alias.name}".lstrip(".")) for alias in names]
                case ast.Call(ast.Attribute(attr="import_module") | ast.Name("import_module"), [ast.Constant(name)]):
                    found.append((0, str(name)))
        return found

    def strings(self) -> Iterator[str]:
        for node in ast.walk(self.tree) if self.tree else ():
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


class Modules:
    def __init__(self, versions: Versions) -> None:
        self._versions = versions
        self._loaded: dict[str, tuple[str, ModuleSource]] = {}
        self._on_disk: dict[str, tuple[str, ModuleSource]] = {}
        for path, names in local_modules():
            self.note_loaded(path, names.get("__name__", ""))

    def note_loaded(self, path: str, name: str, code: CodeType | None = None) -> None:
        if source := self.on_disk(path):
            self._loaded[path] = name, ModuleSource(path, source.text, code)

    def on_disk(self, path: str) -> ModuleSource | None:
        version = self._versions.version(path)
        if path not in self._on_disk or self._on_disk[path][0] != version:
            try:
                self._on_disk[path] = version, ModuleSource(path, Path(path).read_bytes())
            except OSError:
                return None
        return self._on_disk[path][1]

    def token(self, path: str, *, loads: bool = False, names: frozenset[str] | None = None) -> str:
        """Of the code that is loaded, else the file's. A step that `loads` the module depends on both."""
        name, loaded = self._loaded.get(path, ("", None))
        covers = "" if names is None else _PARTS + ",".join(sorted(names))
        if loaded and name in sys.modules and not loads:
            return loaded.digest(names) + covers
        source = self.on_disk(path)
        digest = source.digest(names) if source else ABSENT
        both = digest if not loaded or loaded.digest(names) == digest else f"{loaded.digest(names)}+{digest}"
        return both + covers + _LOADS * loads

    def holds(self, path: str, token: str) -> bool:
        _, narrowed, names = token.removesuffix(_LOADS).partition(_PARTS)
        covered = frozenset(filter(None, names.split(","))) if narrowed else None
        return self.token(path, loads=token.endswith(_LOADS), names=covered) == token

    def narrowed(self, tokens: dict[str, str], reached: Collection[str], names: Collection[str]) -> dict[str, str]:
        """Those tokens, by path, cut down to the parts that code which uses those names of `reached` can reach."""
        sources = {path: self._source(path) for path in tokens}
        trees = {path: source.tree for path, source in sources.items() if source and source.tree}
        if len(trees) < len(tokens) or not self.closure(reached).issuperset(tokens):
            return tokens  # something else has loaded a module, and may use any part of it and of the others
        used, count = set(names), -1
        while len(used) > count:
            count, parts = len(used), [each for tree in trees.values() for each in parts_used(tree, used)]
            used |= mentions(parts)
        if is_reflective(parts) or not all(map(self.holds, tokens, tokens.values())):
            return tokens
        return {
            path: self.token(path, loads=token.endswith(_LOADS), names=frozenset(used & names_defined(trees[path])))
            for path, token in tokens.items()
        }

    def _source(self, path: str) -> ModuleSource | None:
        return self._loaded[path][1] if path in self._loaded else self.on_disk(path)

    def closure(self, paths: Iterable[str], search: Iterable[str] = ()) -> set[str]:
        """Those modules and every local one that they import. `search` comes before sys.path."""
        found: set[str] = set()
        pending, folders = list(paths), [*search, *sys.path]
        while pending:
            if (path := pending.pop()) in found:
                continue
            found.add(path)
            source = self._source(path)
            for level, name in set(source.imports) if source else ():
                package = os.path.normpath(os.path.join(path, *[os.pardir] * level))
                pending += self.files(name, [package] if level else folders, relative=level > 0)
        return found

    def files(self, name: str, folders: list[str], *, relative: bool = False) -> Iterator[str]:
        """The local files that importing a dotted name executes. Nothing is imported."""
        if relative and os.path.isfile(start := os.path.join(folders[0], "__init__.py")):
            yield start
        parts = name.split(".")
        loaded = None if relative else attributes_of(sys.modules.get(parts[0])).get("__spec__")
        for index, part in enumerate(parts):
            spec = loaded if index == 0 and is_a(loaded, ModuleSpec) else PathFinder.find_spec(part, folders)
            if not spec or (spec.origin and not (spec.has_location and is_local_file(spec.origin))):
                return
            if spec.origin:
                yield os.path.abspath(spec.origin)
            if not (folders := list(spec.submodule_search_locations or ())):
                return
