"""The counters by which libraries number their objects. After a replay they go on from where the step left them."""

from __future__ import annotations

import ast
import copy
import itertools
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import FunctionType, ModuleType
from typing import Any

from nb_durable.locality import is_a
from nb_durable.state.adapters.setting import GONE
from nb_durable.state.setup import places
from nb_durable.state.setup.places import ATTRIBUTE, Place
from nb_durable.state.setup.scopes import NameScope, Resolved, identify, is_users
from nb_durable.state.setup.sketch import is_short, last_name, sketch_of

_DEEPEST, _MOST_FUNCTIONS = 2, 100
_ADDS_IN_PLACE = compile("a += b", "", "exec").co_code[6:8]  # the instruction itself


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
    for function, cls in _functions_behind(maker):
        code = function.__code__
        may_count = _ADDS_IN_PLACE in code.co_code or "next" in code.co_names
        if may_count and (cls or is_short(function)) and (sketch := sketch_of(function)):
            scope = NameScope(sketch, function.__globals__, {}, Resolved(function))
            if cls and code.co_varnames[:1] == ("cls",):
                scope.assigned["cls"] = identify(cls, {})
            for node in sketch.acts:
                scope.bind(node)
                if (counter := _advanced_by(node)) and (place := scope.resolve(counter).place):
                    # A count that the library tests says how many are in use, or whether it has started.
                    is_table = is_a(places.read(place), dict)
                    if (is_table or last_name(counter) not in sketch.tested) and not places.is_spared(place):
                        found.append(place)
    return found


def _advanced_by(node: ast.AST) -> ast.AST | None:
    match node:
        case ast.AugAssign(op=ast.Add(), target=ast.Subscript(value=table)):
            return table
        case ast.AugAssign(op=ast.Add(), target=counter) | ast.Call(func=ast.Name(id="next"), args=[counter]):
            return counter
    return None


def _functions_behind(maker: Any) -> Iterator[tuple[FunctionType, type | None]]:
    """Going by the names in their code, which needs no source."""
    cls = maker if is_a(maker, type) else None
    makers = [vars(base).get(name) for base in cls.__mro__ for name in ("__new__", "__init__")] if cls else [maker]
    pending, seen = [(each, 0) for each in makers], set[object]()
    while pending and len(seen) < _MOST_FUNCTIONS:
        function, depth = pending.pop(0)
        function = function.__func__ if type(function) in (staticmethod, classmethod) else function
        if type(function) is not FunctionType or function in seen:
            continue
        seen.add(function)
        names, scope = function.__code__.co_names, function.__globals__
        module = str(scope.get("__name__"))
        if is_users(module) or module.partition(".")[0] in sys.stdlib_module_names:
            continue
        if places.is_spared((module, (ATTRIBUTE, function.__name__))):
            continue
        yield function, cls
        if depth < _DEEPEST:
            named = [scope.get(name) for name in names]
            tables = [vars(each) for each in named if type(each) is ModuleType] + [
                *map(vars, getattr(cls, "__mro__", ()))
            ]
            named += [table[name] for table in tables for name in names if name in table]
            pending += [(each, depth + 1) for each in named]
