"""What a library's source does with an attribute of its object. Its name alone does not tell whether it is data."""

from __future__ import annotations

import ast
import inspect
import re
import sys
import textwrap
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from nb_durable import locality

# One use: the attribute, and the nodes around it up to its statement.
Use = list[ast.AST]

# The language calls other special methods unnamed. These ones decide no result.
_UPKEEP = re.compile(r"__(?:(?:post_)?init|new|del|repr|hash|eq|[gs]etstate|reduce(?:_ex)?|(?:deep)?copy)__").fullmatch
_names_a_log = re.compile(r"debug|info|warn|warning|error|exception|log").fullmatch
_names_waiting = re.compile(r"(?i)sleep|wait|delay|deadline|connect|urlopen|attempt|tries|timeout|retr[yi]").search


def computes_with(
    holders: Iterable[type], attribute: str, mentioned: Collection[str] | None, is_idle: Callable[[Use], bool]
) -> bool:
    """Whether code that names `mentioned`, or else any code, may come to a use of the attribute that is not idle.

    `holders` are the classes of the object that has it, and of those around that.
    """
    first, *outer = holders
    names = {attribute, attribute.lstrip("_")}  # a property may stand before it
    readers = [(name, code) for name, code in _functions(first) if not names.isdisjoint(_names_in(code))]
    if readers and mentioned is not None:
        called = _called([each for cls in (first, *outer) for each in _functions(cls)], mentioned)
        readers = [each for each in readers if each[0] in called]
    codes = (code for name, code in readers if not _UPKEEP(name))
    return any(use is None or not (_only_shows(use) or is_idle(use)) for code in codes for use in _uses(code, names))


def only_looks_up(use: Use) -> bool:
    """A name serves as a key."""
    match use[1]:
        case ast.Subscript(slice=key) | ast.Call(func=ast.Attribute(attr="get" | "pop" | "setdefault"), args=[key, *_]):
            return key is use[0]
    return isinstance(use[1], ast.Dict) and use[0] in use[1].keys


def only_times(use: Use) -> bool:
    """A reading of the clock tells how long it has been."""
    return any(isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub | ast.Add) for node in use[1:3])


def only_waits(use: Use) -> bool:
    """A timeout is handed on as one, or a number of retries bounds a loop. In a dict it may be part of a request."""
    if any(isinstance(node, ast.Dict) or _label(node) == "dict" for node in use):
        return False
    return isinstance(use[-1], ast.For | ast.While) or any(_names_waiting(_label(node)) for node in use[1:])


@lru_cache(maxsize=256)
def starts_empty(cls: Any, attribute: str) -> bool:
    """Whether a container is one that the object fills as it goes, and not one that it is given."""
    for code in (code for name, code in _functions(cls) if name == "__init__" and attribute in _names_in(code)):
        for use in _uses(code, {attribute}, ast.Store):
            targets = use[1].elts if use and isinstance(use[1], ast.Tuple) else None
            value: Any = use and getattr(use[-1], "value", None)
            if use and targets and isinstance(value, ast.Tuple):
                value = value.elts[targets.index(use[0])]  # type: ignore[arg-type]
            if not (value and re.fullmatch(r"\[\]|[\w.]+\(\)", ast.unparse(value))):
                return False
        if any(_uses(code, {attribute})):
            return False
    return True


def _only_shows(use: Use) -> bool:
    """It is tested, logged or raised, or returned as it is, and so would be seen in a result."""
    if isinstance(use[1], ast.Compare | ast.Return | ast.If) or isinstance(use[-1], ast.Raise):
        return True
    return any(isinstance(node, ast.Call) and _names_a_log(_label(node)) for node in use)


def _label(node: ast.AST) -> str:
    """What a call, an argument or the target of an assignment is called."""
    match node:
        case ast.Call(func=inner) | ast.Assign(targets=[inner]) | ast.AnnAssign(target=inner):
            return _label(inner)
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.keyword(arg=str(name)):
            return name
    return ""


@lru_cache(maxsize=256)
def _functions(cls: type) -> list[tuple[str, CodeType]]:
    """Its methods and properties, and the functions of its module."""
    tables = [*map(vars, cls.__mro__), locality.attributes_of(sys.modules.get(cls.__module__))]
    found = []
    for name, member in (item for table in tables for item in list(table.items())):
        if locality.is_a(member, property | staticmethod | classmethod):
            member = member.fget if locality.is_a(member, property) else member.__func__
        if type(member) is FunctionType and type(member := inspect.unwrap(member)) is FunctionType:
            found.append((name, member.__code__))
    return found


@lru_cache(maxsize=4096)
def _names_in(code: CodeType) -> frozenset[str]:
    return frozenset(code.co_names).union(*(_names_in(each) for each in code.co_consts if type(each) is CodeType))


def _called(functions: list[tuple[str, CodeType]], mentioned: Collection[str]) -> set[str]:
    """The names that these lead to, through any of the functions that bears one."""
    called = {*mentioned, *(name for name, _ in functions if name.startswith("__") and not _UPKEEP(name))}
    while reached := [code for name, code in functions if name in called]:
        functions = [each for each in functions if each[0] not in called]
        called.update(*map(_names_in, reached))
    return called


def _uses(code: CodeType, names: Collection[str], context: type = ast.Load) -> Iterator[Use | None]:
    """None stands for those of a function that has no source."""
    if (found := _attributes_in(code, code.co_filename)) is None:
        yield None
    for name, kind, use in found or ():
        if name in names and kind is context:
            yield use


@lru_cache(maxsize=256)
def _attributes_in(code: CodeType, file: str) -> list[tuple[str, type, Use]] | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            pending: list[Use] = [[ast.parse(textwrap.dedent(inspect.getsource(code)))]]
    except (OSError, SyntaxError):
        return None
    for path in pending:  # grows as it is read
        for child in ast.iter_child_nodes(path[0]):
            pending.append([child] if isinstance(child, ast.stmt) else [child, *path])
    return [(node.attr, type(node.ctx), path) for path in pending if isinstance(node := path[0], ast.Attribute)]
