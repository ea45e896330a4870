"""Proves that the code which runs between recorded calls cannot change a value.

Code can change only what it can reach, and it can come to reach more only through the result of a recorded call. So
the proof is made once for a stretch of the cell, and stands until a result turns out to hold a part of the value.
"""

from __future__ import annotations

import ast
import asyncio
import inspect
import sys
from collections.abc import Iterator
from functools import cached_property
from types import FrameType
from typing import Any

from nb_durable.analysis import analyse_function
from nb_durable.inside.calls.references import References, is_users_scope
from nb_durable.inside.context import CallContext
from nb_durable.inside.value_traits import is_recorded

_DECORATOR, _ENTRANCES = f"{__package__}.decorator", ("call", "call_async", "make")  # below them runs a recorded call


class Stretch:
    """One top-level statement while it executes or, with no statements, a `map` over a collection."""

    def __init__(self, context: CallContext, statements: list[ast.stmt]) -> None:
        self._context, self.statements, self._namespace = context, statements, context.session.namespace
        self._passed: list[object] = []  # variables that the statements hand to recorded calls

    def isolates(self, value: object, parts: References, *, argument: bool) -> bool:
        if self._reached.overlaps(parts):
            return False
        # An argument that no variable leads to may belong to a generator, which is nowhere to be seen.
        return not (argument and self.statements) or id(value) in References(self._namespace, self._passed).mutable

    @cached_property
    def _reached(self) -> References:
        """All that the statements can reach, and with them the user's functions that are under way in any thread."""
        reached, cell = References(self._namespace), cell_frame(self._context)
        source = "\n".join(ast.unparse(self._between_calls(each)) for each in self.statements)
        reached.add_code(self._context.session.analyse(source), self._namespace)
        for frame in self._frames_outside_calls():
            code = frame.f_code
            if code.co_flags & inspect.CO_OPTIMIZED:
                reached.add(frame.f_locals.values())
            # The statement's own comprehensions and lambdas are in its source.
            if not (cell and code.co_filename == cell.f_code.co_filename and code.co_name.startswith("<")):
                reached.add_code(analyse_function(code), frame.f_globals)
        return reached

    def _between_calls(self, original: ast.stmt) -> ast.AST:
        """A copy without what runs only before the first call or after the last, and without the calls' variables."""
        statement: ast.AST = ast.parse(ast.unparse(original)).body[0]
        if len(self.statements) == 1:
            match statement:
                case ast.Assign([target], value) if not any(isinstance(each, ast.Call) for each in ast.walk(target)):
                    statement = value
            match statement:
                case ast.For() as loop:
                    self._drop_lengths(loop)
                case ast.ListComp(generators=[first, *_]) | ast.DictComp(generators=[first, *_]):
                    self._drop_lengths(first)
        nodes = list(ast.walk(statement))
        bound = {each.id for each in nodes if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Load)}
        bound |= {each.arg for each in nodes if isinstance(each, ast.arg)}
        for call in nodes:
            if isinstance(call, ast.Call) and (names := self._recorded_callee(call.func)) and names[0].id not in bound:
                for name in (*names, *call.args, *(each.value for each in call.keywords if each.arg)):
                    if isinstance(name, ast.Name) and name.id not in bound:
                        self._passed.append(self._namespace.get(name.id))
                        name.id = "None"
        return statement

    def _drop_lengths(self, loop: ast.For | ast.comprehension) -> None:
        """`range(len(table))` keeps nothing of the table."""
        for node in ast.walk(loop.iter):
            match node:
                case ast.Call(ast.Name("len"), [ast.Name()]) if "len" not in self._namespace:
                    node.args = []

    def _recorded_callee(self, callee: ast.expr) -> list[ast.Name]:
        """The variable in `ask(…)` or `agent.ask(…)`, if that is a recorded function."""
        match callee:
            case ast.Name(name) if is_recorded(self._namespace.get(name)):
                return [callee]
            case ast.Attribute(ast.Name(name) as owner, method):
                if is_recorded(inspect.getattr_static(self._namespace.get(name), method, None)):
                    return [owner]
        return []

    def _frames_outside_calls(self) -> Iterator[FrameType]:
        threads = sys._current_frames()
        if not self.statements:  # the thread that is in the `map` waits for it
            del threads[self._context.caller.thread]
        stacks = [[*_callers(frame)][::-1] for frame in threads.values()]
        if self.statements and (task := self._context.caller.task):
            stacks += ([*_awaited(each)] for each in asyncio.all_tasks(task.get_loop()))
        for stack in stacks:
            for frame in stack:
                if frame.f_globals.get("__name__") == _DECORATOR and frame.f_code.co_name in _ENTRANCES:
                    break
                if is_users_scope(frame.f_globals, self._namespace):
                    yield frame


def cell_frame(context: CallContext) -> FrameType | None:
    """That of the cell's top-level code, whether it is running or waits at an `await`."""
    caller, namespace = context.caller, context.session.namespace
    running = [*_callers(sys._current_frames().get(caller.thread))][::-1]
    for frames in (running, _awaited(caller.task)):
        for frame in frames:
            if frame.f_globals is namespace and not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
                return frame
    return None


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _awaited(task: asyncio.Task[Any] | None) -> Iterator[FrameType]:
    coroutine: Any = task and task.get_coro()
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await
