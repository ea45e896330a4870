"""Works out which object an expression stands for, and where a library keeps it, without executing anything."""

from __future__ import annotations

import ast
import itertools
import sys
from collections.abc import Mapping
from contextlib import _GeneratorContextManager, suppress
from contextvars import ContextVar
from functools import _lru_cache_wrapper, partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from nb_durable import locality
from nb_durable.locality import is_a
from nb_durable.state.adapters.setting import GONE
from nb_durable.state.setup.places import ATTRIBUTE, CONTEXT, ITEM, RESULT, Place, is_spared, peek
from nb_durable.state.setup.sketch import Sketch, is_short, sketch_of
from nb_durable.state.values import library
from nb_durable.state.values.atoms import ATOMS

Aliases = dict[int, tuple[object, Place]]
"""By id, the libraries' objects that variables hold, as after `options = library.get_options()`."""

_DISPLAYS = (ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp)
FIELD = "."  # in `assigned`, before an attribute of the user's object, as after `self.options = library.options`
_DEEPEST = 3  # getters within getters


class Resolved(NamedTuple):
    value: Any
    """GONE where only running code would tell."""
    place: Place | None = None
    owner: Resolved | None = None
    """Of a method: what it is bound to."""
    is_new: bool = False
    """It is an instance of `value` that the code has just made."""

    def move(self, move: tuple[str, Any], value: object) -> Resolved:
        if is_a(value, ModuleType):
            return identify(value, {})
        return Resolved(value, self.place and (*self.place, move))


def is_users(module: object) -> bool:
    return module == "__main__" or locality.is_local(module)


def identify(value: Any, aliases: Aliases) -> Resolved:
    """The value of one of the user's variables."""
    kind: Any = type(value)
    if kind in ATOMS or value is GONE:
        return Resolved(value)
    if id(value) in aliases:
        return Resolved(value, aliases[id(value)][1])
    if issubclass(kind, ModuleType):
        name = locality.attributes_of(value).get("__name__")
        return Resolved(value, None if is_users(name) or name not in sys.modules else (name,))
    named = library.singletons(kind).get(id(value))
    # By its type, since asking a proxy would wake it.
    if not named and (issubclass(kind, type | BuiltinFunctionType | MethodType) or locality.defines(kind, "__get__")):
        module = getattr(value, "__module__", None)
        named = None if is_users(module) else library.own_name(value, module, getattr(value, "__qualname__", None))
    return Resolved(value, named and (named.module, *((ATTRIBUTE, name) for name in named.path.split("."))))


def attribute(owner: Resolved, name: str, aliases: Aliases) -> Resolved:
    found = GONE if owner.value is GONE else peek(owner.value, name)
    is_class = is_a(owner.value, type) and not owner.is_new
    if type(found) is staticmethod:
        found = found.__func__
    elif type(found) is classmethod:
        cls = owner if is_class else Resolved(owner.value) if owner.is_new else Resolved(type(owner.value))
        return owner.move((ATTRIBUTE, name), found.__func__)._replace(owner=cls if cls.place else _class(cls))
    elif type(found) in (FunctionType, property) and not is_class and _class_has(owner, name, found):
        return owner.move((ATTRIBUTE, name), found)._replace(owner=owner)
    if owner.is_new and name == "__class__":
        return _class(owner)
    if owner.is_new:  # only a table or a counter in its class is shared with other instances
        is_shared = is_a(found, dict | list | set | itertools.count)
        return _class(owner).move((ATTRIBUTE, name), found) if is_shared else Resolved(GONE)
    return owner.move((ATTRIBUTE, name), found) if owner.place else identify(found, aliases)


def _class(known: Resolved) -> Resolved:
    return identify(known.value, {})


def _class_has(owner: Resolved, name: str, found: object) -> bool:
    return peek(owner.value if owner.is_new else type(owner.value), name) is found


def function_of(callee: Resolved) -> Resolved | None:
    """The Python function that a call of this executes."""
    value = callee.value
    if type(value) is partial:
        return function_of(identify(value.func, {}))
    if callee.owner and type(manager := callee.owner.value) is _GeneratorContextManager:
        return function_of(Resolved(vars(manager).get("func", GONE)))
    if type(value) is MethodType:
        return Resolved(value.__func__, callee.place, callee.move((ATTRIBUTE, "__self__"), value.__self__))
    if is_a(value, type) and not callee.is_new:
        callee = attribute(Resolved(value, is_new=True), "__init__", {})
    elif type(value) is not FunctionType and value is not GONE:
        callee = attribute(callee, "__call__", {})
    while type(callee.value) is FunctionType and type(inner := vars(callee.value).get("__wrapped__")) is FunctionType:
        callee = callee._replace(value=inner)
    return callee if type(callee.value) is FunctionType else None


class NameScope:
    """The names of one function or cell. Branches are ignored: a name holds what the text last assigned to it."""

    def __init__(self, sketch: Sketch, names: Mapping[str, Any], aliases: Aliases, function: Resolved | None = None):
        self.sketch, self.names, self.aliases, self.function = sketch, names, aliases, function
        self.module = str(names.get("__name__", "__main__"))
        self.is_users = is_users(self.module)
        self.assigned: dict[str, Resolved] = {}
        self.depth = 0
        self.is_incomplete = False  # it uses something of a library's that is not there yet
        if function:
            code = function.value.__code__
            self.assigned = dict.fromkeys(code.co_varnames + code.co_cellvars, Resolved(GONE))
            if function.owner and code.co_argcount:
                self.assigned[code.co_varnames[0]] = function.owner
            closure = function.move((ATTRIBUTE, "__closure__"), None)
            for index, (name, cell) in enumerate(zip(code.co_freevars, function.value.__closure__ or (), strict=True)):
                with suppress(ValueError):  # it is not bound yet
                    held = closure.move((ITEM, index), None).move((ATTRIBUTE, "cell_contents"), cell.cell_contents)
                    self.assigned[name] = held

    def bind(self, node: ast.AST) -> None:
        """Take in an import or an assignment."""
        match node:
            case ast.Import():
                for alias in node.names:
                    top = alias.name.partition(".")[0]
                    self.assigned[alias.asname or top] = _module(alias.name if alias.asname else top)
            case ast.ImportFrom():
                package = str(self.names.get("__package__") or "").rsplit(".", node.level - 1)[0] if node.level else ""
                module = _module(".".join(filter(None, (package, node.module))))
                for alias in node.names:
                    self.assigned[alias.asname or alias.name] = attribute(module, alias.name, self.aliases)
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if name not in self.sketch.declared:
                # No later look could find such a container to be a library's, so filling it is nothing to wait for.
                is_own = self.function and self.is_users and isinstance(value, _DISPLAYS)
                self.assigned[name] = Resolved(()) if is_own else self.resolve(value)
            case ast.Assign(targets=[ast.Attribute(attr=name)], value=value):
                if self.is_users and (found := self.resolve(value)).place:
                    self.assigned[FIELD + name] = found

    def resolve(self, node: ast.AST) -> Resolved:
        match node:
            case ast.Constant(value=value):
                return Resolved(value)
            case ast.Name(id=name):
                return self.lookup(name)
            case ast.Attribute(value=owner, attr=name):
                found = attribute(self.resolve(owner), name, self.aliases)
                if type(found.value) is property and found.owner:
                    return found._replace(value=self._result(found._replace(value=found.value.fget)).value, owner=None)
                return found if found.place or found.value is not GONE else self.assigned.get(FIELD + name, found)
            case ast.Subscript(value=owner, slice=index):
                table, key = self.resolve(owner), self.resolve(index).value
                if table.place and (type(key) in ATOMS or is_a(key, type)):
                    return table.move(
                        (ITEM, key), dict.get(table.value, key, GONE) if is_a(table.value, dict) else GONE
                    )
            case ast.Call():
                return self._call(node)
        return Resolved(GONE)

    def lookup(self, name: str) -> Resolved:
        found = self.assigned.get(name)
        if not self.is_users:
            return found or Resolved(None, (self.module,)).move((ATTRIBUTE, name), self.names.get(name, GONE))
        # In a cell, the assignment may have been in a function's body.
        if found and (self.function or found.place or found.value is not GONE):
            return found
        return identify(self.names.get(name, GONE), self.aliases)

    def _call(self, node: ast.Call) -> Resolved:
        match node:
            case ast.Call(func=ast.Name(id="getattr"), args=[owner, name, *_]):
                text = self.resolve(name).value
                return self.resolve(ast.Attribute(owner, text)) if type(text) is str else Resolved(GONE)
            case ast.Call(func=ast.Name(id="vars"), args=[owner]):
                return self.resolve(ast.Attribute(owner, "__dict__"))
            case ast.Call(func=ast.Name(id="type"), args=[owner]) if (instance := self.resolve(owner)).is_new:
                return _class(instance)
            case ast.Call(func=ast.Name(id="globals")) if not self.is_users:
                return Resolved(self.names, (self.module, (ATTRIBUTE, "__dict__")))
            case ast.Call(func=ast.Attribute(value=owner, attr="get")) if is_a(
                (variable := self.resolve(owner)).value, ContextVar
            ):
                return variable.move(CONTEXT, variable.value.get(GONE))
        callee = self.resolve(node.func)
        made = Resolved(callee.value, is_new=True) if is_a(callee.value, type) else Resolved(GONE)
        if callee.value is GONE or (callee.place and is_spared(callee.place)):
            return made
        if node.args or node.keywords:
            keys = [self.resolve(each).value for each in node.args[:1]]
            if keys and type(keys[0]) is str and not made.is_new:
                return self._result(callee, *keys)
            is_chained = callee.owner and callee.owner.place and self._result(callee).place == callee.owner.place
            return callee.owner if callee.owner and is_chained else made
        found = self._kept_by(callee)
        if not (found.place and callee.place and self.is_users):
            return found if found.place else made
        # By way of the getter, which may make it when it is first asked. We must not be the first to ask.
        if found.value is None or found.value is GONE:
            self.is_incomplete = True
            return Resolved(GONE)
        return callee.move(RESULT, found.value)

    def _kept_by(self, getter: Resolved) -> Resolved:
        """The one object that it gives each time. It may be memoised, or a class that has a single instance."""
        value = getter.value
        if type(value) is _lru_cache_wrapper and getter.place and _takes_nothing(value.__wrapped__):
            return getter.move(RESULT, value() if value.cache_info().currsize else GONE)
        if not is_a(value, type):
            return self._result(getter)
        makers = [peek(type(value), "__call__"), attribute(getter, "__new__", self.aliases).value]
        results = (self._result(Resolved(each, owner=getter)) for each in makers if type(each) is FunctionType)
        return next((each for each in results if each.place), Resolved(GONE))

    def _result(self, callee: Resolved, key: str | None = None) -> Resolved:
        """What a getter returns, if that is something which a library keeps."""
        function = function_of(callee) if self.depth < _DEEPEST else None
        if not (function and is_short(function.value) and (sketch := sketch_of(function.value))):
            return Resolved(GONE)
        inner, code = NameScope(sketch, function.value.__globals__, self.aliases, function), function.value.__code__
        inner.depth = self.depth + 1
        if key is not None and code.co_argcount > bool(function.owner):
            inner.assigned[code.co_varnames[bool(function.owner)]] = Resolved(key)
        for node in sketch.acts:
            if isinstance(node, ast.Return) and node.value and (found := inner.resolve(node.value)).place:
                return found
            # As in `found = table.get(key)`, `if found is None: found = …`: the first assignment says where it is kept.
            kept = {name: each for name, each in inner.assigned.items() if each.place}
            inner.bind(node)
            inner.assigned |= kept
        return Resolved(GONE)


def _takes_nothing(function: object) -> bool:
    return type(function) is FunctionType and not (function.__code__.co_argcount or function.__code__.co_kwonlyargcount)


def _module(name: str) -> Resolved:
    return identify(sys.modules.get(name, GONE), {})
