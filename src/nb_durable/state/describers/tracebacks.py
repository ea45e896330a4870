"""An exception's traceback, as the places that it passed through. The frames' variables are not kept."""

from __future__ import annotations

import ast
import functools
import linecache
import sys
from itertools import islice
from types import CodeType, FunctionType, TracebackType
from typing import Any

from nb_durable.locality import lines_of_cell


class Trace(tuple[Any, ...]):
    """For each frame: its file, its function's name, its lines and columns, and its source if that is a cell."""

    __slots__ = ()


def trace_of(traceback: TracebackType | None) -> Trace:
    places = []
    while traceback:
        code, line = traceback.tb_frame.f_code, traceback.tb_lineno or 1
        span: Any = next(islice(code.co_positions(), max(traceback.tb_lasti, 0) // 2, None), (None,))
        span = (line, line, 0, 0) if None in span else span
        text = sys.intern("".join(lines_of_cell(code.co_filename) or ()))  # so stored once
        places.append((code.co_filename, code.co_name, *span, text))
        traceback = traceback.tb_next
    return Trace(places)


@functools.lru_cache(maxsize=256)
def _failing_at(file: str, function: str, line: int, end_line: int, column: int, end_column: int) -> CodeType:
    """Of a generator, whose frame does not keep its callers' alive."""
    tree: Any = ast.parse("lambda: (yield undefined)", mode="eval")
    name = tree.body.body.value
    name.lineno, name.end_lineno, name.col_offset, name.end_col_offset = line, end_line, column, end_column
    code: CodeType = compile(tree, file, "eval").co_consts[0]
    return code.replace(co_name=function, co_qualname=function)


def rebuild(trace: Trace) -> TracebackType | None:
    """Only running code makes a frame, so a stand-in fails at each place."""
    traceback = None
    for *place, text in reversed(trace):
        if text:
            linecache.cache.setdefault(place[0], (len(text), None, text.splitlines(keepends=True), place[0]))
        try:
            next(FunctionType(_failing_at(*place), {})())
        except NameError as error:
            made: Any = error.__traceback__
            traceback = TracebackType(traceback, made.tb_next.tb_frame, made.tb_next.tb_lasti, place[2])
    return traceback
