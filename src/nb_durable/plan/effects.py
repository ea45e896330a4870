"""What each top-level statement of a cell may do to the notebook's values, judged from its code alone."""

from __future__ import annotations

import ast
import builtins
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from nb_durable.analysis import Code, analyse
from nb_durable.analysis.cells import Cell

_LOOKING = frozenset({*dir(builtins), "display"}) - {"setattr", "delattr", "next", "exec", "eval", "open", "input"}
_LOOKING -= {"id", "hash"}  # which differ between processes
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_WORD = re.compile(r"[\w.-]+")
_MOST_WORDS = 50


class DottedCall(NamedTuple):
    root: str  # `np`, in `np.random.seed(0)`
    path: str  # `.random.seed`
    has_arguments: bool
    is_used: bool  # its value is


@dataclass(frozen=True, eq=False)
class StatementEffects:
    code: Code
    constant: str | None  # it only binds names to this number or text
    imports: dict[str, str]  # name -> what it is bound to, dotted
    calls: frozenset[DottedCall]
    acts: bool  # it may change, in place, any value that it reads
    sets_up: frozenset[str]  # the names that it assigns into, or calls for the effect alone
    words: frozenset[str]  # of its strings, which may name files or environment variables
    defers: bool  # it makes functions, which do all this when they are called
    only_defines: bool


@lru_cache(maxsize=4096)
def effects_of(python: str, code: Code) -> list[StatementEffects]:
    """`code` is that of the whole cell."""
    body = ast.parse(python).body
    return [_effects(node, code if len(body) == 1 else analyse(ast.unparse(node), str)) for node in body]


def may_change(cell: Cell) -> list[str]:
    """The variables that it binds, and those that it reads where it does more than look."""
    found = effects_of(cell.python, cell.code) if cell.code else ()
    names = {name for each in found for name in (*each.code.binds, *(each.code.reads if each.acts else ()))}
    return sorted(names - _LOOKING - {"get_ipython"})


def may_set_up(cell: Cell) -> bool:
    """Whether it assigns into anything, or calls anything for the effect alone."""
    return any(each.sets_up - _LOOKING for each in effects_of(cell.python, cell.code)) if cell.code else False


def _effects(statement: ast.stmt, code: Code) -> StatementEffects:
    imports: dict[str, str] = {}
    calls, sets_up, words = set[DottedCall](), set[str](), set[str]()
    discarded: set[ast.AST] = set()
    acts = defers = False
    for node in ast.walk(statement):
        match node:
            case ast.Constant(value=str(text)) if len(words) < _MOST_WORDS:
                words.update(_WORD.findall(text[:500]))
            case ast.Call(func=callee, args=args, keywords=keywords):
                if not (isinstance(callee, ast.Name) and callee.id in _LOOKING):
                    calls.add(DottedCall(*_dotted(callee), bool(args or keywords), node not in discarded))
            case ast.Expr(value=ast.Call(func=callee) as call):
                discarded.add(call)
                sets_up.add(_dotted(callee)[0])
            case ast.Subscript(ctx=ast.Store() | ast.Del()) | ast.Attribute(ctx=ast.Store() | ast.Del()):
                acts = True
                sets_up.add(_dotted(node)[0])
            case ast.AugAssign():
                acts = True
            case ast.Import(names=aliases):
                for alias in aliases:
                    top = alias.name.partition(".")[0]
                    imports[alias.asname or top] = alias.name if alias.asname else top
            case ast.ImportFrom(module=module, names=aliases):
                imports |= {alias.asname or alias.name: f"{module}.{alias.name}" for alias in aliases}
            case ast.Lambda() | ast.GeneratorExp() | ast.FunctionDef() | ast.AsyncFunctionDef():
                defers = True
    only_defines = isinstance(statement, _DEFINITIONS) and not statement.decorator_list
    found = frozenset(calls), acts or bool(calls), frozenset(sets_up), frozenset(words)
    return StatementEffects(code, _constant(statement), imports, *found, defers, only_defines)


def _dotted(node: ast.expr) -> tuple[str, str]:
    path = ""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        path = f".{node.attr}{path}" if isinstance(node, ast.Attribute) else path
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else "", path


def _constant(statement: ast.stmt) -> str | None:
    match statement:
        case (
            ast.Assign(targets=[ast.Name()], value=value) | ast.AnnAssign(target=ast.Name(), value=ast.expr() as value)
        ):
            if isinstance(value, ast.Constant):
                return ast.unparse(ast.Constant(value.value))
    return None
