"""The extension in one shell: routes each cell, and says which run the kernel wants and when that has ended.

IPython hands a cell's statements to `run_ast_nodes`, a coroutine. Wrapping that gives a step top-level `await`, `;`,
line numbers and tracebacks exactly as a plain cell has them, which no cell magic could.
"""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from nb_durable.analysis.cells import Cell, Options
from nb_durable.errors import DurableStop, Problem, Refusal
from nb_durable.faults import contained, describe_fault
from nb_durable.joining import choice as joining
from nb_durable.kernel.commands.board import Board
from nb_durable.kernel.commands.magics import Magics
from nb_durable.kernel.notebook import header
from nb_durable.kernel.notebook.following import follow
from nb_durable.kernel.notebook.sources import Sources
from nb_durable.kernel.notebook.state import Notebook
from nb_durable.kernel.outputs.screen import Screen
from nb_durable.kernel.overrides import Overrides
from nb_durable.kernel.routing.clients import Clients
from nb_durable.kernel.routing.endings import Endings
from nb_durable.kernel.routing.failures import error_of, fail
from nb_durable.kernel.routing.ipython_shell import Body, Driver
from nb_durable.plan.forecast import Sight
from nb_durable.plan.planner import Plan, make_plan
from nb_durable.redact import redact, redact_parameters, remember_parameters
from nb_durable.runs.archive import inspect
from nb_durable.runs.model import Status
from nb_durable.runs.parameters import values_in
from nb_durable.session.session import KeyCompleted, Session
from nb_durable.session.subshells import in_subshell, outside_notebook
from nb_durable.settings import Settings, load_settings
from nb_durable.steps.report import remarks

_IPYTHONS = re.compile(
    r"_{1,3}|_i{1,3}|_i?\d+|_[iod]h|_exit_code"
    r"|__(name|doc|package|loader|spec|builtins?|\w*annotat\w*|warningregistry|session|vsc_ipynb_file)__"
)
_loaded: dict[int, Extension] = {}


def load(shell: Any, settings: Settings | None = None) -> Extension:
    if id(shell) not in _loaded:
        _loaded[id(shell)] = Extension(shell, settings)
    return _loaded[id(shell)]


def unload(shell: Any) -> None:
    # A batch command's run outlives `%reload_ext`.
    if id(shell) in _loaded and not _loaded[id(shell)].session.orders.run:
        _loaded.pop(id(shell)).close()


class Extension:
    def __init__(self, shell: Any, given: Settings | None) -> None:
        self.shell = shell
        self.sources = Sources(shell.input_transformer_manager.transform_cell)
        self.notebook = Notebook(shell, self.sources)
        settings = given or load_settings(self.notebook.folder)
        if settings.notebook:
            self.notebook.call(settings.notebook)
        else:
            self.notebook.identify()
        if not given and self.notebook.workspace != self.notebook.folder:
            settings = load_settings(self.notebook.workspace)
        self.session = Session(
            settings,
            shell.user_ns,
            hidden=self._is_ipythons,
            analyse=self.sources.analyse,
            request=self._request_to_join,
            outline=lambda: self.notebook.known,
        )
        self.screen = Screen(shell)
        self.board = Board(self)
        self.endings = Endings(shell, self.session, self.notebook)
        self.session.changed, self.session.store.on_wait = self.board.refresh, self.screen.say
        self.auto, self.on = settings.auto, False
        self.completed: str | None = None  # the run that finished this kernel's key
        self._depth = 0
        asked = self.notebook.request().get("content", {})
        # Some clients keep even the notebook's own cells out of the history.
        self._historyless = not (asked.get("silent") or asked.get("store_history", True))
        self._clients = Clients(self.notebook.request())
        self._closed = False
        self._finish: Callable[[], None] | None = None
        self._result: Any = None
        self._hider = header.Hider(self._is_automagic)
        self._overrides = Overrides()
        self._run_nodes = self._overrides.put(shell, "run_ast_nodes", self._route)
        shell.input_transformers_cleanup.append(self._hider)
        shell.events.register("post_execute", self._after)
        shell.events.register("post_run_cell", self._after_syntax_error)
        self._magics = Magics(self)
        self.switch(settings.journal)

    def switch(self, on: bool) -> None:
        self.on = on
        self.session.switch(on)

    def close(self) -> None:
        self._closed = True
        self._overrides.undo()
        self.shell.input_transformers_cleanup.remove(self._hider)
        self.shell.events.unregister("post_execute", self._after)
        self.shell.events.unregister("post_run_cell", self._after_syntax_error)
        for part in (self._magics, self.board, self.endings, self.screen, self.session):
            part.close()

    def request(self) -> joining.Request:
        follow(notebook := self.notebook, self.session)
        name, headless = notebook.identify() or notebook.stand_in(), notebook.headless
        content, injected = notebook.content(), notebook.parameters if headless else ""
        label, args = joining.parameters_label(injected), redact_parameters(values_in(injected))
        remember_parameters(values_in(injected))
        facts = label, self.session.settings.run_key, args, content, notebook.executed_cells()
        return joining.Request(notebook.workspace, name, headless, *facts)

    def _request_to_join(self) -> joining.Request:
        """The cells are analysed only now, so that loading with nothing to resume is quick."""
        request = self.request()
        self.notebook.outline()
        for cell in self.notebook.joining():
            self.session.edits.note(cell)
        return request

    def plan(self) -> Plan | None:
        """Of the run that this kernel has joined, or would join."""
        session = self.session
        with session.observer.quiet():
            follow(self.notebook, session)
            if attempt := session.attempt:
                with attempt.lock:
                    return make_plan(attempt.archive, self.notebook.outline(), sight=self._sight())
            if session.fresh or not (ref := joining.choose(session.store, session.settings, self.request()).ref):
                return None
            with inspect(ref) as archive:
                return make_plan(archive, self.notebook.outline(), resuming=True, sight=self._sight())

    def _sight(self) -> Sight:
        trail = self.session.trail
        return Sight(trail) if self.notebook.headless else Sight(trail, self.notebook.saved_at)

    def greet(self) -> None:
        """Show the plan if there is something to resume. A fault is only named here: the first step raises it."""
        session, settings = self.session, self.session.settings
        if "google.colab" in sys.modules and not settings.mirror:
            session.notes.append("The journal dies with this Colab machine. Set NB_DURABLE_MIRROR to outlive it.")
        if self.on and self.notebook.name:
            self._offer_plan()

    def _offer_plan(self) -> None:
        session, settings = self.session, self.session.settings
        if session.orders.run:
            return
        try:
            if settings.run_key and (done := joining.choose(session.store, settings, self.request()).completed):
                self._already_done(done)
            elif (plan := self.plan()) and any(row.started for row in plan.rows):
                self.board.greet(plan)
        except Refusal as refusal:
            self.screen.say(str(refusal), loud=True)

    def _already_done(self, run: str) -> None:
        self.completed = run
        text = f'Run {run[:8]} has completed the key "{self.session.settings.run_key}", so nothing executes.'
        self.screen.say(text, loud=True, event="already-completed")

    def _is_ipythons(self, name: str) -> bool:
        shell = self.shell
        own = name in shell.user_ns_hidden and shell.user_ns.get(name) is shell.user_ns_hidden[name]
        return (own and name in ("In", "Out", "exit", "quit", "get_ipython", "open")) or (
            name[:1] == "_" and bool(_IPYTHONS.fullmatch(name)) and (own or name.strip("_") != "")
        )

    def _is_automagic(self, line: str) -> bool:
        word = line.split()[0]
        return word in self.shell.magics_manager.magics["line"] and self.shell.prefilter(line).strip() != line.strip()

    def _is_aside(self, cell: Cell, info: Any) -> bool:
        """A front end's own question, such as a variable explorer's."""
        if cell.options or info.store_history:
            self._historyless = not (info.store_history or info.silent)
            return False
        return bool(info.silent or not (info.cell_id or self._historyless)) and hasattr(self.shell, "kernel")

    def _cell(self, info: Any) -> Cell:
        python = getattr(info, "transformed_cell", None) or self.shell.transform_cell(info.raw_cell)
        return self.sources.cell(info.raw_cell, python)

    async def _route(self, nodes: list[ast.stmt], name: str, interactivity: str = "last_expr", **rest: Any) -> Any:
        result = rest.get("result")

        async def body(part: list[ast.stmt], last: bool) -> bool:
            return bool(await self._run_nodes(list(part), name, interactivity if last else "none", **rest))

        if self._closed or result is None:
            return await body(nodes, True)
        if in_subshell():
            return await self._in_subshell(nodes, body, result)
        self._depth += 1
        try:
            if self._depth == 1:
                self._result = result
                await self._dispatch(nodes, body, result)
                return error_of(result) is not None
            if (frame := self.session.frame) and header.find(result.info.raw_cell.splitlines()) is not None:
                frame.notes.append("a `%%step` inside another cell executes as plain code")
            return await body(nodes, True)
        finally:
            self._depth -= 1
            if not (self._depth or self._closed):  # ours must come after the hook that draws figures
                self.shell.events.unregister("post_execute", self._after)
                self.shell.events.register("post_execute", self._after)

    async def _in_subshell(self, nodes: list[ast.stmt], body: Body, result: Any) -> bool:
        """On a thread of its own, perhaps beside a running cell, whose state it must leave alone."""
        cell, token = self._cell(result.info), outside_notebook.set(True)
        try:
            if cell.options:
                self.screen.say("A subshell is no part of the notebook, so `%%step` executes as plain code here.")
            with self.session.observer.quiet(), self.session.subshells.executing(cell):
                return await body(nodes, True)
        finally:
            outside_notebook.reset(token)

    async def _dispatch(self, nodes: list[ast.stmt], body: Body, result: Any) -> None:
        info, session = result.info, self.session
        cell = self._cell(info)
        if self._is_aside(cell, info):
            session.scope.executing(cell.code)
            self._finish = lambda: session.scope.executed(cell.code)
            await body(nodes, True)
            return
        request = self.notebook.request()
        if self._clients.is_console(request, cell, self.notebook.known, auto=self.auto):
            self._finish = lambda: session.note_outside_code(cell)
            session.scope.executing(cell.code)
            await body(nodes, True)
            return
        session.interrupts.cell_requested(self._clients.sent_at(request))
        self.notebook.executed.append(info.raw_cell)
        self.endings.busy = True
        try:
            driver = self._start(cell, result)
        except KeyCompleted as done:
            self._already_done(done.args[0])
        except (Refusal, KeyboardInterrupt) as error:
            fail(self.shell, result, error)
        except Exception as error:
            await self._without_us(cell, describe_fault(error), nodes, body, result)
        else:
            if driver:
                await driver.run(nodes, body)
            elif not self.completed or cell.ours:
                await body(nodes, True)

    async def _without_us(self, cell: Cell, fault: str, nodes: list[ast.stmt], body: Body, result: Any) -> None:
        """After a failure of our own the cell executes as plain code, unless that could repeat a write."""
        attempt = self.session.attempt
        if cell.options and attempt and attempt.run.wrote:
            message = f"it is unknown whether this step has written before, since {fault}."
            return fail(self.shell, result, DurableStop(Problem.MAY_REPEAT_WRITES, message))
        self.session.notes.append(f"Not recorded: {fault}.")
        await body(nodes, True)
        return None

    def _start(self, cell: Cell, result: Any) -> Driver | None:
        session, driver = self.session, None
        self._finish = lambda: self._end_cell(driver, cell, result)
        if cell.options == Options():  # how a mistyped header reads too, which this raises
            header.options_of(cell.source)
        self.screen.open_cell(record=False)
        if not self.on or self.completed:
            session.scope.executing(cell.code)
            return None
        with session.observer.quiet():
            if self.auto and cell.code and not (cell.options or cell.ours):
                cell = replace(cell, options=Options(), auto=True)
            if cell.options:
                if not (session.attempt or self.notebook.name):
                    self.notebook.identify()
                    self._offer_plan()  # only now is it known which run this is
                follow(self.notebook, session)
                self.notebook.outline()
            cell = self.notebook.place(cell, result.info.cell_id)
            self.notebook.claim_name(cell)
        if self.completed:
            return None
        self.screen.name_displays(cell.key)
        if cell.options and cell.code:
            driver = Driver(self.shell, session, self.screen, cell, result)
        else:
            session.enter_plain(cell, self.screen)
        return driver

    def _after(self) -> None:
        if self._depth or (in_subshell() and self.endings.busy):
            return
        finish = None
        if not in_subshell():
            finish, self._finish = self._finish, None
        if finish:
            with contained(self.screen.say):
                finish()
        else:  # a widget's callback
            self.session.scope.executing(None)
            self.session.scope.executed(None)

    def _end_cell(self, driver: Driver | None, cell: Cell, result: Any) -> None:
        session = self.session
        try:
            if driver:
                driver.finish()
            elif session.frame:
                session.notes += remarks(session.frame)
                if not error_of(result):
                    with contained(session.notes.append):
                        session.frame.audit()
            else:
                session.scope.executed(cell.code)
        except Refusal as refusal:
            fail(self.shell, result, refusal)
        try:
            with session.observer.quiet():
                with contained(session.notes.append):
                    session.leave()
                swallowed = KeyboardInterrupt() if session.interrupts.pending else None
                self.endings.after_cell(swallowed or error_of(result))
                self.board.refresh()
        except Refusal as refusal:
            fail(self.shell, result, refusal)
        self.screen.close_cell()
        while session.notes:
            self.screen.say(redact(session.notes.pop(0)))

    def _after_syntax_error(self, result: Any) -> None:
        """Such a cell never reaches `_route`, but it has failed all the same."""
        if result is None or result is self._result or self._depth or result.success or result.info.silent:
            return
        if in_subshell():
            return
        self.notebook.executed.append(result.info.raw_cell)
        cell = self.sources.cell(result.info.raw_cell)
        with suppress(Refusal):
            if (attempt := self.session.attempt) and cell.options and cell.options.name:
                attempt.event("left", step=cell.key, status=Status.FAILED, error="its code does not parse")
            self.endings.after_cell(error_of(result))
