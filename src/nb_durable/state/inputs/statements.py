"""The statements of a cell that bear on one variable, and what they take from outside."""

from __future__ import annotations

import ast
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from nb_durable import locality
from nb_durable.analysis.strings import words_in
from nb_durable.state.describers.connections import names_patience

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
# Their results follow from their arguments and the environment, both of which a stamp covers.
_PATH_MAKERS = frozenset({"os.path.join", "os.path.expanduser", "os.getenv", "os.environ.get", "Path", "str"})
_PURE = _PATH_MAKERS | {"print", "len", "range", "int", "float", "list", "tuple", "dict", "zip", "enumerate", "repr"}


class Excerpt(NamedTuple):
    statements: list[ast.stmt]
    text: list[str]
    holders: set[str]
    """The variable, and those that these statements bind, through which others may reach it."""
    inputs: list[str]
    words: list[str]
    is_whole: bool
    """Whether they tell the whole story: the cell leaves their inputs as they found them."""
    rest: str
    """The cell's other statements, from the first of these on."""


@lru_cache(maxsize=256)
def excerpt(source: str, name: str, *, patient: bool) -> Excerpt:
    """Unless `patient`, arguments such as `timeout=` are left out."""
    with warnings.catch_warnings(action="ignore"):
        body = ast.parse(source).body
    holders, used, is_whole = {name}, set[str](), True
    chosen: list[ast.stmt] = []
    rest: list[ast.stmt] = []
    for statement in body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            statement.names = [each for each in statement.names if name in _bound_by(each)]
            chosen += [statement] * bool(statement.names)
            continue
        for call in ast.walk(statement):
            if isinstance(call, ast.Call) and not patient:
                call.keywords = [each for each in call.keywords if not names_patience(each.arg or "")]
        is_whole &= (used - holders).isdisjoint(_bound(statement))
        if not holders.isdisjoint(names := _names(statement)):
            chosen.append(statement)
            holders |= _bound(statement)
            used |= names
        elif chosen:
            rest.append(statement)
    words = {word for each in chosen for word in _words(each)}
    texts = list(map(ast.dump, chosen))
    is_whole &= bool(chosen)
    return Excerpt(
        chosen, texts, holders, sorted(used - holders), sorted(words), is_whole, "\n".join(map(ast.unparse, rest))
    )


def _bound_by(alias: ast.alias) -> set[str]:
    return {alias.asname or alias.name.partition(".")[0]}


def _bound(statement: ast.stmt) -> set[str]:
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    return {each.id for each in ast.walk(statement) if isinstance(each, ast.Name) and type(each.ctx) is not ast.Load}


def _names(statement: ast.stmt) -> set[str]:
    names = {each.id for each in ast.walk(statement) if isinstance(each, ast.Name)} | _bound(statement)
    return names | set(_words(statement)) if "get_ipython" in names else names  # a magic's code is in its strings


def _words(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from words_in(node.value)


def reads_back(found: Excerpt) -> bool:
    """Whether a variable that they bind had a value before them, which they use: `rows = Table(rows)`."""
    bound: set[str] = set()
    for statement in found.statements:
        heads = [statement.value] if isinstance(statement, ast.Assign | ast.AugAssign) else []
        if any(isinstance(n, ast.Name) and n.id in _bound(statement) - bound for e in heads for n in ast.walk(e)):
            return True
        bound |= _bound(statement)
    return False


def _calls(statements: Iterable[ast.AST]) -> Iterator[ast.Call]:
    """Those that are made when the statements execute, which those in a function's body are not."""
    for node in statements:
        if isinstance(node, ast.Call):
            yield node
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _calls(node.decorator_list)
        elif not isinstance(node, ast.Lambda):
            yield from _calls(ast.iter_child_nodes(node))


def tells(source: str, name: str) -> bool:
    """Whether the cell passes anything to a method of this variable. What SQL sets up is followed by the drivers."""
    calls = (call for call in _calls(excerpt(source, name, patient=False).statements) if call.args or call.keywords)
    paths = (ast.unparse(call.func).split(".") for call in calls)
    return any(first == name and rest and not rest[0].startswith(("execute", "cursor")) for first, *rest in paths)


def shows_its_data(found: Excerpt, namespace: Mapping[str, Any]) -> bool:
    """Whether all that the library was given is in their text or their inputs: not so in `Model(load())`."""
    outermost = [getattr(each, "value", None) for each in found.statements]
    outermost += (call for each in found.statements for call in getattr(each, "decorator_list", ()))
    outermost += (call.func for call in list(outermost) if isinstance(call, ast.Call))
    for call in _calls(found.statements):
        first, *rest = (path := ast.unparse(call.func)).split(".")
        function = namespace.get(first)
        for name in rest:
            function = locality.attributes_of(function).get(name)
        home = function.__module__ if locality.is_a(function, type) or type(function) is type(_calls) else None
        if home == "__main__" or locality.is_local(home) or path.startswith("get_ipython"):
            return False
        is_on_it = first in found.holders or any(getattr(each, "id", None) in found.holders for each in call.args)
        if not (call in outermost or is_on_it or path in _PURE or locality.is_a(function, type)):
            return False
    return True


def paths_given(found: Excerpt, values: Mapping[str, Any]) -> Iterator[str]:
    """The arguments in them that may be paths, worked out from `values` with no call that could have an effect."""
    scope = {**values, "os": os, "Path": Path, "__builtins__": {"str": str}}
    for call in _calls(found.statements):
        for argument in (*call.args, *(each.value for each in call.keywords)):
            if all(ast.unparse(each.func) in _PATH_MAKERS for each in _calls([argument])):
                with suppress(Exception):
                    value = eval(compile(ast.Expression(argument), "<argument>", "eval"), scope)
                    items = value if type(value) in (list, tuple) else [value]
                    yield from (str(each) for each in items if locality.is_a(each, str | PurePath))
