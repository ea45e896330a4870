"""Counts the exceptions that `with` blocks swallow.

The analysis presumes that a block runs to its end, so that what it binds is no input. This tells when one did not.
It also counts the bindings that may leave no trace: of `except … as name`, and of `globals()[name] = value`.
"""

from __future__ import annotations

import ast
import collections
import copy
import sys
from contextlib import nullcontext
from typing import Any

from nb_durable.analysis.expressions import is_call_of

swallowed = 0
bindings: collections.Counter[tuple[int, object]] = collections.Counter()  # by the id of the namespace, and the name
_latest: int | None = None  # the id of the exception that is on its way to a context manager


class _Inside(nullcontext[None]):
    def __exit__(self, *raised: object) -> None:
        global swallowed, _latest
        if raised[1] is not None:
            swallowed, _latest = swallowed + 1, id(raised[1])


class _Outside(nullcontext[None]):
    def __exit__(self, *raised: object) -> None:
        global swallowed, _latest
        if _latest == id(raised[1]):
            swallowed, _latest = swallowed - 1, None


inside, outside = _Inside(), _Outside()


def handling(name: str) -> nullcontext[None]:
    bindings[id(sys._getframe(1).f_locals), name] += 1
    return nullcontext()


def binding(name: object) -> object:
    bindings[id(sys._getframe(1).f_globals), name] += 1
    return name


def counted(statements: list[ast.stmt]) -> list[ast.stmt]:
    """A copy in which each context manager stands between `outside` and `inside`."""
    return [Counter().visit(copy.deepcopy(each)) if _is_counted(each) else each for each in statements]


def _is_counted(node: ast.AST) -> bool:
    if isinstance(node, ast.With | ast.AsyncWith) or _is_a_named_handler(node) or _computed_targets(node):
        return True
    return any(_is_counted(each) for each in ast.iter_child_nodes(node) if not isinstance(each, ast.expr))


def _is_a_named_handler(node: ast.AST) -> bool:
    return isinstance(node, ast.ExceptHandler) and bool(node.name)


def _computed_targets(node: ast.AST) -> list[ast.Subscript]:
    targets = node.targets if isinstance(node, ast.Assign) else ()
    return [each for each in targets if isinstance(each, ast.Subscript) and is_call_of(each.value, "globals")]


class Counter(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.expr):  # a function's code is fingerprinted
            return node
        node = self.generic_visit(node)
        for target in _computed_targets(node):
            target.slice = ast.copy_location(ast.Call(_ours("binding", target), [target.slice], []), target)
        if isinstance(node, ast.ExceptHandler) and node.name:
            node.body = [_under(f"handling({node.name!r})", node.body, node.body[0])]
        if not isinstance(node, ast.With | ast.AsyncWith):
            return node
        body = node.body
        for item in reversed(node.items):
            block = ast.copy_location(type(node)([item], [_under("inside", body, node)], None), node)
            body = [_under("outside", [block], node)]
        return body[0]


def _under(manager: str, body: list[ast.stmt], at: ast.stmt) -> ast.stmt:
    """Not a `try`, which would move the line that IPython's traceback points to."""
    return ast.copy_location(ast.With([ast.withitem(_ours(manager, at))], body, None), at)


def _ours(member: str, at: ast.stmt | ast.expr) -> ast.expr:
    expression = ast.parse(f"__import__('sys').modules[{__name__!r}].{member}", mode="eval").body
    for node in ast.walk(expression):
        ast.copy_location(node, at)
        vars(node).update(end_lineno=at.lineno, end_col_offset=at.col_offset)  # or a debugger visits the last line
    return expression
