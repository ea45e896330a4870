"""Finds the places in libraries that some code may set, by reading it and the functions that it calls.

All that the user's own code assigns counts. A library's code also fills caches and raises flags, so there a store
counts only if it keeps what the caller gave, or if it does not test that place first and either stands in the very
function that the user called or is made for a call's effect.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from enum import IntEnum
from functools import partial
from random import Random
from types import BuiltinFunctionType, FunctionType, MappingProxyType, MethodType
from typing import Any, NamedTuple

from nb_durable.analysis.facts import FILLERS
from nb_durable.locality import is_a
from nb_durable.state.adapters.setting import GONE
from nb_durable.state.setup.places import ATTRIBUTE, CONTENT, CONTEXT, ITEM, STATE, Place, dotted, is_spared, peek
from nb_durable.state.setup.scopes import (
    FIELD,
    Aliases,
    NameScope,
    Resolved,
    attribute,
    function_of,
    identify,
    is_users,
)
from nb_durable.state.setup.sketch import Sketch, is_short, last_name, parse, sketch_of
from nb_durable.state.values.atoms import ATOMS

_DEEPEST, _MOST_FUNCTIONS = 4, 12  # of a library's, behind one call
_CONVERSIONS = frozenset({"bool", "dict", "float", "frozenset", "int", "list", "max", "min", "set", "str", "tuple"})
_MAGICS = ("run_cell_magic", "run_line_magic")


class Source(IntEnum):
    """Where a value comes from."""

    ELSEWHERE = 0
    CONSTANT = 1
    DERIVED = 2  # from what the user gave
    GIVEN = 3


class Target(NamedTuple):
    place: Place
    is_table: bool
    """Any item of the dict at that place may be set."""
    from_user: bool


class _Chain(NamedTuple):
    """What is known of the calls that led into a library's function."""

    targets: set[Target]
    seen: set[object]
    for_effect: bool
    tested: frozenset[str] = frozenset()
    depth: int = 0


TargetsByCall = dict[object, set[Target]]


class Finder:
    def __init__(self, aliases: Aliases, calls: TargetsByCall) -> None:
        self._aliases, self._calls = aliases, calls
        self._seen: set[object] = set()
        self._fields: dict[str, Resolved] = {}
        self.targets: set[Target] = set()
        self.lent: set[Target] = set()  # what it points out to a library, which may set it in any later cell
        self.callees: dict[int, object] = {}  # the libraries' functions and classes that the user's code calls
        self.effects: list[tuple[Place, ast.Call, NameScope]] = []  # the calls to libraries whose results it drops
        self.unrepeatable: list[str] = []
        self.is_incomplete = False  # it assigns to, or calls, something that is not there yet

    def read_users(self, sketch: Sketch, names: Mapping[str, Any]) -> NameScope:
        return self._read_users(NameScope(sketch, names, self._aliases))

    def _read_users(self, scope: NameScope, *, is_text: bool = False) -> NameScope:
        """`is_text`: it is a string that is given to `exec`, where nothing else looks for patches."""
        sketch = scope.sketch
        scope.assigned |= self._fields
        for node in sketch.acts:
            for store in _stores(node, scope):
                # A method that is added to a class is a patch, which bears only on the steps that name it.
                if is_text or not (is_a(store.owner.value, type) and callable(scope.resolve(store.value).value)):
                    self._store(store, scope, None, Source.GIVEN, self.targets)
            if isinstance(node, ast.Call):
                callee = scope.resolve(node.func)
                self._users_call(callee, is_dropped=node in sketch.dropped, call=(node, scope))
                scope.assigned |= self._fields
                if callee.place and not is_spared(callee.place):
                    self.lent.update(_pointed_out(node, scope))
                self.is_incomplete |= callee.value is GONE and last_name(node.func) in sketch.defined
                if node in sketch.dropped and callee.place and not is_spared(callee.place):
                    self.effects.append((callee.place, node, scope))
                if last_name(node.func) == "enter_context" and node.args:
                    self._users_call(scope.resolve(ast.Attribute(node.args[0], "__enter__")), is_dropped=True)
                is_exec = last_name(node.func) == "exec"
                for each in node.args[:1] if is_exec else node.args[-1:] * (last_name(node.func) in _MAGICS):
                    if type(text := scope.resolve(each).value) is str and text not in self._seen:
                        self._seen.add(text)
                        self._read_users(NameScope(Sketch(parse(text)), scope.names, self._aliases), is_text=is_exec)
            scope.bind(node)
        for decorator in map(scope.resolve, sketch.decorators):
            self._users_call(decorator, is_dropped=True)
            if type(decorator.value) is BuiltinFunctionType and decorator.place and not is_spared(decorator.place):
                self.unrepeatable.append(f"`@{dotted(decorator.place)}`")
        for base in map(scope.resolve, sketch.bases):
            self._subclassed(base.value)
        for handed in map(scope.resolve, sketch.handed_on):  # something else may call it
            if type(handed.value) in (FunctionType, MethodType, partial):
                self._users_call(handed, is_dropped=False)
        self.is_incomplete |= scope.is_incomplete
        self._fields |= {name: each for name, each in scope.assigned.items() if name.startswith(FIELD)}
        return scope

    def _subclassed(self, base: Any) -> None:
        """A library may register each subclass as a plug-in."""
        hooks = [(base, "__init_subclass__"), (type(base), "__init__"), (type(base), "__new__")]
        for cls, name in hooks if is_a(base, type) else ():
            hook = attribute(identify(cls, {}), name, {}).value
            if type(hook) is FunctionType and is_short(hook) and not _is_standard(hook):
                if is_users(hook.__module__):
                    self._users_call(Resolved(hook), is_dropped=True)
                else:
                    given = dict.fromkeys(_parameters(Resolved(hook)), Source.GIVEN)
                    function = Resolved(hook, owner=identify(base, {}))
                    self._read_librarys(function, given, _Chain(self.targets, set(), for_effect=True))

    def _users_call(
        self, callee: Resolved, *, is_dropped: bool, call: tuple[ast.Call, NameScope] | None = None
    ) -> None:
        if callee.place and is_spared(callee.place):
            return
        if callee.place and is_a(callee.value, type | FunctionType):
            self.callees[id(callee.value)] = callee.value
        if not (function := function_of(callee)):
            return
        names = function.value.__globals__
        is_own = is_users(names.get("__name__"))
        passed = _librarys_things(*call, function) if call and is_own else {}
        key = (function.value, function.owner and function.owner.place, is_dropped, *passed)
        if (seen := (key, *(id(each.value) for each in passed.values()))) in self._seen:
            return
        self._seen.add(seen)
        is_named = callee.place or (function.owner and function.owner.is_new)
        if is_own:
            if sketch := sketch_of(function.value):
                scope = NameScope(sketch, names, self._aliases, function)
                scope.assigned |= passed
                self._read_users(scope)
        elif is_named or (is_dropped and is_short(function.value) and not _is_standard(function.value)):
            if key not in self._calls:
                sketch = sketch_of(function.value) if is_dropped or is_short(function.value) else None
                for_effect = bool(sketch and sketch.is_procedure) and not is_a(callee.value, type)
                self._read_librarys(function, None, chain := _Chain(set(), set(), for_effect))
                self._calls[key] = chain.targets
            self.targets |= self._calls[key]

    def _read_librarys(
        self,
        function: Resolved,
        given: dict[str, Source] | None,
        chain: _Chain,
        classes: Mapping[str, Resolved] | None = None,
    ) -> None:
        """`given`: where each argument comes from. None: all are the user's. `classes`: those that are a library's."""
        code, names = function.value.__code__, function.value.__globals__
        visit = code, function.owner and function.owner.place
        if visit in chain.seen or len(chain.seen) > _MOST_FUNCTIONS or chain.depth > _DEEPEST:
            return
        if is_spared((str(names.get("__name__")), (ATTRIBUTE, code.co_name))):
            return
        chain.seen.add(visit)
        if not ((chain.for_effect or is_short(function.value)) and (sketch := sketch_of(function.value))):
            return
        chain = chain._replace(tested=chain.tested | sketch.tested, depth=chain.depth + 1)
        scope = NameScope(sketch, names, self._aliases, function)
        scope.assigned.update(classes or {})
        if given is None:  # a function within it, such as a decorator that it returns, is the user's to call
            given = dict.fromkeys([*_parameters(function), *sketch.inner_parameters], Source.GIVEN)
            is_on_users_object = function.owner and not function.owner.place and not _is_standard(function.value)
            # As in `Theme("dark").activate()`, or where a class lists its instances.
            if is_on_users_object and (chain.for_effect or code.co_name == "__init__"):
                given |= dict.fromkeys(code.co_varnames[:1], Source.GIVEN)
        for node in sketch.acts:
            for store in _stores(node, scope):
                if _is_setting(store, source := _source(store.value, given), sketch, chain):
                    self._store(store, scope, chain, source, chain.targets)
            for names_bound, value in _bindings(node):
                source = _source(value, given)
                given |= {name: max(source, given.get(name, source)) for name in names_bound}
            if isinstance(node, ast.Call):
                self._librarys_call(node, scope, given, chain)
            scope.bind(node)

    def _librarys_call(self, node: ast.Call, scope: NameScope, given: dict[str, Source], chain: _Chain) -> None:
        arguments = [_source(each, given) for each in (*node.args, *(each.value for each in node.keywords))]
        most = max(arguments, default=Source.ELSEWHERE)
        may_set = most is Source.GIVEN or (
            chain.for_effect and (most is Source.DERIVED or node in scope.sketch.dropped)
        )
        helper = scope.names.get(last_name(node.func))
        may_number = type(helper) is FunctionType and {"len", "append"}.issubset(helper.__code__.co_names)
        if not (may_set or may_number):
            return
        callee = scope.resolve(node.func)
        function = None if callee.place and is_spared(callee.place) else function_of(callee)
        if not function:
            return
        home = str(function.value.__globals__.get("__name__")).partition(".")[0]
        if home in sys.stdlib_module_names and home != scope.module.partition(".")[0] and not function.owner:
            return  # what `re` or `tempfile` keeps is not this library's set-up
        parameters = _parameters(function)
        passed = dict(zip(parameters, arguments[: len(node.args)], strict=False))
        passed |= {each.arg: _source(each.value, given) for each in node.keywords if each.arg}
        code = function.value.__code__
        is_spread = any(isinstance(each, ast.Starred) for each in node.args) or not all(k.arg for k in node.keywords)
        named = code.co_argcount + code.co_kwonlyargcount - bool(function.owner)
        passed |= dict.fromkeys(parameters if is_spread else parameters[named:], most)
        named_args = (pair for pair in zip(parameters, node.args, strict=False) if isinstance(pair[1], ast.Name))
        values = ((name, scope.resolve(each)) for name, each in named_args)
        classes = {name: each for name, each in values if each.place and is_a(each.value, type) and not each.is_new}
        self._read_librarys(function, passed, chain, classes)

    def _store(self, store: _Store, scope: NameScope, chain: _Chain | None, source: Source, into: set[Target]) -> None:
        owner, from_user = store.owner, source >= Source.DERIVED
        if not owner.place:
            self.is_incomplete |= owner.value is GONE and not chain
            return
        if owner.value is sys.modules and not chain:
            self.unrepeatable.append("its change to `sys.modules`")
        if is_spared(place := (*owner.place, *([store.move] if store.move else ()))):
            return
        setting = chain._replace(for_effect=True) if chain else _Chain(into, set(), for_effect=True)
        if store.move:
            into.add(Target(place, False, from_user))
            found = peek(owner.value, store.move[1]) if store.move[0] == ATTRIBUTE else None
            if type(found) is property and type(found.fset) is FunctionType:
                self._read_librarys(Resolved(found.fset, None, owner), None, setting)
        elif is_a(owner.value, dict) or _is_a_classes_dict(owner):
            into.add(Target(place, True, from_user))
        elif is_a(owner.value, list | set):
            into.add(Target((*place, CONTENT), False, from_user))
        elif setter := function_of(attribute(owner, "__setitem__", scope.aliases)):
            self._read_librarys(setter, None, setting)


class _Store(NamedTuple):
    owner: Resolved
    move: tuple[str, Any] | None
    """From the owner to the place. None: it is a container, and any of its items may change."""
    name: str
    value: ast.AST


def _stores(node: ast.AST, scope: NameScope) -> Iterator[_Store]:
    match node:
        case ast.Assign(targets=targets, value=value):
            for target in targets:
                values = getattr(value, "elts", ())
                parts = getattr(target, "elts", [target])
                for part, each in zip(
                    parts, values if len(values) == len(parts) > 1 else [value] * len(parts), strict=True
                ):
                    yield from _assignment(part, each, scope)
        case ast.AnnAssign(target=target, value=ast.expr() as value):
            yield from _assignment(target, value, scope)
        case ast.AugAssign(target=target, value=value):
            if is_a((found := scope.resolve(target)).value, dict | list | set):  # it changes in place
                yield _Store(found, None, last_name(target), value)
            yield from _assignment(target, ast.BinOp(target, node.op, value), scope)
        case ast.Delete(targets=targets):
            for target in targets:
                yield from _assignment(target, target, scope)
        case ast.Call(func=ast.Name(id="setattr") | ast.Attribute(attr="__setattr__"), args=[owner, name, value]):
            if type(text := scope.resolve(name).value) is str:
                yield from _assignment(ast.Attribute(owner, text), value, scope)
            else:
                yield _Store(scope.resolve(ast.Attribute(owner, "__dict__")), None, last_name(owner), value)
        case ast.Call(func=ast.Attribute(value=owner, attr=method)) if method in FILLERS or method in ("set", "seed"):
            found, last = scope.resolve(owner), [ast.Constant(None), *node.args, *node.keywords][-1]
            if is_a(found.value, ContextVar):
                yield _Store(found, CONTEXT, last_name(owner), last)
            elif method == "seed" and type(found.value) is Random:
                yield _Store(found, STATE, last_name(owner), last)
            elif method in FILLERS and (is_a(found.value, dict | list | set) or found.value is GONE):
                yield _Store(found, None, last_name(owner), last)


def _assignment(target: ast.AST, value: ast.AST, scope: NameScope) -> Iterator[_Store]:
    match target:
        case ast.Name(id=name) if name in scope.sketch.declared and not scope.is_users:
            if place := scope.lookup(name).place:
                yield _Store(Resolved(None, place[:-1]), place[-1], name, value)
        case ast.Attribute(value=owner, attr=name):
            yield _Store(scope.resolve(owner), (ATTRIBUTE, name), name, value)
        case ast.Subscript(value=owner, slice=index):
            found, key = scope.resolve(owner), scope.resolve(index).value
            is_keyed = type(key) in ATOMS and type(key) is not int and peek(found.value, "__getitem__") is not GONE
            yield _Store(found, (ITEM, key) if is_keyed else None, last_name(owner), value)


def _pointed_out(call: ast.Call, scope: NameScope) -> Iterator[Target]:
    """As in `patch("library.level", 1)`, `patch.object(library, "level", 1)` and `patch.dict(library.options)`."""
    first, *rest = [scope.resolve(each) for each in call.args[:2]] or [Resolved(GONE)]
    if type(first.value) is str and "." in first.value:
        top, *path, last = first.value.split(".")
        first, names = identify(sys.modules.get(top, GONE), {}), [last]
        for name in path if first.place else ():
            first = attribute(first, name, {})
    else:
        names = [each.value for each in rest if type(each.value) is str] or [each.arg or "" for each in call.keywords]
        if first.place and type(first.value) is dict and not is_spared(first.place):
            yield Target(first.place, is_table=True, from_user=True)
    for name in names if first.place else ():
        found, place = peek(first.value, name), (*(first.place or ()), (ATTRIBUTE, name))
        if found is not GONE and type(found) is not property and (callable(found) or not is_spared(place)):
            yield Target(place, is_table=False, from_user=True)


def _is_a_classes_dict(found: Resolved) -> bool:
    return type(found.value) is MappingProxyType and bool(found.place and found.place[-1] == (ATTRIBUTE, "__dict__"))


def _is_setting(store: _Store, source: Source, sketch: Sketch, chain: _Chain) -> bool:
    """As opposed to a cache, a count or a flag that says "initialised"."""
    is_item, is_tested = store.move is None, store.name in chain.tested
    if is_item and _is_a_classes_dict(store.owner):  # it adds a member under a name that it was given
        return source >= Source.DERIVED
    if is_item and store.name in sketch.measured and is_a(store.owner.value, list):
        return True
    if source is Source.GIVEN:
        return chain.for_effect or not (is_item and is_tested)
    if source is Source.ELSEWHERE or is_tested or (is_item and store.name in sketch.looked_up):
        return False
    # A setter may return the value that it replaces.
    copies = (node for node in sketch.acts if isinstance(node, ast.Assign))
    returns_old = any(
        last_name(each) == store.name for node in copies for each in getattr(node.value, "elts", [node.value])
    )
    is_tally = isinstance(store.value, ast.BinOp) and last_name(store.value.left) == store.name
    is_direct = chain.depth == 1 and not is_item
    return chain.for_effect or (not is_tally and (is_direct or (source is Source.DERIVED and returns_old)))


def _source(node: ast.AST, given: Mapping[str, Source]) -> Source:
    if isinstance(node, ast.Name):
        return given.get(node.id, Source.ELSEWHERE)
    if isinstance(node, ast.Constant):
        return Source.CONSTANT
    most = max((_source(part, given) for part in ast.iter_child_nodes(node)), default=Source.ELSEWHERE)
    is_conversion = isinstance(node, ast.Call) and last_name(node.func) in _CONVERSIONS | {"items", "copy", "lower"}
    if isinstance(node, ast.Call | ast.BinOp | ast.Subscript | ast.JoinedStr) and not is_conversion:
        return Source.DERIVED if most >= Source.DERIVED else Source.ELSEWHERE
    return most


def _bindings(node: ast.AST) -> Iterator[tuple[list[str], ast.AST]]:
    """The local names that it binds, with the expression that they come from."""
    pairs: list[tuple[Any, ast.AST]] = []
    match node:
        case ast.Assign(targets=targets, value=value):
            pairs = [(target, value) for target in targets]
        case ast.For(target=target, iter=value) | ast.AnnAssign(target=target, value=ast.expr() as value):
            pairs = [(target, value)]
        case ast.With(items=items):
            pairs = [(item.optional_vars, item.context_expr) for item in items]
    for target, source in pairs:
        yield [part.id for part in getattr(target, "elts", [target]) if isinstance(part, ast.Name)], source


def _librarys_things(call: ast.Call, scope: NameScope, function: Resolved) -> dict[str, Resolved]:
    """Among the arguments, by parameter."""
    given = [*zip(_parameters(function), call.args, strict=False), *((each.arg, each.value) for each in call.keywords)]
    plain = ((name, node) for name, node in given if isinstance(node, ast.Name | ast.Attribute | ast.Call))
    return {name: found for name, node in plain if name and (found := scope.resolve(node)).place}


def _is_standard(function: FunctionType) -> bool:
    return str(function.__globals__.get("__name__")).partition(".")[0] in sys.stdlib_module_names


def _parameters(function: Resolved) -> tuple[str, ...]:
    code = function.value.__code__
    count = code.co_argcount + code.co_kwonlyargcount + (code.co_flags & 12).bit_count()  # with *args and **kwargs
    names: tuple[str, ...] = code.co_varnames[bool(function.owner) : count]
    return names
