"""The usual pandas loops, which fill in a frame while they go over it:

    for i, row in df.iterrows():
        df.loc[i, "label"] = ask(row.text)

A loop may not otherwise change what its items come from. In these, the change cannot reach the items that are yet
to come: it is to the loop's own row, or to another column, or the items are the copies that `groupby` makes.
"""

from __future__ import annotations

import ast
import gc
import sys
from typing import Any

from nb_durable.analysis.points import Point
from nb_durable.analysis.usage import globals_behind
from nb_durable.inside.checkpoints.layouts import Layout, passes_items_on

_LOOKING = ("shape", "to_csv", "to_excel", "to_feather", "to_json", "to_parquet", "to_pickle")
_UNCHANGING_CELLS = ("string", "bytes", "empty", "boolean", "integer", "floating", "date", "datetime", "decimal")


def parts_used(loop: Point, name: str, value: Any) -> object:
    """Of a frame whose columns or index are all that the loop's head uses: those. Any other value is used whole."""
    parts: dict[ast.AST, object] = {}
    for node in ast.walk(loop.head.iter) if _is_frame(value) else ():
        match node:
            case ast.Subscript(ast.Name(used) as frame, ast.Constant(key)) if used == name and key in value.columns:
                parts[frame] = value[key]
            case ast.Attribute(ast.Name(used) as frame, key) if used == name:
                if key == "index" or (key in value.columns and not hasattr(type(value), key)):
                    parts[frame] = getattr(value, key)
            case ast.Call(ast.Name("len"), [ast.Name(used) as frame]) if used == name:
                parts[frame] = len(value)
    return list(parts.values()) if parts and len(parts) == loop.head_names.count(name) else value


def layout_of(loop: Point, namespace: dict[str, Any]) -> Layout | None:
    """For a loop that is given a frame's rows or groups just as they were at its start."""
    call, target = loop.head.iter, loop.head.target
    while isinstance(call, ast.Call) and call.args and passes_items_on(ast.unparse(call.func), namespace):
        if ast.unparse(call.func) == "enumerate":
            target = target.elts[-1] if isinstance(target, ast.Tuple) else None
        call = call.args[0]
    match call:
        case ast.Call(ast.Attribute(ast.Name(name), "iterrows"), [], []) if isinstance(target, ast.Tuple):
            label = ast.unparse(target.elts[0])
        case ast.Call(ast.Attribute(ast.Name(name), "itertuples"), [], []) if isinstance(target, ast.Name):
            label = f"{target.id}.Index"
        case ast.Call(ast.Attribute(ast.Name(name), "groupby")) if _has_only_literals(call):
            label = ""
        case _:
            return None
    frame: Any = namespace.get(name)
    if not _has_separate_rows(frame):
        return None
    body = ast.parse(loop.body_source)
    names = {node.id for node in ast.walk(body) if isinstance(node, ast.Name)}
    others = list(map(namespace.get, globals_behind(names - {name}, namespace)))
    if any(each is frame for each in (*others, *gc.get_referents(*others))):
        return None
    if label and not _keeps_to_its_row(body, name, label):
        return None
    return "frame", [], frame.copy(deep=not _copies_on_write()) if name in names else frame, name, ast.unparse(call)


def _copies_on_write() -> bool:
    return int(sys.modules["pandas"].__version__.partition(".")[0]) >= 3


def _is_frame(value: object) -> bool:
    return "pandas" in sys.modules and type(value) is sys.modules["pandas"].DataFrame


def _has_only_literals(call: ast.Call) -> bool:
    parts = (part for argument in (*call.args, *call.keywords) for part in ast.walk(argument))
    return all(isinstance(part, ast.Constant | ast.List | ast.keyword | ast.Load) for part in parts)


def _has_separate_rows(frame: Any) -> bool:
    """Whether no row shares anything with another, or with the item that stands for it."""
    if not (_is_frame(frame) and frame.index.is_unique):
        return False
    pandas = sys.modules["pandas"]
    is_copied = _copies_on_write() or frame.dtypes.nunique() > 1
    columns = (column for _, column in frame.items() if column.dtype == object)
    return is_copied and all(pandas.api.types.infer_dtype(column) in _UNCHANGING_CELLS for column in columns)


def _keeps_to_its_row(body: ast.Module, name: str, label: str) -> bool:
    harmless: set[ast.AST] = set()
    for node in ast.walk(body):
        match node:
            case ast.Name(bound, ast.Store()) if bound == label.partition(".")[0]:
                return False
            case ast.Subscript(ast.Attribute(frame, "loc" | "at"), ast.Tuple([row, _])) if ast.unparse(row) == label:
                harmless.add(frame)
            case ast.Call(ast.Name("len"), [frame]):
                harmless.add(frame)
            case ast.Attribute(frame, attribute) if attribute in _LOOKING:
                harmless.add(frame)
    return all(node in harmless for node in ast.walk(body) if isinstance(node, ast.Name) and node.id == name)
