"""What the rest of a cell may do with a variable, from a point on."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from nb_durable.analysis.points import Point, Points


def sources_ahead(points: Points, point: Point) -> Iterator[str]:
    """Stretches of code, one of which starts each way that execution may take from there."""
    for here in point.path:
        block = here.parent.blocks[here.block] if here.parent else points.top
        rest = block[block.index(here) + (here is not point) :]
        yield "\n".join(ast.unparse(statement) for each in rest for statement in each.statements)
        if here is not point and here.is_loop:
            yield here.body_source
        if here is not point and not isinstance(here.node, ast.If):
            others = [getattr(here.node, name, []) for name in ("orelse", "finalbody")]
            others += (handler.body for handler in getattr(here.node, "handlers", ()))
            yield from ("\n".join(map(ast.unparse, each)) for each in others)


def flowing_into(points: Points, attribute: str) -> set[str]:
    """The variables whose values may reach a statement that has this attribute, in any order of execution."""
    flows: list[tuple[set[str], set[str]]] = []  # of each statement: the names that it may change, and all its names
    found: set[str] = set()
    for node in (node for point in points.top for statement in point.statements for node in ast.walk(statement)):
        if isinstance(node, ast.stmt | ast.withitem):
            own = [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)]
            parts = [part for each in own for part in ast.walk(each)]
            stored = (part for part in parts if isinstance(getattr(part, "ctx", None), ast.Store))
            receivers = [node.value.func] if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) else []
            flows.append((_names([*stored, *receivers]), _names(own)))
            found |= _names(own) if any(getattr(part, "attr", "") == attribute for part in parts) else set()
    while more := {name for changed, names in flows if changed & found for name in names} - found:
        found |= more
    return found


def _names(nodes: Iterable[ast.AST]) -> set[str]:
    return {part.id for node in nodes for part in ast.walk(node) if isinstance(part, ast.Name)}
