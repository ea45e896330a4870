"""Which variables some code may use or change, judged from the code alone. No value is walked."""

from __future__ import annotations

import ast
import builtins
import types
from collections.abc import Iterable, Iterator
from typing import Any

from nb_durable.analysis import analyse_function

# Functions of these libraries only look at their arguments.
_VIEWERS = ("matplotlib", "seaborn", "plotly", "IPython", "pprint")


def globals_behind(names: Iterable[str], namespace: dict[str, Any]) -> set[str]:
    """Those variables, and all that the notebook's functions and classes among them may read or bind."""
    found, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            for function in _functions(namespace.get(name), namespace):
                code = analyse_function(function.__code__)
                waiting += code.reads | code.binds
    return found


def may_change(python: str, namespace: dict[str, Any]) -> set[str]:
    """The variables that the code assigns into, calls a method of, or hands to a function."""
    found: set[str] = set()
    for node in ast.walk(ast.parse(python)):
        match node:
            case ast.Subscript(ctx=ast.Store() | ast.Del()) | ast.Attribute(ctx=ast.Store() | ast.Del()):
                found.update(_root(node))
            case ast.Call(func=callee, args=args, keywords=keywords):
                if not any(_only_looks(name, namespace) for name in _root(callee)):
                    parts = (callee, *args, *(keyword.value for keyword in keywords))
                    found |= globals_behind((name for part in parts for name in _root(part)), namespace)
    return {name for name in found if not isinstance(namespace.get(name), types.ModuleType | types.FunctionType)}


def _functions(value: object, namespace: dict[str, Any]) -> Iterator[types.FunctionType]:
    kind = value if issubclass(type(value), type) else type(value)
    bases = [base for base in type.mro(kind) if vars(base).get("__module__") == "__main__"]  # type: ignore[arg-type]
    for each in (value, *(member for base in bases for member in vars(base).values())):
        if type(each) is types.FunctionType and each.__globals__ is namespace:
            yield each


def _root(node: ast.expr) -> list[str]:
    while isinstance(node, ast.Subscript | ast.Attribute | ast.Starred):
        node = node.value
    return [node.id] if isinstance(node, ast.Name) else []


def _only_looks(name: str, namespace: dict[str, Any]) -> bool:
    if name not in namespace:
        return hasattr(builtins, name) and name not in ("setattr", "delattr", "next", "exec", "eval")
    value = namespace[name]
    home = value.__name__ if type(value) is types.ModuleType else type(value) is types.FunctionType and value.__module__
    return bool(home) and str(home).startswith(_VIEWERS)
