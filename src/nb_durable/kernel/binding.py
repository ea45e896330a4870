"""Binds the engine's session to one IPython shell and its notebook, and keeps the modes that `%durable` sets."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from nb_durable.joining import choice
from nb_durable.joining.request import Request
from nb_durable.kernel.notebook.following import follow
from nb_durable.kernel.notebook.sources import Sources
from nb_durable.kernel.notebook.state import Notebook
from nb_durable.kernel.notebook.tracing import Tracer
from nb_durable.kernel.outputs.screen import IPythonScreen
from nb_durable.kernel.outputs.widget_values import WidgetValues
from nb_durable.redact import redact_parameters, remember_parameters
from nb_durable.runs.archive import Archive, inspect
from nb_durable.runs.parameters import values_in
from nb_durable.session.session import Session
from nb_durable.settings import Settings, load_settings

if TYPE_CHECKING:  # the planner is imported only once there is a run to plan
    from nb_durable.plan.forecast import KernelView
    from nb_durable.plan.model import Plan
from nb_durable.state.storage.load import no_collection

_IPYTHONS = re.compile(
    r"_{1,3}|_i{1,3}|_i?\d+|_[iod]h|_exit_code"
    r"|__(name|doc|package|loader|spec|builtins?|\w*annotat\w*|warningregistry|session|vsc_ipynb_file)__"
)


class ShellBinding:
    def __init__(self, shell: Any, given: Settings | None) -> None:
        self.shell = shell
        self.environment = dict(os.environ)  # before the cells, and their libraries, set any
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
        self.tracer = Tracer(self.session, self.notebook, self._look)
        self.widget_values = WidgetValues(self.session, self.tracer, shell, self.screen)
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

    def plan(self, earlier: KernelView | None = None) -> Plan | None:
        """Of the run that this kernel has joined, or would join. What `earlier` found on servers is not asked again."""
        session, notebook = self.session, self.notebook
        with session.observer.quiet(), no_collection():
            follow(notebook, session)
            with self._look() as archive:
                if archive is None:
                    return None
                from nb_durable.plan.planner import make_plan

                notebook.outline()
                self.tracer.catch_up()
                view = self.view(archive).after(earlier, looks=True) if earlier else self.view(archive)
                return make_plan(archive, notebook.as_edited(), resuming=not session.attempt, view=view)

    @contextmanager
    def _look(self) -> Iterator[Archive | None]:
        session = self.session
        if attempt := session.attempt:
            with attempt.lock:
                yield attempt.archive
        elif session.fresh or not (ref := choice.choose(session.store, session.settings, self.request()).ref):
            yield None
        else:
            with inspect(ref) as archive:
                yield archive

    def view(self, archive: Archive) -> KernelView:
        from nb_durable.plan.forecast import KernelView

        notebook, tracer = self.notebook, self.tracer
        return KernelView(
            passed=self.session.position,
            saved_at=math.inf if notebook.headless else notebook.saved_at,
            derivations=tracer.derivations,
            notes=tracer.notes(archive),
            executed=tracer.executed,
            edited=notebook.edited(),
            installed=self.session.scope.process.token,
        )

    def _is_ipythons(self, name: str) -> bool:
        shell = self.shell
        own = name in shell.user_ns_hidden and shell.user_ns.get(name) is shell.user_ns_hidden[name]
        return (own and name in ("In", "Out", "exit", "quit", "get_ipython", "open")) or (
            name[:1] == "_" and bool(_IPYTHONS.fullmatch(name)) and (own or name.strip("_") != "")
        )
