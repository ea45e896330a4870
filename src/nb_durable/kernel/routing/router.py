"""Takes each piece of code that IPython is about to execute, and hands the notebook's cells to the engine.

IPython gives a cell's statements to `run_ast_nodes`, a coroutine. Wrapping that gives a step top-level `await`, `;`,
line numbers and tracebacks exactly as a plain cell has them, which no cell magic could.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

from nb_durable.analysis.cells import Cell, Options
from nb_durable.errors import DurableStop, Problem, Refusal
from nb_durable.faults import contained, describe_fault
from nb_durable.inside.calls.log import CallLog
from nb_durable.inside.context import CallContext
from nb_durable.kernel.binding import ShellBinding
from nb_durable.kernel.commands.board import Board
from nb_durable.kernel.notebook import header
from nb_durable.kernel.notebook.following import follow
from nb_durable.kernel.routing.clients import Clients
from nb_durable.kernel.routing.endings import Endings
from nb_durable.kernel.routing.ipython_shell import IPythonShell, error_of
from nb_durable.patching import Patcher
from nb_durable.redact import redact
from nb_durable.runs import records
from nb_durable.runs.records import Status
from nb_durable.session.session import KeyCompleted
from nb_durable.session.subshells import in_subshell, outside_notebook
from nb_durable.steps.execution import StepExecution
from nb_durable.steps.plain import PlainExecution
from nb_durable.steps.rehearsed import RehearsedStep
from nb_durable.steps.shell import CellExecution


class Router:
    def __init__(self, binding: ShellBinding, board: Board, endings: Endings) -> None:
        self._binding, self._board, self._endings = binding, board, endings
        self._shell, self._session, self._notebook = binding.shell, binding.session, binding.notebook
        self._clients = Clients(self._notebook.request())
        self._depth = 0  # a cell may execute others, as `%run` does
        self._closed = False
        self._finish: Callable[[], None] | None = None  # to call after IPython's own hooks
        self._placed: Cell | None = None  # the executing cell, as the engine got it
        self._routed: Any = None  # the last result that came this way
        self._session.scope.setup.quiet = self._session.observer.quiet
        self._hider = header.Hider(self._is_automagic)
        self._patcher = Patcher()
        self._run_nodes = self._patcher.put(self._shell, "run_ast_nodes", self._route)
        self._shell.input_transformers_cleanup.append(self._hider)
        self._shell.events.register("post_execute", self._after)
        self._shell.events.register("post_run_cell", self._after_syntax_error)

    def close(self) -> None:
        self._closed = True
        self._patcher.undo()
        self._shell.input_transformers_cleanup.remove(self._hider)
        self._shell.events.unregister("post_execute", self._after)
        self._shell.events.unregister("post_run_cell", self._after_syntax_error)
        if CallContext.executing:  # the cell that unloads the extension
            CallContext.executing.close()

    def _is_automagic(self, line: str) -> bool:
        shell, word = self._shell, line.split()[0]
        return word in shell.magics_manager.magics["line"] and shell.prefilter(line).strip() != line.strip()

    async def _route(self, nodes: list[ast.stmt], name: str, interactivity: str = "last_expr", **rest: Any) -> Any:
        if self._closed or (result := rest.get("result")) is None:
            return await self._run_nodes(nodes, name, interactivity, **rest)

        async def run(part: list[ast.stmt], last: bool) -> object:
            with nullcontext(part) if in_subshell() else self._session.scope.setup.watching(part) as watched:
                return await self._run_nodes(
                    watched, name, interactivity if last or interactivity == "all" else "none", **rest
                )

        shell = IPythonShell(self._shell, self._binding.screen, result, nodes, run)
        if in_subshell():
            await self._run_in_subshell(self._cell(result.info), shell)
        elif self._depth:
            if CallContext.executing and header.find(result.info.raw_cell.splitlines()) is not None:
                CallContext.executing.notes.add("a `%%step` inside another cell executes as plain code")
            await shell.run(nodes)
        else:
            self._depth, self._routed = 1, result
            try:
                await self._dispatch(result.info, shell)
            finally:
                self._depth = 0
                if not self._closed:  # ours must come after the hook that draws figures
                    self._shell.events.unregister("post_execute", self._after)
                    self._shell.events.register("post_execute", self._after)
        return shell.error is not None

    def _cell(self, info: Any) -> Cell:
        python = getattr(info, "transformed_cell", None) or self._shell.transform_cell(info.raw_cell)
        return self._binding.sources.cell(info.raw_cell, python)

    async def _run_in_subshell(self, code: Cell, shell: IPythonShell) -> None:
        """On a thread of its own, perhaps beside a running cell, whose state it must leave alone."""
        token = outside_notebook.set(True)
        try:
            if code.options:
                shell.screen.say("A subshell is no part of the notebook, so `%%step` executes as plain code here.")
            with self._session.observer.quiet(), self._session.subshells.executing(code):
                await shell.run(shell.statements)
        finally:
            outside_notebook.reset(token)

    async def _dispatch(self, info: Any, shell: IPythonShell) -> None:
        session, cell, request = self._session, self._cell(info), self._notebook.request()
        self._binding.widget_values.before_code()
        if request and self._clients.is_inspection(cell, info):
            self._finish = lambda: session.scope.executed(cell.code)
        elif self._clients.is_console(request, cell, self._notebook.known, auto=self._binding.auto):
            self._finish = lambda: self._end_console_code(cell)
        else:
            session.interrupts.cell_requested(self._clients.sent_at(request))
            self._notebook.note_executed(info.raw_cell)
            return await self._run_cell(cell, info, shell)
        session.scope.executing(cell.code)
        return await shell.run(shell.statements)

    def _end_console_code(self, code: Cell) -> None:
        self._session.note_outside_code(code)
        with self._session.observer.quiet():
            self._binding.tracer.before_cell(code)
            self._binding.tracer.after_cell(code, None, failed=False)
        self._board.refresh()

    async def _run_cell(self, cell: Cell, info: Any, shell: IPythonShell) -> None:
        execution, attempt, self._placed = None, self._session.attempt, None
        self._endings.before_cell()
        self._finish = lambda: self._end_cell(execution, cell, shell)
        try:
            execution = self._start(cell, info, shell)
        except KeyCompleted as done:
            return self._binding.key_completed(done.args[0])
        except (Refusal, KeyboardInterrupt) as error:
            return shell.fail(error)
        except Exception as error:  # a failure of our own: it executes as plain code, unless that could repeat a write
            if cell.options and (attempt := self._session.attempt or attempt) and attempt.run.wrote:
                message = f"it is unknown whether this step has written before, since {describe_fault(error)}."
                return shell.fail(DurableStop(Problem.MAY_REPEAT_WRITES, message))
            self._session.notes.append(f"Not recorded: {describe_fault(error)}.")
        if execution:
            await execution.run()
        elif not self._binding.completed or cell.ours:
            await shell.run(shell.statements)
        return None

    def _start(self, cell: Cell, info: Any, shell: IPythonShell) -> CellExecution | None:
        """None: the engine has no part in this cell."""
        binding, session, notebook = self._binding, self._session, self._notebook
        if cell.options == Options():  # how a mistyped header reads too, which this raises
            header.options_of(cell.source)
        shell.screen.open_cell(record=False)
        if not binding.on or binding.completed:
            session.scope.executing(cell.code)
            return None
        with session.observer.quiet():
            if binding.auto and cell.code and not (cell.options or cell.ours):
                cell = replace(cell, options=Options(), auto=True)
            if cell.options:
                if not (session.attempt or notebook.name):
                    notebook.identify()
                    self._board.offer_plan()  # only now is it known which run this is
                follow(notebook, session)
                notebook.outline()
            cell = notebook.place(cell, info.cell_id)
            notebook.claim_name(cell)
            with contained(session.notes.append):
                binding.tracer.before_cell(cell)
        if binding.completed:
            return None
        shell.screen.name_displays(cell.key)
        step = RehearsedStep if session.rehearsal else StepExecution
        execution = (step if cell.options and cell.code else PlainExecution)(session, cell, shell)
        with session.observer.quiet():
            binding.tracer.catch_up()  # a step has just joined the run
        self._placed = cell
        return execution

    def _after(self) -> None:
        if self._depth or (in_subshell() and self._endings.busy):
            return
        if self._finish and not in_subshell():
            finish, self._finish = self._finish, None
            with contained(self._binding.screen.say):
                finish()
        else:  # a widget's callback
            self._session.scope.executing(None)
            self._session.scope.executed(None)

    def _end_cell(self, execution: CellExecution | None, cell: Cell, shell: IPythonShell) -> None:
        session = self._session
        calls = CallContext.executing.parts.get(CallLog) if CallContext.executing else None
        try:
            if execution:
                execution.finish()
                self._trace(shell, calls.replayed if calls else 0)
            else:
                session.scope.executed(cell.code)
        except Refusal as refusal:
            shell.fail(refusal)
        try:
            with session.observer.quiet():
                self._endings.after_cell(KeyboardInterrupt() if session.interrupts.pending else shell.error)
                self._board.refresh()
        except Refusal as refusal:
            shell.fail(refusal)
        shell.screen.close_cell()
        while session.notes:
            shell.screen.say(redact(session.notes.pop(0)))

    def _trace(self, shell: IPythonShell, calls: int) -> None:
        session, tracer, cell = self._session, self._binding.tracer, self._placed
        if cell is None or self._closed:
            return
        with session.observer.quiet(), contained(session.notes.append):
            step = session.attempt.run.steps.get(cell.key) if session.attempt and cell.options else None
            afresh = cell.key in tracer.executed and not (step and step.replayed)
            tracer.after_cell(cell, session.position.cells[-1], failed=shell.error is not None, calls=calls)
            session.notes += self._binding.widget_values.after_cell(cell, shell.screen.widgets.made(), afresh=afresh)

    def _after_syntax_error(self, result: Any) -> None:
        """Such a cell never reaches `_route`, but it has failed all the same."""
        if result is None or result is self._routed or self._depth or in_subshell():
            return
        if result.success or result.info.silent:
            return
        self._notebook.note_executed(result.info.raw_cell)
        cell = self._binding.sources.cell(result.info.raw_cell)
        with suppress(Refusal):
            if (attempt := self._session.attempt) and cell.options and cell.options.name:
                attempt.write(records.Left(step=cell.key, status=Status.FAILED, error="its code does not parse"))
            self._endings.after_cell(error_of(result))
