"""Rewrites a statement that holds a loop, so that it reports to `Progress` and can skip to a point inside itself.

All stays in the cell's own frame, on its own lines. An iteration costs one look at a flag, `DUE`:

    for x in P.rejoin(loop) if P.skipping else P.enter(loop, items):
        if not DUE or P.reach(point):
            ...
"""

from __future__ import annotations

import ast
from copy import copy
from typing import Any

from nb_durable.analysis.points import END, Point

PROGRESS, DUE = "__nb_durable_progress__", "__nb_durable_due__"  # among the builtins, while a body executes


def instrumented(point: Point, *, one_namespace: bool) -> list[ast.stmt]:
    """What to execute in place of a top-level statement."""
    *first, last = _rewrite(point)
    names = {node.id for node in ast.walk(point.node) if isinstance(node, ast.Name)} if one_namespace else set()
    # Python caches the look-up only of a name that is declared global. That pays for the flag.
    declared = ast.Global(sorted({name for name in names if not name.startswith("__")} | {DUE, PROGRESS}))
    shown = [] if hasattr(last, "body") else [last]  # it may be the cell's last expression
    whole = ast.If(ast.Constant(True), [declared, *first, *([] if shown else [last])], [])
    return [_located(each, point.node) for each in (whole, *shown)]


def _rewrite(point: Point) -> list[Any]:
    if not point.blocks:
        return point.statements
    node, name = copy(point.node), repr(point.id)
    if not hasattr(node, "body"):
        return _comprehension(point, node)
    if not (point.is_loop and all(isinstance(each, ast.Pass) for each in node.body)):  # that has no work to keep
        node.body = _block(point.blocks["body"])
    if isinstance(node, ast.With):
        node.items = [
            ast.withitem(_fill(f"P.manager({name}, X)", item.context_expr), item.optional_vars) for item in node.items
        ]
    elif isinstance(node, ast.If):
        node.test = _fill(f"P.leads_into({name}) if DUE and P.skipping else X", node.test)
        node.orelse = node.orelse and _block(point.blocks["orelse"])
    elif point.is_loop:
        end = _call(f"P.watched[{name}] and P.reach({point.blocks[END][0].id!r})")
        node.orelse = [_located(end, node), *node.orelse]
        if isinstance(node, ast.While):
            has_inner = any(each.blocks for each in point.blocks["body"])
            node.test = _fill(f"{'' if has_inner else 'DUE and '}P.lap({name}) or X", node.test)
            # Python 3.11 optimises a `while` only if it has one.
            node.body = [*node.body, ast.copy_location(ast.Continue(), node)]
            return [_located(_call(f"P.watched[{name}] and P.begin({name})"), node), node]
        enter = f"P.rejoin({name}) if P.skipping else P.enter({name}, X)"
        node.iter = _fill(f"({enter}) if P.watched[{name}] else X" if point.loops else enter, node.iter)
    return [node]


def _block(points: list[Point]) -> list[Any]:
    guarded = []
    for point in points:
        assert point.parent
        always = not point.loops or (isinstance(point.parent.node, ast.With) and point is points[0])
        test = _fill(f"{'' if always else 'not DUE or '}P.reach({point.id!r})")
        guarded.append(_located(ast.If(test, _rewrite(point), []), point.node))
    return guarded


def _comprehension(point: Point, node: Any) -> list[Any]:
    """It is evaluated for one batch of items after another."""
    name, whole, part = repr(point.id), node.value, copy(node.value)
    if isinstance(whole, ast.SetComp):  # so that the members are added in the same order
        part = ast.copy_location(ast.ListComp(whole.elt, []), whole)
    part.generators = [first := copy(whole.generators[0]), *whole.generators[1:]]
    enter = _call(f"(P.rejoin({name}) if P.skipping else P.enter({name}, X)) is None", first.iter)
    first.iter = _fill(f"P.batch({name})")
    add = _call(f"P.filler({name})(X)", part)
    node.value = _fill(f"P.result({name})")
    return [enter, ast.While(_fill(f"P.has_more({name})"), [add], []), node]


def _call(template: str, operand: ast.expr | None = None) -> ast.stmt:
    """As a statement that shows no value, in any of the shell's modes."""
    return ast.If(_fill(template, operand), [ast.Pass()], [])


def _fill(template: str, operand: ast.expr | None = None) -> Any:
    """The expression, with `operand` for X and in its place in the cell."""

    class Filler(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> Any:
            return operand if node.id == "X" else ast.Name({"P": PROGRESS, "DUE": DUE}[node.id], ast.Load())

    tree = ast.parse(template, mode="eval").body
    for node in ast.walk(tree):
        for attribute in node._attributes:
            delattr(node, attribute)
    tree = Filler().visit(tree)
    return _located(tree, operand) if operand else tree


def _located(node: Any, like: Any) -> Any:
    """New nodes get the first line of `like`, so that a debugger has no more lines to stop at."""
    if not hasattr(node, "lineno"):
        ast.copy_location(node, like)
        if like.end_lineno != like.lineno:
            node.end_lineno, node.end_col_offset = like.lineno, like.col_offset
    return ast.fix_missing_locations(node)
