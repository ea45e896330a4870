"""Binds the engine's session to one IPython shell and its notebook, and keeps the modes that `%durable` sets."""

from __future__ import annotations

import re
from typing import Any

from nb_durable.joining import choice
from nb_durable.joining.request import Request
from nb_durable.kernel.notebook.following import follow
from nb_durable.kernel.notebook.sources import Sources
from nb_durable.kernel.notebook.state import Notebook
from nb_durable.kernel.outputs.screen import IPythonScreen
from nb_durable.plan.forecast import KernelView
from nb_durable.plan.model import Plan
from nb_durable.plan.planner import make_plan
from nb_durable.redact import redact_parameters, remember_parameters
from nb_durable.runs.archive import inspect
from nb_durable.runs.parameters import values_in
from nb_durable.session.session import Session
from nb_durable.settings import Settings, load_settings

_IPYTHONS = re.compile(
    r"_{1,3}|_i{1,3}|_i?\d+|_[iod]h|_exit_code"
    r"|__(name|doc|package|loader|spec|builtins?|\w*annotat\w*|warningregistry|session|vsc_ipynb_file)__"
)


class ShellBinding:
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
        self.screen = IPythonScreen(shell)
        self.session.store.on_wait = self.screen.say
        self.auto, self.on = settings.auto, False
        self.completed: str | None = None  # the run that finished this kernel's key
        self.switch(settings.journal)

    def switch(self, on: bool) -> None:
        self.on = on
        self.session.switch(on)

    def turn_on_auto_mode(self) -> None:
        self.auto = True

    def key_completed(self, run: str | None) -> None:
        """While there is such a run, nothing executes."""
        self.completed = run
        if run:
            text = f'Run {run[:8]} has completed the key "{self.session.settings.run_key}", so nothing executes.'
            self.screen.say(text, loud=True, event="already-completed")

    def request(self) -> Request:
        follow(notebook := self.notebook, self.session)
        name, headless = notebook.identify() or notebook.stand_in(), notebook.headless
        content, injected = notebook.content(), notebook.parameters if headless else ""
        label, args = choice.parameters_label(injected), redact_parameters(values_in(injected))
        remember_parameters(values_in(injected))
        facts = label, self.session.settings.run_key, args, content, notebook.executed_cells()
        return Request(notebook.workspace, name, headless, *facts)

    def _request_to_join(self) -> Request:
        """The cells are analysed only now, so that loading with nothing to resume is quick."""
        request = self.request()
        self.notebook.outline()
        for cell in self.notebook.joining():
            self.session.edits.note(cell)
        return request

    def plan(self) -> Plan | None:
        """Of the run that this kernel has joined, or would join."""
        session, notebook = self.session, self.notebook
        with session.observer.quiet():
            follow(notebook, session)
            if attempt := session.attempt:
                with attempt.lock:
                    return make_plan(attempt.archive, notebook.outline(), view=self._view())
            if session.fresh or not (ref := choice.choose(session.store, session.settings, self.request()).ref):
                return None
            with inspect(ref) as archive:
                return make_plan(archive, notebook.outline(), resuming=True, view=self._view())

    def _view(self) -> KernelView:
        passed = self.session.position
        return KernelView(passed) if self.notebook.headless else KernelView(passed, self.notebook.saved_at)

    def _is_ipythons(self, name: str) -> bool:
        shell = self.shell
        own = name in shell.user_ns_hidden and shell.user_ns.get(name) is shell.user_ns_hidden[name]
        return (own and name in ("In", "Out", "exit", "quit", "get_ipython", "open")) or (
            name[:1] == "_" and bool(_IPYTHONS.fullmatch(name)) and (own or name.strip("_") != "")
        )
