"""The statements of a module that bear on code which uses only some of its names."""

from __future__ import annotations

import ast
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable

from nb_durable.analysis.strings import words_in

_REFLECTIVE_BUILTINS = frozenset({"globals", "vars", "locals", "dir", "eval", "exec"})
_DOES_NOTHING = (
    *(ast.Constant, ast.Name, ast.Attribute, ast.Tuple, ast.List, ast.Set, ast.Dict, ast.Subscript, ast.JoinedStr),
    *(ast.FormattedValue, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop, ast.expr_context, ast.arguments, ast.arg),
)


def names_defined(tree: ast.Module) -> set[str]:
    return {name for statement in tree.body for name in _only_binds(statement) or ()}


def parts_used(tree: ast.Module, names: Collection[str]) -> list[ast.stmt]:
    """All that does something at import, what binds those names, and all that these mention in turn."""
    definitions: dict[str, list[ast.stmt]] = defaultdict(list)
    pending = []
    for statement in tree.body:
        bound = _only_binds(statement)
        pending += [statement] if bound is None else []
        for name in bound or ():
            definitions[name].append(statement)
    pending += [each for name in (*names, "__getattr__", "__all__") for each in definitions.pop(name, ())]
    used = set()
    while pending:
        used.add(statement := pending.pop())
        pending += [each for name in mentions([statement]) for each in definitions.pop(name, ())]
    return [statement for statement in tree.body if statement in used]


def mentions(statements: Iterable[ast.stmt]) -> set[str]:
    """Every name that they could take from this module or from another."""
    found = set()
    for node in (node for statement in statements for node in ast.walk(statement)):
        match node:
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name, asname=str()):
                found.add(name)
            case ast.Constant(str(text)):
                found.update(words_in(text))
    return found


def is_reflective(statements: Iterable[ast.stmt]) -> bool:
    """Whether they may reach a global without spelling its name."""
    for node in (node for statement in statements for node in ast.walk(statement)):
        match node:
            case ast.Name(name) if name in _REFLECTIVE_BUILTINS:
                return True
            case ast.Call(ast.Name("getattr"), [_, key, *_]) if not isinstance(key, ast.Constant):
                return True
            case (
                ast.Attribute(ast.Name("sys"), "modules")
                | ast.Attribute(attr="__dict__" | "__globals__" | "getmembers")
            ):
                return True
    return False


def _only_binds(statement: ast.stmt) -> list[str] | None:
    """The names that it binds, if executing it does nothing else."""
    match statement:
        case ast.FunctionDef(decorator_list=[]) | ast.AsyncFunctionDef(decorator_list=[]) if _is_inert(statement.args):
            return [statement.name]
        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
            return [name] if _is_inert(value) else None
        case ast.Import(aliases) if all(map(_is_standard, (each.name for each in aliases))):
            return [each.asname or each.name.partition(".")[0] for each in aliases]
        case ast.ImportFrom(str(module), aliases, 0) if _is_standard(module) and aliases[0].name != "*":
            return [each.asname or each.name for each in aliases]
        case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]), _, []):
            return []
        case ast.Expr(ast.Constant()) | ast.Pass():
            return ["__doc__"]
    return None


def _is_inert(node: ast.AST) -> bool:
    return all(isinstance(each, _DOES_NOTHING) for each in ast.walk(node))


def _is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names - {"__future__"}
