"""The texts in a cell, and in the values that it reaches, that may be paths."""

from __future__ import annotations

import ast
import gc
import os
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

from nb_durable.locality import attributes_of, is_a, is_local, is_users
from nb_durable.observe.places import LONGEST_PATH

_KERNELS_OWN = ("IPython", "ipykernel", "nb_durable")
_MOST_OBJECTS, _MOST_ITEMS = 200, 50  # looked at for one variable, nearest first; taken from one container


def texts_in_source(tree: ast.AST, namespace: Mapping[str, Any]) -> Iterator[tuple[str, bool]]:
    """Each text, with `*` for a part that is not known yet, and whether it is handed to code that may be native."""
    nodes = list(ast.walk(tree))
    bound = {node.id for node in nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)}
    pieces = {id(piece) for node in nodes if isinstance(node, ast.JoinedStr) for piece in node.values}

    def text_of(node: ast.AST) -> str:
        match node:
            case ast.Constant(str(text)):
                return text
            case ast.Constant(bytes(data)):
                return data.decode(errors="replace")
            case ast.Name(name) if name not in bound and is_a(value := namespace.get(name), str | PurePath):
                return str(value)
            case ast.FormattedValue(ast.Name(name), -1, None) if name not in bound and type(namespace.get(name)) is int:
                return f"{namespace[name]:d}" if namespace[name].bit_length() < 64 else "*"
            case ast.FormattedValue(inner, -1, None) | ast.Call(ast.Name("str" | "Path"), [inner]):
                return text_of(inner)
            case ast.JoinedStr(parts):
                return "".join(map(text_of, parts))
            case ast.BinOp(left, ast.Add() | ast.Div() as operator, right):
                return (os.sep * isinstance(operator, ast.Div)).join(map(text_of, (left, right)))
            case ast.Call(ast.Attribute(ast.Attribute(attr="path"), "join"), parts):
                return os.sep.join(map(text_of, parts))
        return "*"

    for node in nodes:
        if isinstance(node, ast.Constant | ast.JoinedStr | ast.BinOp) and id(node) not in pieces:
            yield text_of(node), False
        elif isinstance(node, ast.Call) and _may_be_native(node.func, namespace):
            for given in (*node.args, *(keyword.value for keyword in node.keywords)):
                yield text_of(given), True


def _may_be_native(function: ast.expr, namespace: Mapping[str, Any]) -> bool:
    """Hooks see what the standard library does. A name that is not bound yet may be anything."""
    while isinstance(function, ast.Attribute | ast.Call):
        function = function.value if isinstance(function, ast.Attribute) else function.func
    if not isinstance(function, ast.Name):
        return False
    if function.id not in namespace:
        return function.id not in vars(sys.modules["builtins"])
    value = namespace[function.id]
    try:
        package = (attributes_of(value).get("__name__") or value.__module__).partition(".")[0]
    except Exception:  # a proxy with no target, or a built-in value
        return False
    standard = package in sys.stdlib_module_names and package not in ("ctypes", "io", "__main__")
    return is_local(package) or not (standard or package in _KERNELS_OWN)


def texts_in_values(values: Iterable[object]) -> Iterator[str]:
    """The strings and paths in them and in the user's code among them. No code of theirs runs."""
    for value in values:
        pending, seen = deque([value]), set[int]()
        while pending and len(seen) < _MOST_OBJECTS:
            if id(each := pending.popleft()) in seen:
                continue
            seen.add(id(each))
            if type(each) is str:
                yield each
            elif is_a(each, PurePath):
                yield f"{each}{os.sep}"  # so that it is spelt like a path
            elif type(each) is bytes:
                yield each[:LONGEST_PATH].decode(errors="replace")
            else:
                pending += islice(_parts(each), _MOST_ITEMS)


def _parts(value: Any) -> Iterable[object]:
    kind = type(value)
    if kind is dict:
        return list(islice(value.values(), _MOST_ITEMS))
    if kind in (list, tuple):
        return list(value[:: len(value) // _MOST_ITEMS + 1])
    if kind in (set, frozenset):
        return list(islice(value, _MOST_ITEMS))
    if kind is CodeType:
        return value.co_consts  # type: ignore[no-any-return]
    if kind is FunctionType:
        own = value.__module__ == "__main__" or is_local(value.__module__)
        used = map(value.__globals__.get, value.__code__.co_names)
        return (value.__code__, value.__defaults__, value.__closure__, *used) if own else (value.__closure__,)
    if is_a(value, ModuleType):
        names = attributes_of(value)
        return [names[name] for name in list(names) if name[:2] != "__"] if is_local(names.get("__name__")) else ()
    if is_a(value, type):
        return list(vars(value).values()) if is_users(value) else ()
    # The kernel's own objects name its history and its settings.
    return () if str(kind.__module__).startswith(_KERNELS_OWN) else gc.get_referents(value)


def is_native_object(value: object) -> bool:
    """Whether it is a library's, and may hold a file that Python knows nothing of."""
    kind = type(value)
    package = str(kind.__module__).partition(".")[0]
    standard = package in sys.stdlib_module_names and package not in ("ctypes", "mmap")
    return not standard and not any(type(vars(each).get("__init__")) is FunctionType for each in kind.__mro__)
