"""Walks expressions in the order in which they are evaluated."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from dataclasses import replace
from types import CodeType
from typing import Any

from nb_durable.analysis.bytecode import analyse_function
from nb_durable.analysis.facts import FILLERS, NAMESPACE_MODULE, REBINDER, Code
from nb_durable.analysis.names import BoundNames, NameTracker
from nb_durable.analysis.strings import names_in

Rest = Iterable[ast.AST | None] | None
"""What a visitor leaves to be walked next."""


def text_of(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def is_call_of(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == name


def _unless_key(node: ast.AST | None) -> ast.AST | None:
    """A lone name used as a key, as in `row["total"]`, does not refer to a variable."""
    return None if (text_of(node) or "").isidentifier() else node


class Expressions:
    def __init__(self) -> None:
        self.names = NameTracker()
        self.facts = self.names.facts

    def walk(self, *nodes: ast.AST | None) -> None:
        # Not recursive: a sum of a thousand terms is a tree a thousand deep.
        pending = list(reversed(nodes))
        while pending:
            node = pending.pop()
            if node is not None:
                visit: Callable[[Any], Rest] = getattr(self, "visit_" + type(node).__name__, ast.iter_child_nodes)
                if rest := visit(node):
                    pending += reversed(list(rest))

    def test(self, node: ast.expr) -> BoundNames:
        """Walk a condition and go on as if it were true. Returns the path on which it is false."""
        first, *others = node.values if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And) else [node]
        self.walk(first)
        otherwise = None if isinstance(node, ast.Constant) and node.value else self.names.here()
        self.walk(*others)
        return otherwise

    def functions(self, node: ast.stmt) -> list[Code]:
        """The compiler knows best which names in a function are global."""
        module = compile(ast.Module([node], []), "<cell>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        found = [analyse_function(each) for each in module.co_consts if isinstance(each, CodeType)]
        for function in found:
            self.facts.include(function)
        return found

    def visit_Name(self, node: ast.Name) -> Rest:
        if isinstance(node.ctx, ast.Store):
            self.names.bind(node.id)
        elif isinstance(node.ctx, ast.Del):
            self.names.delete(node.id)
        else:
            self.names.read(node.id)
            if node.id in ("globals", "locals", "eval", "exec"):
                self.facts.dynamic = True
        return None

    def visit_Constant(self, node: ast.Constant) -> Rest:
        if isinstance(node.value, str):
            self.names.read_words(names_in(node.value))
        return None

    def visit_Attribute(self, node: ast.Attribute) -> Rest:
        self.facts.attributes.add(node.attr)
        if not isinstance(node.ctx, ast.Load):
            self.facts.assigned.update(self._dotted(node.value, node.attr))
        elif node.attr in FILLERS:
            self._fill(node.value)
        return [node.value]

    def _fill(self, container: ast.expr) -> None:
        if isinstance(container, ast.Attribute):
            self.facts.filled.update(self._dotted(container.value, container.attr))

    def _dotted(self, owner: ast.expr, attribute: str) -> list[str]:
        """Empty unless the path starts at a global."""
        while isinstance(owner, ast.Attribute):
            attribute, owner = f"{owner.attr}.{attribute}", owner.value
        return [f"{owner.id}.{attribute}"] if isinstance(owner, ast.Name) and self.names.is_global(owner.id) else []

    def visit_NamedExpr(self, node: ast.NamedExpr) -> Rest:
        return node.value, node.target

    def visit_Dict(self, node: ast.Dict) -> Rest:
        return [part for key, value in zip(node.keys, node.values, strict=True) for part in (_unless_key(key), value)]

    def visit_BoolOp(self, node: ast.BoolOp) -> Rest:
        self.walk(node.values[0])
        with self.names.maybe():
            self.walk(*node.values[1:])
        return None

    def visit_Compare(self, node: ast.Compare) -> Rest:
        first, *others = node.comparators
        if (name := text_of(node.left)) and self._is_namespace(first) and not others:
            self.names.read(name)
            return None
        self.walk(node.left, first)
        if others:
            with self.names.maybe():
                self.walk(*others)
        return None

    def visit_IfExp(self, node: ast.IfExp) -> Rest:
        otherwise = self.test(node.test)
        self.walk(node.body)
        then = self.names.here()
        self.names.join(otherwise)
        self.walk(node.orelse)
        self.names.join(then, self.names.here())
        return None

    def visit_Lambda(self, node: ast.Lambda) -> Rest:
        self.walk(node.args)
        functions = self.functions(ast.copy_location(ast.Expr(node), node))
        self.names.call([replace(each, reads=each.reads - self.names.targets) for each in functions])
        return None

    def _comprehension(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> Rest:
        names = self.names
        self.walk(node.generators[0].iter)
        outer = names.targets, names.prefix
        parts = [part for loop in node.generators for part in ast.walk(loop.target)]
        names.targets |= {part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}
        names.prefix = ""  # the names of a class are not visible in here
        with names.maybe():
            self.walk(*(part for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load)))
            for index, loop in enumerate(node.generators):
                self.walk(loop.iter if index else None)
                for condition in loop.ifs:
                    self.test(condition)
            self.walk(*([node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]))
        names.targets, names.prefix = outer
        return None

    visit_ListComp = visit_SetComp = visit_GeneratorExp = visit_DictComp = _comprehension

    def visit_Subscript(self, node: ast.Subscript) -> Rest:
        key = text_of(node.slice)
        if not isinstance(node.ctx, ast.Load):
            self._fill(node.value)
        if self._is_namespace(node.value):
            if key is not None:
                return [ast.Name(key, node.ctx)]
            self.facts.dynamic |= isinstance(node.ctx, ast.Load)
            self.facts.attributes.add(REBINDER)
            return [node.slice]
        if isinstance(node.value, ast.Attribute) and node.value.attr == "modules":
            self.facts.dynamic |= key == NAMESPACE_MODULE or getattr(node.slice, "id", None) == "__name__"
        return node.value, _unless_key(node.slice)

    def visit_Call(self, node: ast.Call) -> Rest:
        function, arguments = node.func, [*node.args, *node.keywords]
        if node.args and text_of(node.args[0]) == NAMESPACE_MODULE:  # as in `import_module("__main__")`
            self.facts.dynamic = True
        if isinstance(function, ast.Attribute) and self._is_namespace(function.value):
            if function.attr == "update":
                self.facts.attributes.add(REBINDER)
                return arguments
            if function.attr == "get" and node.args and (name := text_of(node.args[0])):
                return [*arguments[1:], ast.Name(name, ast.Load())]
        if isinstance(function, ast.Attribute) and function.attr in ("get", "pop") and node.args:
            return [function, _unless_key(node.args[0]), *arguments[1:]]
        if isinstance(function, ast.Name):
            if function.id in ("vars", "dir") and not arguments:
                self.facts.dynamic = True
            elif function.id in ("eval", "exec") and len(node.args) > 1 and isinstance(node.args[1], ast.Dict):
                return arguments  # it is given a namespace of its own
            elif function.id in ("setattr", "delattr") and len(node.args) > 1 and (name := text_of(node.args[1])):
                self.facts.assigned.update(self._dotted(node.args[0], name))
            elif function.id == "print":  # what is printed is prose
                parts = [
                    part for each in arguments for part in (each.values if isinstance(each, ast.JoinedStr) else [each])
                ]
                return [function, *(part for part in parts if text_of(part) is None)]
        return [function, *arguments]

    def _is_namespace(self, node: ast.expr) -> bool:
        if not isinstance(node, ast.Call) or node.args or self.names.prefix or self.names.targets:
            return False
        return any(is_call_of(node, name) for name in ("globals", "locals", "vars"))
