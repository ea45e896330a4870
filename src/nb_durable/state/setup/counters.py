"""The counters by which libraries number their objects. After a replay they go on from where the step left them."""

from __future__ import annotations

import ast
import copy
import itertools
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import FunctionType, MethodWrapperType, ModuleType
from typing import Any

from nb_durable.locality import attributes_of, is_a
from nb_durable.state.adapters.setting import GONE
from nb_durable.state.setup import places
from nb_durable.state.setup.places import ATTRIBUTE, ITEM, Place
from nb_durable.state.setup.scopes import NameScope, Resolved, attribute, identify, is_users
from nb_durable.state.setup.sketch import is_short, last_name, sketch_of
from nb_durable.state.values.atoms import ATOMS

_DEEPEST, _MOST_FUNCTIONS = 2, 100
_MAKERS = ("__new__", "__init__")
# The instructions themselves.
_ADDS_IN_PLACE, _ADDS = (compile(text, "", "exec").co_code[6:8] for text in ("a += b", "a + b"))


def read(makers: Iterable[object]) -> dict[Place, Any]:
    """Of those that these classes and functions may advance: a number, or a table of numbers."""
    found = {}
    for place in sorted({place for maker in makers for place in _counters_of(maker)}, key=repr):
        value = places.read(place)
        if type(value) is itertools.count:
            value = _next_of(value)
        if is_a(value, dict) and all(type(each) is int for each in value.values()):
            found[place] = copy.copy(value)
        elif type(value) is int:
            found[place] = value
        elif type(value) is list and len(value) == 1 and type(value[0]) is int:
            found[*place, (ITEM, 0)] = value[0]
    return found


def advance(place: Place, recorded: Any) -> None:
    """Never back: that could give two objects one number."""
    now = places.read(place)
    if type(now) is itertools.count:
        while _next_of(now) < recorded:
            next(now)
    elif is_a(now, dict):
        now.update({key: max(count, now.get(key, count)) for key, count in recorded.items()})
    elif now is GONE or now is None or now < recorded:
        places.write(place, recorded)


def _next_of(counter: Any) -> Any:
    text = repr(counter).removeprefix("count(").removesuffix(")")
    return int(text) if text.isdigit() else None


@lru_cache(maxsize=1024)
def _counters_of(maker: Any) -> list[Place]:
    found = []
    for function in _functions_behind(maker):
        code = function.value.__code__
        is_worth_reading = _may_count(function.value) and (code.co_name in _MAKERS or is_short(function.value))
        if is_worth_reading and (sketch := sketch_of(function.value)):
            scope = NameScope(sketch, function.value.__globals__, {}, function)
            for node in sketch.acts:
                if (counter := _advanced_by(node, scope)) and (place := scope.resolve(counter).place):
                    # A count that the library tests says how many are in use, or whether it has started.
                    is_table = is_a(places.read(place), dict)
                    if (is_table or last_name(counter) not in sketch.tested) and not places.is_spared(place):
                        found.append(place)
                scope.bind(node)
    return found


def _may_count(function: FunctionType) -> bool:
    """Spares reading its source."""
    code = function.__code__
    adds = _ADDS_IN_PLACE in code.co_code or (_ADDS in code.co_code and 1 in code.co_consts)
    return adds or "next" in code.co_names or any(_is_next(function.__globals__.get(name)) for name in code.co_names)


def _is_next(value: Any) -> bool:
    return type(value) is MethodWrapperType and type(value.__self__) is itertools.count


def _advanced_by(node: ast.AST, scope: NameScope) -> ast.AST | None:
    match node:
        case ast.Assign([target], ast.BinOp(left, ast.Add())) if last_name(target) in ast.unparse(left):
            return _advanced_by(ast.AugAssign(target, ast.Add(), left), scope)  # type: ignore[arg-type]
        case ast.AugAssign(op=ast.Add(), target=ast.Subscript(value=table)):
            return table
        case ast.AugAssign(op=ast.Add(), target=counter) | ast.Call(func=ast.Name(id="next"), args=[counter]):
            return counter
        case ast.Call(func=ast.Name() as name, args=[]) if _is_next(scope.resolve(name).value):
            return ast.Attribute(name, "__self__")
    return None


def _functions_behind(maker: Any) -> Iterator[Resolved]:
    """Going by the names in their code, which needs no source."""
    cls = maker if is_a(maker, type) else None
    first = [each for name in _MAKERS for each in _methods(cls, name)] if cls else [identify(maker, {})]
    pending, seen = [(each, 0) for each in first], set[object]()
    while pending and len(seen) < _MOST_FUNCTIONS:
        function, depth = pending.pop(0)
        if type(function.value) is not FunctionType or function.value in seen:
            continue
        seen.add(function.value)
        module = str(function.value.__globals__.get("__name__"))
        if is_users(module) or module.partition(".")[0] in sys.stdlib_module_names:
            continue
        if places.is_spared((module, (ATTRIBUTE, function.value.__name__))):
            continue
        yield function
        if depth < _DEEPEST:
            pending += [(each, depth + 1) for each in _named_by(function.value, module, cls)]


def _named_by(function: FunctionType, module: str, cls: type | None) -> Iterator[Resolved]:
    """The globals that it names, their attributes of the names that it uses, and the methods of `cls`."""
    names, scope = function.__code__.co_names, function.__globals__
    for name in names:
        yield from _methods(cls, name) if cls else ()
        if name in scope and type(value := scope[name]) not in ATOMS:
            yield (found := Resolved(None, (module,)).move((ATTRIBUTE, name), value))
            holder = value if is_a(value, type | ModuleType) else type(value)
            table = attributes_of(holder) if is_a(holder, ModuleType) else vars(holder)
            yield from (attribute(found, each, {}) for each in names if each in table)


def _methods(cls: type, name: str) -> Iterator[Resolved]:
    """Of that name, in the class and its bases, as called on a new instance."""
    for method in (vars(base)[name] for base in cls.__mro__ if name in vars(base)):
        if type(method) is FunctionType:
            yield Resolved(method, owner=Resolved(cls, is_new=True))
        elif type(method) in (staticmethod, classmethod):
            takes_class = type(method) is classmethod or name == "__new__"
            yield Resolved(method.__func__, owner=identify(cls, {}) if takes_class else None)
