"""The points in a cell at which a checkpoint may be made, and the code that lies above each."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any

from nb_durable.analysis.facts import digest_of

ENTRY, END = "entry", "end"  # a loop's own points: its iterable has been evaluated; its items have run out
_BLOCKS: dict[type, tuple[str, ...]] = {ast.With: ("body",), ast.If: ("body", "orelse"), ast.Try: ("body",)}
_PURE = (ast.Name, ast.Constant, ast.Attribute, ast.Subscript, ast.BinOp, ast.UnaryOp)
_RANGES = ("range", "trange")
_CONSUMERS = ("sum", "min", "max", "any", "all", "sorted", "list", "tuple", "set", "dict", "join")

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp


@dataclass(eq=False)
class Point:
    """It stands before its statements. If they are one loop, or one statement around a loop, it has blocks."""

    id: str  # checkpoints hold it. No edit below the point changes it.
    statements: list[Any]
    line: int
    parent: Point | None = None
    block: str = ""  # which of its parent's
    blocks: dict[str, list[Point]] = field(default_factory=dict)

    @property
    def node(self) -> Any:
        return self.statements[0]

    @property
    def is_loop(self) -> bool:
        return ENTRY in self.blocks

    @cached_property
    def path(self) -> tuple[Point, ...]:
        """From the top level down to this point."""
        return (*self.parent.path, self) if self.parent else (self,)

    @cached_property
    def loops(self) -> list[Point]:
        """Those that it lies in, the outermost first."""
        return [point for point in self.path[:-1] if point.is_loop]

    @cached_property
    def head(self) -> Any:
        """Of a loop: the `for`, which has a target and an iterable. None for a `while`."""
        if isinstance(self.node, ast.For | ast.While):
            return self.node if isinstance(self.node, ast.For) else None
        return self.node.value.generators[0]

    @cached_property
    def head_names(self) -> list[str]:
        """The variables that a `for` mentions in its iterable."""
        return [node.id for node in ast.walk(self.head.iter) if isinstance(node, ast.Name)]

    @cached_property
    def head_binds(self) -> set[str]:
        """Those that it binds there, as in `for x in (bar := tqdm(items))`."""
        nodes = ast.walk(self.head.iter) if self.head else ()
        return {node.target.id for node in nodes if isinstance(node, ast.NamedExpr)}

    @cached_property
    def own_source(self) -> str:
        """What may execute between this point and the next one that lies in no loop."""
        parts = self.statements
        if self.blocks and not self.is_loop:
            parts = [] if isinstance(self.node, ast.Try) else [_replace(self.node, body=[ast.Pass()], orelse=[])]
        for outer in (point.node for point in self.path[:-1] if isinstance(point.node, ast.Try)):
            parts = [*parts, _replace(outer, body=[ast.Pass()])]
        return _text(parts)

    @cached_property
    def body_source(self) -> str:
        """Of a loop: what each iteration executes."""
        node = self.node
        if hasattr(node, "body"):
            return ast.unparse(ast.While(getattr(node, "test", ast.Constant(True)), node.body, []))
        generators = [_replace(self.head, iter=ast.Constant(None)), *node.value.generators[1:]]
        return ast.unparse(_replace(node.value, generators=generators))


@dataclass(frozen=True)
class OpenRange:
    """The `range` of a loop that may go on although the range has grown."""

    source: str  # the code above, without the range's arguments and the constants that serve only them
    call: str
    names: frozenset[str]  # that the call reads
    constants: dict[str, int]
    wrappers: list[str]  # the functions that the range is handed through


class Points:
    def __init__(self, statements: Sequence[ast.stmt], digest: str) -> None:
        """`digest`: that of the whole cell."""
        self.by_id: dict[str, Point] = {}
        self.loops: list[Point] = []
        self._digest = digest
        self.top = [self._add(str(index), [each], each.lineno) for index, each in enumerate(statements)]
        self.top.append(self._add(str(len(statements)), [], statements[-1].lineno if statements else 0))

    def _add(self, name: str, statements: list[Any], line: int, parent: Point | None = None, block: str = "") -> Point:
        point = self.by_id[name] = Point(name, statements, line, parent, block)
        if not (statements and _has_loop(node := statements[0], bool(point.loops))):
            return point
        if type(node) not in _BLOCKS:
            name = f"loop{len(self.loops)}"
            self.loops.append(point)
            point.blocks[ENTRY] = []
            point.blocks |= {own: [self._add(f"{name}.{own}", [], line, point, own)] for own in (ENTRY, END)}
        for block in _BLOCKS.get(type(node), ("body",)):
            parts = _parts(getattr(node, block, []), in_loop=point.is_loop or bool(point.loops))
            point.blocks[block] = [
                self._add(f"{name}.{block}.{index}", part, part[0].lineno if part else line, point, block)
                for index, part in enumerate(parts or [[]])
            ]
        return point

    def source_above(self, point: Point) -> str:
        """All that may have executed by then: in a loop, the whole of that loop."""
        return _text(self._above(point))

    def lineage(self, point: Point, source: str | None = None) -> str:
        """A digest of the code above. The last expression shows its value only for as long as it is the last."""
        if point is self.top[-1] and len(self.top) > 1 and isinstance(self.top[-2].node, ast.Expr):
            return self._digest
        return digest_of(source or self.source_above(point))

    def _above(self, point: Point, depth: int = 0) -> list[Any]:
        here = point.path[depth]
        block = here.parent.blocks[here.block] if here.parent else self.top
        above = [statement for earlier in block[: block.index(here)] for statement in earlier.statements]
        if here is point:
            return above
        node = here.node
        if here.is_loop:
            if not isinstance(node, ast.For | ast.While):
                return [*above, ast.Expr(node.value)]
            loop = _replace(node, orelse=[])
            if here.head:
                loop.iter = deepcopy(loop.iter)
                for call in _calls(loop.iter):
                    call.keywords = [each for each in call.keywords if each.arg != "every" or not _is_loop(call)]
            return [*above, loop]
        inner = self._above(point, depth + 1) or [ast.Pass()]
        if isinstance(node, ast.Try):  # nothing has been raised yet
            return [*above, ast.Expr(ast.Constant("try")), *inner]
        blocks: dict[str, list[Any]] = {"body": [ast.Pass()], "orelse": [], point.path[depth + 1].block: inner}
        return [*above, _replace(node, **blocks)]

    def open_range(self, point: Point) -> OpenRange | None:
        """For a point in a loop over a range whose arguments nothing else above uses."""
        if not (point.loops and isinstance(point.loops[0].node, ast.For)):
            return None
        above = ast.parse(self.source_above(point)).body
        loop: Any = above[-1]
        while not isinstance(loop, ast.For):
            loop = (loop.orelse if isinstance(loop, ast.If) and loop.orelse else loop.body)[-1]
        if not (calls := list(_calls(loop.iter))) or ast.unparse(calls[-1].func).split(".")[-1] not in _RANGES:
            return None
        arguments, calls[-1].args = calls[-1].args, []
        nodes = [node for argument in arguments for node in ast.walk(argument) if isinstance(node, ast.expr)]
        names = frozenset(node.id for node in nodes if isinstance(node, ast.Name))
        constants = {name: value for each in above for name, value in _constant(each).items() if name in names}
        rest = [each for each in above if not _constant(each).keys() & names]
        used = {node.id for each in rest for node in ast.walk(each) if isinstance(node, ast.Name)}
        if used & names or not all(isinstance(node, _PURE) for node in nodes):
            return None
        call = f"range({', '.join(map(ast.unparse, arguments))})"
        return OpenRange(_text(rest), call, names, constants, [ast.unparse(each.func) for each in calls])


def _has_loop(node: ast.stmt, in_loop: bool) -> bool:
    if blocks := _BLOCKS.get(type(node)):
        return any(_has_loop(each, in_loop) for block in blocks for each in getattr(node, block))
    if isinstance(node, ast.For):  # a resumed iteration is entered by assigning its targets to themselves
        targets = [each for each in ast.walk(node.target) if isinstance(each, ast.expr)]
        deleted = {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Del)}
        plain = all(isinstance(each, ast.Name | ast.Tuple | ast.List | ast.Starred) for each in targets)
        return plain and deleted.isdisjoint(each.id for each in targets if isinstance(each, ast.Name))
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.Expr) and isinstance(node.value, Comprehension):
        first, *others = node.value.generators
        parts = [each for each in ast.iter_child_nodes(node.value) if each is not first] + first.ifs
        # One that calls nothing is over too soon to be worth slowing down.
        calls = any(isinstance(each, ast.Call | ast.Await | ast.MatMult) for part in parts for each in ast.walk(part))
        is_async = any(each.is_async for each in (first, *others))
        return calls and not (in_loop or is_async or _may_leave_closures(node.value))
    return isinstance(node, ast.While)


def _may_leave_closures(whole: Comprehension) -> bool:
    """They would share its variables, which a comprehension that is evaluated in batches cannot offer."""
    own = {node.id for each in whole.generators for node in ast.walk(each.target) if isinstance(node, ast.Name)}
    spent: set[ast.AST] = set()  # by the call that they are given to
    for call in (node for node in ast.walk(whole) if isinstance(node, ast.Call)):
        if getattr(call.func, "id", getattr(call.func, "attr", "")) in _CONSUMERS:
            spent.update(call.args[:1], (each.value for each in call.keywords if each.arg == "key"))
    closures = (node for node in ast.walk(whole) if isinstance(node, ast.Lambda | ast.GeneratorExp))
    parts = (part for closure in closures if closure not in spent for part in ast.walk(closure))
    return any(isinstance(part, ast.Name) and part.id in own for part in parts)


def _parts(block: list[ast.stmt], *, in_loop: bool) -> list[list[ast.stmt]]:
    """A loop's body is cut only around its inner loops, since each point costs every iteration a little."""
    parts: list[list[ast.stmt]] = []
    for alone, run in groupby(block, lambda each: not in_loop or _has_loop(each, in_loop)):
        statements = list(run)
        parts += [[each] for each in statements] if alone else [statements]
    return parts


def _calls(node: ast.expr) -> Iterator[ast.Call]:
    """Of `f(g(h(x)))`, from the outside in."""
    while isinstance(node, ast.Call) and node.args:
        yield node
        node = node.args[0]


def _is_loop(call: ast.Call) -> bool:
    """Only a guess, since no name is bound yet. Another spelling costs the checkpoint when its `every` is edited."""
    return ast.unparse(call.func) in ("durable.loop", "nb_durable.loop")


def _constant(statement: ast.stmt) -> dict[str, int]:
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=int() as value)):
            return {name: value}
    return {}


def _replace(node: Any, **fields: Any) -> Any:
    vars(changed := copy(node)).update(fields)
    return changed


def _text(statements: list[Any]) -> str:
    return "\n".join(map(ast.unparse, statements))
