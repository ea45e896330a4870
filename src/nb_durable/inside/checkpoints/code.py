"""The code that a loop's checkpoint depends on, and the places where a checkpointed loop may stand."""

from __future__ import annotations

import ast
import dis
import functools
import sys
from bisect import bisect
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

Span = tuple[tuple[int, int], tuple[int, int]]  # the line and column of a start and of an end


class Prefix(NamedTuple):
    lines: range  # of the top-level statement that holds the loop
    source: str  # the code down to it
    body: str
    spare: frozenset[str] = frozenset()  # constants that were left out of `source`
    counted: frozenset[int] = frozenset()  # lines of the loops whose range was left out
    targets: frozenset[str] = frozenset()  # the loops' own variables
    sources: frozenset[str] | None = None  # the variables that the items come from, if that is known


def prefixes(python: str, namespace: dict[str, Any]) -> Iterator[Prefix]:
    """The length of a range is left out, with constants that serve only it, so that a longer range goes on."""
    tree = ast.parse(python)
    turn_inside_out(tree.body, namespace)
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


def turn_inside_out(statements: Iterable[ast.stmt], namespace: dict[str, Any]) -> None:
    """Make `enumerate(durable.loop(x))` into `durable.loop(enumerate(x))`, and so for `zip`: they must skip too."""
    nodes = [node for statement in statements for node in ast.walk(statement)]
    spellings = _spellings(nodes, namespace)
    for node in nodes:
        if isinstance(node, ast.For):
            node.iter = _loop_outermost(node.iter, spellings)


def _spellings(nodes: list[ast.AST], namespace: dict[str, Any]) -> set[str]:
    """How a cell can name `durable.loop`, through what is bound already and what it imports itself."""
    ours = sys.modules["nb_durable"]
    found = {f"{name}.loop" for name, value in list(namespace.items()) if value is ours}
    found |= {"loop"} if namespace.get("loop") is ours.loop else set()
    for node in nodes:
        match node:
            case ast.Import(names):
                found |= {f"{each.asname or each.name}.loop" for each in names if each.name == ours.__name__}
            case ast.ImportFrom(ours.__name__, names):
                found |= {each.asname or each.name for each in names if each.name == "loop"}
    return found


def _loop_outermost(node: ast.expr, spellings: set[str]) -> ast.expr:
    if not isinstance(node, ast.Call) or _callee(node) not in ("enumerate", "zip", "tqdm"):
        return node
    node.args = [_loop_outermost(argument, spellings) for argument in node.args]
    if _callee(node) != "tqdm":
        for index, argument in enumerate(node.args):
            bar = _inner_call(argument, ("tqdm",), ())
            holder, place = (bar.args, 0) if bar else (node.args, index)
            match holder[place : place + 1]:
                case [ast.Call(func=callee, args=[items]) as loop] if ast.unparse(callee) in spellings:
                    holder[place], loop.args = items, [node]
                    return ast.copy_location(loop, node)
    return node


def _callee(call: ast.Call) -> str:
    return getattr(call.func, "attr", getattr(call.func, "id", ""))


def _names(trees: Iterable[ast.AST]) -> frozenset[str]:
    return frozenset(node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name))


def _loop_call(node: ast.expr) -> ast.Call | None:
    return _inner_call(node, ("loop",), ("tqdm",))


def _inner_call(node: ast.expr, names: tuple[str, ...], wrappers: tuple[str, ...]) -> ast.Call | None:
    if not isinstance(node, ast.Call):
        return None
    name = _callee(node)
    if name in wrappers and node.args:
        return _inner_call(node.args[0], names, wrappers)
    return node if name in names else None


def _constant(statement: ast.stmt) -> str | None:
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=int())):
            return name
    return None


def place_of(caller: FrameType) -> Span:
    """Where in the cell the call stands that this frame is making."""
    ops, index = _executing(caller)
    return _span(ops[index])


def drives_a_for(caller: FrameType, made: Span, bar: object) -> bool:
    """Whether a `for` statement takes the items itself, so that skipping some misleads nothing in between.

    One progress bar may stand around the loop: it asks for the items only when the `for` does.
    """
    ops, index = _executing(caller)
    if ops[index].opname == "FOR_ITER":
        source = ops[index - 2]
        calls = (_span(op) for op in ops if op.opname.startswith("CALL"))
        around = {span for span in calls if span[0] < made[0] and made[1] <= span[1]}
        named = source.opname in ("LOAD_NAME", "LOAD_GLOBAL") and caller.f_globals.get(source.argval) is bar
        index -= named or around == {_span(source)}
    names = [op.opname for op in ops[index : index + 3]]
    return names[:2] == ["GET_ITER", "FOR_ITER"] and not names[2].startswith("STORE_FAST")  # not a comprehension


def _executing(caller: FrameType) -> tuple[list[dis.Instruction], int]:
    ops = _instructions(caller.f_code)
    return ops, bisect(ops, caller.f_lasti, key=lambda op: op.offset) - 1


@functools.lru_cache(maxsize=16)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [op for op in dis.get_instructions(code) if op.opname != "EXTENDED_ARG"]


def _span(op: dis.Instruction) -> Span:
    line, end_line, column, end_column = (number or 0 for number in op.positions or (0, 0, 0, 0))
    return (line, column), (end_line, end_column)
