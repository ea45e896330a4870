"""The parts of a function, or of a cell, that bear on what it sets."""

from __future__ import annotations

import ast
import linecache
import warnings
from collections.abc import Iterable
from functools import lru_cache
from types import CodeType, FunctionType

Definition = ast.FunctionDef | ast.AsyncFunctionDef
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_ACTS = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Delete, ast.Import, ast.ImportFrom, ast.Call, ast.Return)
_BINDERS = (ast.For, ast.With)


def last_name(node: ast.AST) -> str:
    """`rate` for `config.rate`, and for `rate[key]`."""
    while isinstance(node, ast.Subscript):
        node = node.value
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def names_in(nodes: Iterable[ast.AST]) -> set[str]:
    return {last_name(part) for node in nodes for part in ast.walk(node)} - {""}


class Outline:
    def __init__(self, body: list[ast.stmt], definition: Definition | None = None) -> None:
        self.definition = definition
        nodes = [node for statement in body for node in ast.walk(statement)]
        # An assignment comes after the calls within it, and a loop before its body.
        self.acts = sorted((node for node in nodes if isinstance(node, _ACTS + _BINDERS)), key=_position)
        self.dropped = {node.value for node in nodes if isinstance(node, ast.Expr)}
        self.decorators = [each for node in nodes for each in getattr(node, "decorator_list", ())]
        self.loaded = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
        self.declared = {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
        self.inner_parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
        # What it tests, other than to refuse it, and what it looks up: the signs of a cache.
        branches = (node for node in nodes if isinstance(node, ast.If) and not isinstance(node.body[-1], ast.Raise))
        self.tested = names_in(node.test for node in branches)
        self.looked_up = {
            last_name(node.value)
            for node in nodes
            if (isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load))
            or (isinstance(node, ast.Attribute) and node.attr in ("get", "setdefault"))
        }
        self.is_procedure = bool(definition and _is_procedure(definition))


def _position(node: ast.stmt | ast.expr) -> tuple[int, int]:
    if isinstance(node, _BINDERS):
        return node.lineno, node.col_offset
    return node.end_lineno or 0, (node.end_col_offset or 0) + isinstance(node, ast.stmt)


def _is_procedure(definition: Definition) -> bool:
    """Whether it is called for its effect: it gives back nothing, or only what it was given, as a decorator does."""
    pending: list[ast.AST] = [*definition.body]
    given = {node.arg for node in ast.walk(definition.args) if isinstance(node, ast.arg)}
    results = []
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Yield | ast.YieldFrom):
            return False
        if isinstance(node, ast.Return) and node.value and getattr(node.value, "value", node) is not None:
            results.append(getattr(node.value, "id", ""))
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            given.discard(node.id)
        if isinstance(node, ast.FunctionDef):
            given.add(node.name)
        if not isinstance(node, _SCOPES):
            pending += ast.iter_child_nodes(node)
    return given.issuperset(results)


def outline_of(function: FunctionType) -> Outline | None:
    """None if its source is gone."""
    file = function.__code__.co_filename
    return _outline(function.__code__, function.__globals__.get("__file__", "") if file.startswith("<frozen") else file)


@lru_cache(maxsize=4096)
def _outline(code: CodeType, file: str) -> Outline | None:
    first, last = code.co_firstlineno, max((end or 0 for _, end, _, _ in code.co_positions()), default=0)
    lines = linecache.getlines(file)[first - 1 : last]
    is_indented = bool(lines) and lines[0][0].isspace()
    body = parse("\n" * (first - 1 - is_indented) + "if True:\n" * is_indented + "".join(lines))
    body = body[0].body if is_indented and body and isinstance(body[0], ast.If) else body
    if len(body) == 1 and isinstance(body[0], Definition) and body[0].name == code.co_name:
        return Outline(body[0].body, body[0])
    return None


def parse(source: str) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source).body
    except (SyntaxError, ValueError):
        return []
