"""The code that a loop's checkpoint depends on, and the places where a checkpointed loop may stand."""

from __future__ import annotations

import ast
import dis
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple


class Prefix(NamedTuple):
    lines: range  # of the top-level statement that holds the loop
    source: str  # the code down to it
    body: str
    spare: frozenset[str]  # constants that were left out of `source`


def prefixes(python: str) -> Iterator[Prefix]:
    """The length of a range is left out, with constants that serve only it, so that a longer range goes on."""
    tree = ast.parse(python)
    for index, statement in enumerate(tree.body):
        loops = [node for node in ast.walk(statement) if isinstance(node, ast.For) and _calls(node.iter, "loop")]
        for loop in loops:
            for call in _calls(loop.iter, "loop"):
                call.keywords = []
            for call in _calls(loop.iter, "range", "trange"):
                call.args = []
        if loops:
            above = tree.body[: index + 1]
            used = [node.id for part in above for node in ast.walk(part) if isinstance(node, ast.Name)]
            spare = {name: part for part in above if (name := _constant(part)) and used.count(name) == 1}
            yield Prefix(
                range(statement.lineno, (statement.end_lineno or statement.lineno) + 1),
                "\n".join(ast.unparse(part) for part in above if part not in spare.values()),
                "\n".join(ast.unparse(ast.While(ast.Constant(True), loop.body, [])) for loop in loops),
                frozenset(spare),
            )


def _calls(tree: ast.AST, *names: str) -> list[ast.Call]:
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return [call for call in calls if getattr(call.func, "attr", getattr(call.func, "id", "")) in names]


def _constant(statement: ast.stmt) -> str | None:
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=int())):
            return name
    return None


def drives_a_for(frame: FrameType, made_at: int) -> bool:
    """Whether a `for` statement takes the items itself, so that skipping some misleads nothing in between.

    One progress bar may stand around the loop: it asks for the items only when the `for` does.
    """
    ops = [op for op in dis.get_instructions(frame.f_code) if op.opname != "EXTENDED_ARG"]
    index = max(n for n, op in enumerate(ops) if op.offset <= frame.f_lasti)
    if ops[index].opname == "FOR_ITER":
        calls = sum(op.opname.startswith("CALL") for op in ops[:index] if op.offset > made_at)
        index -= calls <= 1
    names = [op.opname for op in ops[index : index + 3]]
    return names[:2] == ["GET_ITER", "FOR_ITER"] and not names[2].startswith("STORE_FAST")  # not a comprehension
