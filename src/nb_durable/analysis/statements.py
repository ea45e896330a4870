"""Walks statements along every path that execution could take."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field

from nb_durable.analysis.expressions import Expressions, Rest, is_call_of, text_of
from nb_durable.analysis.facts import Code
from nb_durable.analysis.names import BoundNames

# A block under one of these is not presumed to run to its end. That spares a re-run when it does not.
_MEANT_TO_SWALLOW = ("suppress", "raises", "assertRaises")


@dataclass
class _Loop:
    breaks: list[BoundNames] = field(default_factory=list)
    continues: list[BoundNames] = field(default_factory=list)


def _meant_to_swallow(manager: ast.expr) -> bool:
    function = manager.func if isinstance(manager, ast.Call) else None
    return (getattr(function, "attr", None) or getattr(function, "id", "")) in _MEANT_TO_SWALLOW


def _never_empty(iterable: ast.expr) -> bool:
    if isinstance(iterable, ast.List | ast.Tuple | ast.Set):
        return any(not isinstance(element, ast.Starred) for element in iterable.elts)
    if isinstance(iterable, ast.Call) and is_call_of(iterable, "range"):
        limits = [each.value for each in iterable.args if isinstance(each, ast.Constant) and type(each.value) is int]
        return 0 < len(limits) == len(iterable.args) <= 3 and 0 not in limits[2:] and bool(range(*limits))
    return bool(text_of(iterable))


class Statements(Expressions):
    def __init__(self, *, all_swallow: bool) -> None:
        super().__init__()
        self.all_swallow = all_swallow
        self.presumed = False  # that some `with` block runs to its end
        self._loops = [_Loop()]  # a stray `break` is for the compiler to refuse
        self._methods: list[Code] = []

    def visit_Expr(self, node: ast.Expr) -> Rest:
        return None if isinstance(node.value, ast.Constant) else [node.value]

    def visit_Assign(self, node: ast.Assign) -> Rest:
        return node.value, *node.targets

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Rest:
        only_declares = node.value is None and isinstance(node.target, ast.Name)
        return node.value, None if only_declares else node.target, node.annotation

    def visit_AugAssign(self, node: ast.AugAssign) -> Rest:
        if isinstance(node.target, ast.Name):
            self.names.read(node.target.id)
        elif isinstance(node.target, ast.Subscript):
            self.walk(ast.Subscript(node.target.value, node.target.slice, ast.Load()))
        else:
            return node.target, node.value
        return node.value, node.target

    def visit_Global(self, node: ast.Global) -> None:
        self.names.declared_global.update(node.names)

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            self.facts.imports.add(alias.name)
            self.names.bind(alias.asname or alias.name.partition(".")[0])

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        if node.module and not node.level:
            self.facts.imports.add(node.module)
        for alias in node.names:
            if alias.name == "*":
                self.facts.starred.add(node.module or "")
            else:
                self.facts.attributes.add(alias.name)
                self.names.bind(alias.asname or alias.name)

    def visit_Assert(self, node: ast.Assert) -> None:
        self.walk(node.test)
        with self.names.maybe():
            self.walk(node.msg)

    def visit_Raise(self, node: ast.Raise) -> None:
        self.walk(node.exc, node.cause)
        self.names.join()

    def visit_Break(self, node: ast.Break) -> None:
        self._loops[-1].breaks.append(self.names.here())
        self.names.join()

    def visit_Continue(self, node: ast.Continue) -> None:
        self._loops[-1].continues.append(self.names.here())
        self.names.join()

    def visit_If(self, node: ast.If) -> None:
        ends = []
        rest: list[ast.stmt] = [node]
        while len(rest) == 1 and isinstance(branch := rest[0], ast.If):
            otherwise = self.test(branch.test)
            self.walk(*branch.body)
            ends.append(self.names.here())
            self.names.join(otherwise)
            rest = branch.orelse
        self.walk(*rest)
        self.names.join(*ends, self.names.here())

    def visit_For(self, node: ast.For | ast.AsyncFor) -> None:
        self.walk(node.iter)
        skipped = None if _never_empty(node.iter) else self.names.here()
        self.walk(node.target)
        loop = self._loop_body(node.body)
        self.names.join(skipped, self.names.here(), *loop.continues)
        self._loop_end(loop, node.orelse)

    def visit_While(self, node: ast.While) -> None:
        otherwise = self.test(node.test)
        loop = self._loop_body(node.body)
        self.names.join(otherwise)
        self._loop_end(loop, node.orelse)

    def _loop_body(self, body: list[ast.stmt]) -> _Loop:
        self._loops.append(_Loop())
        self.walk(*body)
        return self._loops.pop()

    def _loop_end(self, loop: _Loop, orelse: list[ast.stmt]) -> None:
        self.walk(*orelse)
        self.names.join(self.names.here(), *loop.breaks)

    def visit_With(self, node: ast.With | ast.AsyncWith) -> None:
        swallowed = []
        for item in node.items:
            self.walk(item)
            if self.all_swallow or _meant_to_swallow(item.context_expr):
                swallowed.append(self.names.here())
            else:
                self.presumed = True
        self.walk(*node.body)
        self.names.join(self.names.here(), *swallowed)

    def visit_Try(self, node: ast.Try | ast.TryStar) -> None:
        names = self.names
        start = names.here()
        self.walk(*node.body, *node.orelse)
        ends = [names.here()]
        for handler in node.handlers:
            names.join(start)
            self.walk(handler.type)
            self._capture(handler.name)
            self.walk(*handler.body)
            ends.append(names.here())
        names.join(start)
        self.walk(*node.finalbody)
        final = names.here()
        names.join(*(end | final for end in ends if end is not None and final is not None))

    visit_AsyncFor, visit_AsyncWith, visit_TryStar = visit_For, visit_With, visit_Try

    def visit_Match(self, node: ast.Match) -> None:
        self.walk(node.subject)
        unmatched, ends = self.names.here(), []
        for case in node.cases:
            self.names.join(unmatched)
            # A pattern looks up all its values and classes before it binds anything.
            patterns = [part for part in ast.walk(case.pattern) if isinstance(part, ast.pattern)]
            self.walk(*(each for part in patterns for each in ast.iter_child_nodes(part) if isinstance(each, ast.expr)))
            for part in patterns:
                self._capture(getattr(part, "name", None) or getattr(part, "rest", None))
            self.walk(case.guard, *case.body)
            ends.append(self.names.here())
            if isinstance(case.pattern, ast.MatchAs) and case.pattern.pattern is None and case.guard is None:
                unmatched = None
        self.names.join(unmatched, *ends)

    def _capture(self, name: str | None) -> None:
        if name:
            self.names.bind(name)

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        self.walk(*node.decorator_list, node.args, node.returns)
        self._define(node.name, self.functions(node), handed_on=bool(node.decorator_list))

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        header = [*node.decorator_list, *getattr(node, "type_params", ()), *node.bases, *node.keywords]
        self.walk(*header)
        outer, self._methods = self._methods, []
        with self.names.scope():
            for statement in node.body:
                if not isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
                    self.names.call(self._methods)  # the body may call a method that it has defined
                self.walk(statement)
        methods, self._methods = self._methods, outer
        self._define(node.name, methods, handed_on=bool(header))

    def _define(self, name: str, functions: list[Code], *, handed_on: bool) -> None:
        """`handed_on`: a decorator or a base class gets hold of the definition, and may call it at once."""
        if self.names.prefix:
            self.names.bind(name)
            self._methods += functions
        else:
            self.names.define(name, functions)
        if handed_on:
            self.names.call(functions)
