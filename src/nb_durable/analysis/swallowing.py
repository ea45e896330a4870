"""Counts the exceptions that `with` blocks swallow.

The analysis presumes that a block runs to its end, so that what it binds is no input. This tells when one did not.
"""

from __future__ import annotations

import ast
import copy
from contextlib import nullcontext
from typing import Any

swallowed = 0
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


def counted(statements: list[ast.stmt]) -> list[ast.stmt]:
    """A copy in which each context manager stands between `outside` and `inside`."""
    return [Counter().visit(copy.deepcopy(each)) if _has_with(each) else each for each in statements]


def _has_with(node: ast.AST) -> bool:
    blocks = (each for each in ast.iter_child_nodes(node) if not isinstance(each, ast.expr))
    return isinstance(node, ast.With | ast.AsyncWith) or any(map(_has_with, blocks))


class Counter(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.expr):  # a function's code is fingerprinted
            return node
        node = self.generic_visit(node)
        if not isinstance(node, ast.With | ast.AsyncWith):
            return node
        body = node.body
        for item in reversed(node.items):
            block = ast.copy_location(type(node)([item], [_under("inside", body, node)], None), node)
            body = [_under("outside", [block], node)]
        return body[0]


def _under(manager: str, body: list[ast.stmt], at: ast.stmt) -> ast.stmt:
    """Not a `try`, which would move the line that IPython's traceback points to."""
    expression = ast.parse(f"__import__('sys').modules[{__name__!r}].{manager}", mode="eval").body
    for node in ast.walk(expression):
        ast.copy_location(node, at)
        vars(node).update(end_lineno=at.lineno, end_col_offset=at.col_offset)  # or a debugger visits the last line
    return ast.copy_location(ast.With([ast.withitem(expression)], body, None), at)
