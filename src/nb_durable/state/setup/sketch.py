"""The parts of a function, or of a cell, that bear on what it sets."""

from __future__ import annotations

import ast
import linecache
import warnings
from collections import defaultdict
from functools import cached_property, lru_cache
from types import CodeType, FunctionType
from typing import Any

Definition = ast.FunctionDef | ast.AsyncFunctionDef
_DECORATED = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_SCOPES = (*_DECORATED, ast.Lambda)
_ACTS = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Delete, ast.Import, ast.ImportFrom, ast.Call, ast.Return)
_SHORT = 1000  # bytes of code
_BINDERS = (ast.For, ast.With)


def last_name(node: ast.AST) -> str:
    """`rate` for `config.rate`, and for `rate[key]`."""
    while isinstance(node, ast.Subscript):
        node = node.value
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


class Sketch:
    def __init__(self, body: list[ast.stmt], definition: Definition | None = None) -> None:
        self.definition = definition
        self._nodes: defaultdict[type, list[Any]] = defaultdict(list)
        pending: list[Any] = [*body]
        for node in pending:  # quicker than `ast.walk`, and every cell comes this way
            if type(node) is list:
                pending += node
            elif isinstance(node, ast.AST):
                self._nodes[type(node)].append(node)
                pending += map(vars(node).get, node._fields)  # other tools give nodes a `parent`
        # An assignment comes after the calls within it, and a loop before its body.
        self.acts: list[ast.AST] = sorted(self._all(*_ACTS, *_BINDERS), key=_position)
        self.dropped = {node.value for node in self._all(ast.Expr)}
        self.dropped |= {node.body for node in self.dropped if type(node) is ast.Lambda}
        self.decorators = [each for node in self._all(*_DECORATED) for each in node.decorator_list]
        self.defined = {node.name for node in self._all(*_DECORATED)}
        self.bases = [each for node in self._all(ast.ClassDef) for each in node.bases]
        self.declared = {name for node in self._all(ast.Global, ast.Nonlocal) for name in node.names}
        self.inner_parameters = {node.arg for node in self._all(ast.arg)}

    def _all(self, *kinds: type) -> list[Any]:
        return [node for kind in kinds for node in self._nodes.get(kind, ())]

    @cached_property
    def handed_on(self) -> list[ast.expr]:
        """The names and attributes that it uses other than by calling them, as in `map(library.register, kinds)`."""
        parts = {node.func for node in self._all(ast.Call)} | {node.value for node in self._all(ast.Attribute)}
        return [node for node in self._all(ast.Name, ast.Attribute) if type(node.ctx) is ast.Load and node not in parts]

    @cached_property
    def tested(self) -> set[str]:
        """What it tests, other than to refuse it. With `looked_up`, this is the sign of a cache."""
        tests = (node.test for node in self._all(ast.If) if not isinstance(node.body[-1], ast.Raise))
        return {last_name(part) for test in tests for part in ast.walk(test)} - {""}

    @cached_property
    def looked_up(self) -> set[str]:
        items = [node for node in self._all(ast.Subscript) if isinstance(node.ctx, ast.Load)]
        methods = [node for node in self._all(ast.Attribute) if node.attr in ("get", "setdefault")]
        return {last_name(node.value) for node in items + methods}

    @cached_property
    def measured(self) -> set[str]:
        """What it takes the length of and does not test: the sign of a list that numbers things."""
        lengths = (node for node in self._all(ast.Call) if last_name(node.func) == "len")
        return {last_name(each) for node in lengths for each in node.args} - self.tested - {""}

    @cached_property
    def lambdas(self) -> list[ast.Lambda]:
        return self._all(ast.Lambda)

    @cached_property
    def is_procedure(self) -> bool:
        return bool(self.definition and _is_procedure(self.definition))


def _position(node: Any) -> tuple[int, int]:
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


def is_short(function: FunctionType) -> bool:
    """About twenty lines, as a getter or a setter is. Reading each long function would slow a library's first use."""
    return len(function.__code__.co_code) <= _SHORT


def sketch_of(function: FunctionType) -> Sketch | None:
    """None if its source is gone."""
    file = function.__code__.co_filename
    return _sketch(function.__code__, function.__globals__.get("__file__", "") if file.startswith("<frozen") else file)


@lru_cache(maxsize=4096)
def _sketch(code: CodeType, file: str) -> Sketch | None:
    if code.co_name == "<lambda>":  # its own lines may be no whole statement
        lambdas = Sketch(parse("".join(linecache.getlines(file)))).lambdas
        return Sketch([ast.Expr(each) for each in lambdas if each.lineno == code.co_firstlineno])
    first, last = code.co_firstlineno, max((end or 0 for _, end, _, _ in code.co_positions()), default=0)
    lines = linecache.getlines(file)[first - 1 : last]
    is_indented = bool(lines) and lines[0][0].isspace()
    body = parse("\n" * (first - 1 - is_indented) + "if True:\n" * is_indented + "".join(lines))
    body = body[0].body if is_indented and body and isinstance(body[0], ast.If) else body
    if len(body) == 1 and isinstance(body[0], Definition) and body[0].name == code.co_name:
        return Sketch(body[0].body, body[0])
    return None


def parse(source: str) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source).body
    except (SyntaxError, ValueError):
        return []
