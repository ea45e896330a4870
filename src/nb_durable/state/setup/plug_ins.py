"""What a module's own statements set in other libraries, as a plug-in does when it registers itself."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType
from typing import Any

from nb_durable.locality import attributes_of, is_a
from nb_durable.state.adapters.setting import GONE
from nb_durable.state.setup.finder import Finder
from nb_durable.state.setup.places import library_of, read
from nb_durable.state.setup.scopes import is_users
from nb_durable.state.setup.sketch import Definition, Sketch, parse

_MOST_MODULES, _SHORT_TEXT = 60, 5000  # reading all of a large package would slow its import


def imported_by(statements: list[ast.stmt]) -> Iterator[str]:
    """The loaded third-party modules that these statements import, outside their functions."""
    for node in statements:
        names = [each.name for each in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []
        if isinstance(node, ast.ImportFrom):
            names = [] if node.level else [str(node.module), *(f"{node.module}.{each}" for each in names)]
        elif isinstance(node, ast.If | ast.Try | ast.With):
            yield from imported_by(node.body)
        yield from (name for name in names if name in sys.modules and _is_third_party(name))


def hosts_of(name: str) -> list[str]:
    """The other third-party libraries in which that module, or those within it, set something."""
    family = [each for each in list(sys.modules) if each.startswith(f"{name}.")]
    package, hosts = name.partition(".")[0], set[str]()
    for each in [name, *family] if len(family) < _MOST_MODULES else [name]:
        names = attributes_of(sys.modules.get(each))
        foreign = [key for key, value in list(names.items()) if _is_from_another(value, package)]
        text = source_of(names) if foreign or each == name else ""
        is_worth_reading = foreign and re.search(rf"\n@?({'|'.join(map(re.escape, foreign))})\b", text)
        if is_worth_reading or 0 < len(text) < _SHORT_TEXT:
            hosts |= libraries_set_by(text, names)
    return sorted(filter(_is_third_party, hosts - {library_of((package,))}))


def libraries_set_by(source: str, names: dict[str, Any]) -> set[str]:
    finder = Finder({}, {})
    finder.read_users(Sketch(on_import(source)), names | {"__name__": "__main__"})
    # The code has executed, so a place that is empty was not set.
    places = [each.place for each in finder.targets if each.from_user and not _is_empty(read(each.place))]
    places += [place for place, _, _ in finder.effects]
    return set(map(library_of, places))


def source_of(names: dict[str, Any]) -> str:
    path = Path(str(names.get("__file__")))
    return path.read_text("utf-8", "replace") if path.suffix == ".py" and path.is_file() else ""


def on_import(source: str) -> list[ast.stmt]:
    """The statements that an import executes. Of a definition, that is its decorators and bases."""
    statements = parse(source)
    for node in ast.walk(ast.Module(statements, [])):
        is_for_scripts = isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
        if is_for_scripts or isinstance(node, Definition | ast.ClassDef):
            vars(node)["body"] = []
    return statements


def _is_empty(value: Any) -> bool:
    return value is GONE or value is None or (is_a(value, dict | list | set) and not len(value))


def _is_third_party(name: str) -> bool:
    top = name.partition(".")[0]
    return not (top in sys.stdlib_module_names or top in ("nb_durable", "IPython") or is_users(name))


def _is_from_another(value: Any, package: str) -> bool:
    home = value.__module__ if is_a(value, FunctionType | type) else attributes_of(value).get("__name__")
    return type(home) is str and home.partition(".")[0] != package and _is_third_party(home)
