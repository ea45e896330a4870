"""Rewrites a cell, or a copy of a function, so that its calls for effect pass by the watch.

`library.set(1)` becomes `watch.end(watch.begin(library.set, 1)())`. The call is still made from the user's frame, on
the same line, so warnings and tracebacks do not change. The user's own functions and syntax trees are never altered.
Once the watch has lost interest in a call, the original is executed, so a hot loop keeps its speed.
"""

from __future__ import annotations
import __future__

import ast
import builtins
import copy
import dis
import operator
import warnings
from contextlib import suppress
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

from nb_durable.locality import is_a
from nb_durable.state.adapters.setting import GONE
from nb_durable.state.setup.calls import is_question
from nb_durable.state.setup.places import ATTRIBUTE, is_spared, peek
from nb_durable.state.setup.scopes import Aliases, NameScope, Resolved, identify, is_users
from nb_durable.state.setup.sketch import Definition, last_name, sketch_of

WATCH = "__nb_durable__"  # a built-in name
USED = "  # used"  # after the text of a callee whose result is not dropped
_EACH = "__nb_durable_item__"
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
_IMPORTS = (ast.Import, ast.ImportFrom)
_LEFT_ALONE = (ast.Lambda, ast.GeneratorExp, ast.Name, ast.Constant)
_OPERATORS = {
    number for name, number in dis.opmap.items() if name.endswith(("_OP", "_CONST", "_INT")) or "_FAST" in name
}
Node = TypeVar("Node", bound=ast.AST)


class Rewriter:
    def __init__(self, aliases: Aliases) -> None:
        self._aliases = aliases
        self._codes: dict[object, CodeType | None] = {}

    def cell(self, statements: list[ast.stmt], scope: NameScope) -> list[ast.stmt]:
        return _Block(self, scope).rewrite(statements)

    def copy(self, function: Any, args: tuple[Any, ...] = (), cls: type | None = None) -> Any:
        """Of a function or class of the user's. It is the same object if that has nothing to watch."""
        if type(function) is MethodType:
            inner = self.copy(function.__func__, (None, *args), type(function.__self__))
            return function if inner is function.__func__ else MethodType(inner, function.__self__)
        if is_a(function, type) and _is_made_plainly(function):
            inner = self.copy(initialise := peek(function, "__init__"), (None, *args), function)
            return function if inner is initialise else partial(_construct, function, inner)
        if type(function) is not FunctionType or not is_users(function.__globals__.get("__name__")):
            return function
        parameters = function.__code__.co_varnames[: function.__code__.co_argcount]
        given = {name: identify(each, {}) for name, each in zip(parameters, args, strict=False) if _may_set_up(each)}
        key = _codes_in(function), cls, *((name, each.place) for name, each in given.items())
        if key not in self._codes:
            self._codes[key] = None  # it may call itself
            owner = None if cls is None else Resolved(cls, is_new=True)
            self._codes[key] = self._compile(Resolved(function, owner=owner), given)
        if not (code := self._codes[key]):
            return function
        made = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, function.__closure__)
        made.__kwdefaults__, made.__qualname__ = function.__kwdefaults__, function.__qualname__
        return made

    def _compile(self, function: Resolved, given: dict[str, Resolved]) -> CodeType | None:
        if not (sketch := sketch_of(function.value)):
            return None
        scope, code = NameScope(sketch, function.value.__globals__, self._aliases, function), function.value.__code__
        scope.assigned |= given
        for node in sketch.acts:
            scope.bind(node)
        definitions: list[Any] = [sketch.definition] if sketch.definition else sketch.lambdas
        for definition in definitions:
            block = _Block(self, scope)
            body = block.rewrite(definition.body) if sketch.definition else block.expression(definition.body)
            # Its file may have been edited since it was loaded.
            if block.calls and _gist(_compiled(definition, code)) == _gist(code):
                return _compiled(_with(definition, body=body), code).replace(co_qualname=code.co_qualname)
        return None


class _Block:
    def __init__(self, rewriter: Rewriter, scope: NameScope) -> None:
        self._rewriter, self._scope = rewriter, scope
        self.calls = 0
        imports = (node for node in scope.sketch.acts if isinstance(node, _IMPORTS))
        self._imported = {
            (alias.asname or alias.name).partition(".")[0]: getattr(node, "module", None) or alias.name
            for node in imports
            for alias in node.names
        }
        self._defined: set[str] = set()  # here, with something to watch

    def rewrite(self, statements: list[Any]) -> list[Any]:
        result = []
        for node, following in zip(statements, [*statements[1:], None], strict=False):
            result.append(self._statement(node))
            is_last_import = isinstance(node, _IMPORTS) and not isinstance(following, _IMPORTS)
            if is_last_import and (following or node.col_offset):
                result.append(_located(ast.Expr(_hook("imported")), node))
        return result

    def _statement(self, node: Any) -> Any:
        if isinstance(node, Definition):
            inner = _Block(self._rewriter, self._scope)
            inner._defined = self._defined
            inner.rewrite(node.body)
            self._defined |= {node.name} if inner.calls else set()
            return node
        if isinstance(node, ast.ClassDef):
            node = _with(node, decorator_list=[part for each in node.decorator_list for part in self._decorator(each)])
            self._defined.discard("__init__")
            node = _with(node, body=self.rewrite(node.body))
            self._defined |= {node.name} if "__init__" in self._defined else set()
            return node
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Lambda):
            if self.expression(node.value.body) is not node.value.body:
                self._defined.update(map(last_name, node.targets))
            return node
        parts: dict[str, object] = {
            name: self.rewrite(block) for name in _BLOCKS if (block := getattr(node, name, None))
        }
        for name in ("value", "test"):
            part = getattr(node, name, None)
            if (watched := self.expression(part, is_dropped=isinstance(node, ast.Expr))) is not part:
                parts[name] = watched
        return _with(node, **parts) if parts else node

    def expression(self, node: Any, *, is_dropped: bool = False) -> Any:
        """The node itself if it has nothing to watch. What may outlive the cell as code is left alone."""
        if type(node) is list:
            items = [self.expression(each) for each in node]
            return node if all(map(operator.is_, items, node)) else items
        if not isinstance(node, ast.AST) or isinstance(node, _LEFT_ALONE):
            return node
        if is_dropped and (loop := _as_loop(node)) and (watched := self.expression(loop.elt)) is not loop.elt:
            return _located(_with(loop, elt=watched), node)
        fields = ((name, part) for name, part in ast.iter_fields(node) if name != "func")
        parts = {name: watched for name, part in fields if (watched := self.expression(part)) is not part}
        node = _with(node, **parts) if parts else node
        if isinstance(node, ast.Call) and (watched := self._call(node, is_dropped=is_dropped)):
            self.calls += 1
            return _located(watched, node)
        return node

    def _may_be_a_librarys(self, node: ast.expr) -> bool:
        is_imported_here = last_name(node.value if isinstance(node, ast.Attribute) else node) in self._imported
        return is_imported_here or _may_set_up(self._scope.resolve(node).value)

    def _decorator(self, node: ast.expr) -> list[ast.expr]:
        """It may register the class where Python cannot see, as `jax.tree_util.register_static` does."""
        is_partial = isinstance(node, ast.Call) and last_name(node.func) == "partial"
        callee = next(iter(getattr(node, "args", ())), node) if is_partial else node
        place = self._scope.resolve(callee).place
        if not isinstance(callee, ast.Name | ast.Attribute) or (place and is_spared(place)):
            return [node]
        parts = _method("end"), _hook("decorator", node), _hook("before_decorator", ast.Constant(ast.unparse(callee)))
        return [_located(each, node) for each in parts]

    def _call(self, call: ast.Call, *, is_dropped: bool) -> ast.expr | None:
        callee, root = self._scope.resolve(call.func), call.func
        while isinstance(root, ast.Attribute | ast.Call):
            root = root.value if isinstance(root, ast.Attribute) else root.func
        name = getattr(root, "id", "")
        is_unloaded = name in self._imported and callee.value is GONE and not is_spared((self._imported[name],))
        is_own = last_name(call.func) in self._scope.sketch.defined or (callable(callee.value) and not callee.place)
        # Which function is called, or what its parameters stand for, is known only then.
        is_indirect = is_own and any(map(self._may_be_a_librarys, call.args))
        is_indirect = is_dropped and (is_indirect or callee.value is partial or type(callee.value) is partial)
        is_indirect &= not callee.place
        if not is_indirect and (
            last_name(call.func) in self._defined or self._rewriter.copy(callee.value) is not callee.value
        ):
            return ast.Call(_hook("copy", call.func), call.args, call.keywords)
        place = callee.place or (self._imported.get(name, "builtins"), (ATTRIBUTE, last_name(call.func)))
        may_set = is_dropped or not (is_question(place) or is_a(callee.value, type))
        # As in `for prepare in steps: prepare()`. An unknown object's methods are too many to look at.
        is_unknown = callee.value is GONE and not (isinstance(call.func, ast.Attribute) or self._scope.function)
        is_unknown &= not hasattr(builtins, last_name(call.func)) and name not in self._imported
        if may_set and (not is_spared(place) if callee.place else is_unloaded or is_unknown or is_indirect):
            text = ast.Constant(ast.unparse(call.func) + USED * (not is_dropped))
            begun = ast.Call(_method("begin"), [text, call.func, *call.args], call.keywords)
            is_off = ast.Compare(begun.args[0], [ast.In()], [_method("unwatched")])
            return ast.IfExp(is_off, call, _hook("end", ast.Call(begun, [], [])))
        return None


def _may_set_up(argument: object) -> bool:
    """Whether it is a library's module or function."""
    place = type(argument) in (ModuleType, FunctionType, BuiltinFunctionType) and identify(argument, {}).place
    return bool(place and not is_spared(place))


def _is_made_plainly(cls: type) -> bool:
    return peek(cls, "__new__") is object.__new__ and peek(type(cls), "__call__") is type.__call__


def _construct(cls: type, initialise: Any, /, *args: Any, **kwargs: Any) -> object:
    __tracebackhide__ = True
    made: object = object.__new__(cls)
    initialise(made, *args, **kwargs)
    return made


def _as_loop(node: ast.AST) -> ast.ListComp | None:
    """`list(map(f, items))` as `[f(each) for each in items]`."""
    match node:
        case ast.Call(ast.Name("list"), [ast.Call(ast.Name("map"), [ast.Name() | ast.Attribute() as function, items])]):
            loop = ast.comprehension(ast.Name(_EACH, ast.Store()), items, [], 0)
            return ast.ListComp(ast.Call(function, [ast.Name(_EACH, ast.Load())], []), [loop])
    return None


def _method(name: str) -> ast.expr:
    return ast.Attribute(ast.Name(WATCH, ast.Load()), name, ast.Load())


def _hook(name: str, *args: ast.expr) -> ast.Call:
    return ast.Call(_method(name), list(args), [])


def _located(node: Node, where: ast.AST) -> Node:
    return ast.fix_missing_locations(ast.copy_location(node, where))


def _with(node: Node, **fields: object) -> Node:
    vars(changed := copy.copy(node)).update(fields)
    return changed


def _compiled(definition: Definition | ast.Lambda, like: CodeType) -> CodeType:
    flags = like.co_flags & __future__.annotations.compiler_flag
    # Within a function that has its free variables, so that it takes the same closure.
    inner = _located(ast.Expr(definition), definition) if isinstance(definition, ast.Lambda) else definition
    outer = _with(ast.parse(f"def _({', '.join(like.co_freevars)}): pass").body[0], body=[inner])
    declared = [] if like.co_name in like.co_freevars else [_located(ast.Global([like.co_name]), definition)]
    vars(outer)["body"][:0] = declared
    with warnings.catch_warnings(action="ignore"):
        module = compile(ast.Module([outer], []), like.co_filename, "exec", flags, dont_inherit=True)
    codes = (each for each in module.co_consts[0].co_consts if isinstance(each, CodeType))
    return next((each for each in codes if each.co_name == like.co_name), module)


def _codes_in(function: FunctionType) -> tuple[CodeType, ...]:
    """Its own, and those of the functions in its closure: one decorator's wrappers all have the same code."""
    codes = [function.__code__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is not bound yet
            codes += [cell.cell_contents.__code__] if type(cell.cell_contents) is FunctionType else []
    return tuple(codes)


def _gist(code: CodeType) -> object:
    """Not the instructions that make a call, which depend on what the whole module imports."""
    operations = [pair for pair in zip(code.co_code[::2], code.co_code[1::2], strict=True) if pair[0] in _OPERATORS]
    constants = [_gist(each) if isinstance(each, CodeType) else repr(each) for each in code.co_consts]
    return code.co_names, code.co_varnames, code.co_freevars, constants, operations, set(code.co_positions())
