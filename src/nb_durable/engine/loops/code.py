"""The code that a loop's checkpoint depends on, and the places where a checkpointed loop may stand."""

from __future__ import annotations

import ast
import dis
import functools
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import NamedTuple


class Prefix(NamedTuple):
    lines: range  # of the top-level statement that holds the loop
    source: str  # the code down to it
    body: str
    spare: frozenset[str] = frozenset()  # constants that were left out of `source`
    counted: frozenset[int] = frozenset()  # lines of the loops whose range was left out
    targets: frozenset[str] = frozenset()  # the loops' own variables
    sources: frozenset[str] | None = None  # the variables that the items come from, if that is known


def prefixes(python: str) -> Iterator[Prefix]:
    """The length of a range is left out, with constants that serve only it, so that a longer range goes on."""
    tree = ast.parse(python)
    counted: set[int] = set()
    for index, statement in enumerate(tree.body):
        loops = [node for node in ast.walk(statement) if isinstance(node, ast.For) and _loop_call(node.iter)]
        for loop in loops:
            call = _loop_call(loop.iter)
            assert call
            call.keywords = [keyword for keyword in call.keywords if keyword.arg != "every"]
            if call.args and (counter := _inner_call(call.args[0], ("range", "trange"), ("tqdm", "enumerate"))):
                counter.args = []
                counted.update(range(loop.lineno, loop.body[0].lineno + 1))
        if not loops:
            continue
        # Its `else` comes after the last checkpoint.
        last = ast.For(**{**vars(statement), "orelse": []}) if statement in loops else statement
        above = [*tree.body[:index], last]
        used = [node.id for part in above for node in ast.walk(part) if isinstance(node, ast.Name)]
        spare = {name: part for part in above if (name := _constant(part)) and used.count(name) == 1}
        yield Prefix(
            range(statement.lineno, (statement.end_lineno or statement.lineno) + 1),
            "\n".join(ast.unparse(part) for part in above if part not in spare.values()),
            "\n".join(ast.unparse(ast.While(ast.Constant(True), loop.body, [])) for loop in loops),
            frozenset(spare),
            frozenset(counted),
            _names(loop.target for loop in loops),
            _names(loop.iter for loop in loops),
        )


def _names(trees: Iterable[ast.AST]) -> frozenset[str]:
    return frozenset(node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name))


def _loop_call(node: ast.expr) -> ast.Call | None:
    return _inner_call(node, ("loop",), ("tqdm",))


def _inner_call(node: ast.expr, names: tuple[str, ...], wrappers: tuple[str, ...]) -> ast.Call | None:
    if not isinstance(node, ast.Call):
        return None
    name = getattr(node.func, "attr", getattr(node.func, "id", ""))
    if name in wrappers and node.args:
        return _inner_call(node.args[0], names, wrappers)
    return node if name in names else None


def _constant(statement: ast.stmt) -> str | None:
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=int())):
            return name
    return None


@functools.lru_cache(maxsize=16)
def drives_a_for(code: CodeType, now_at: int, made_at: int) -> bool:
    """Whether a `for` statement takes the items itself, so that skipping some misleads nothing in between.

    One progress bar may stand around the loop: it asks for the items only when the `for` does.
    """
    ops = [op for op in dis.get_instructions(code) if op.opname != "EXTENDED_ARG"]
    index = max(n for n, op in enumerate(ops) if op.offset <= now_at)
    if ops[index].opname == "FOR_ITER":
        calls = sum(op.opname.startswith("CALL") for op in ops[:index] if op.offset > made_at)
        index -= calls <= 1
    names = [op.opname for op in ops[index : index + 3]]
    return names[:2] == ["GET_ITER", "FOR_ITER"] and not names[2].startswith("STORE_FAST")  # not a comprehension
