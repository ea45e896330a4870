"""The plan on the screen: shows it, keeps it up to date, and takes the presses on its buttons."""

from __future__ import annotations

import sys
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from nb_durable.errors import Refusal
from nb_durable.joining import choice
from nb_durable.joining.listing import RunSummary
from nb_durable.kernel.binding import ShellBinding
from nb_durable.kernel.commands.throttle import Throttle
from nb_durable.kernel.outputs.widgets import VIEW
from nb_durable.patching import Patcher
from nb_durable.runs.archive import inspect

if TYPE_CHECKING:
    from nb_durable.plan.forecast import KernelView
    from nb_durable.plan.model import Plan
    from nb_durable.plan.views.live import LivePlan


class Board:
    def __init__(
        self, binding: ShellBinding, is_busy: Callable[[], bool], command: Callable[[list[str]], str | None]
    ) -> None:
        self._binding, self._is_busy, self._command = binding, is_busy, command
        binding.session.listeners.append(self.refresh)
        self._display = uuid.uuid4().hex  # of every still picture, so that one update reaches them all
        self._plan: Plan | None = None  # the last one that looked at the inputs
        self._live: LivePlan | None = None
        self._throttle: Throttle | None = None
        self._drawn_at = 0
        self._patcher = Patcher()

    def greet(self) -> None:
        """Show the plan if there is something to resume."""
        session = self._binding.session
        if "google.colab" in sys.modules and not session.settings.mirror:
            session.notes.append("The journal dies with this Colab machine. Set NB_DURABLE_MIRROR to outlive it.")
        if self._binding.on and self._binding.notebook.name:
            self.offer_plan()

    def offer_plan(self) -> None:
        """A fault in the journal is only named here: the first step raises it."""
        binding, session = self._binding, self._binding.session
        if session.orders.run:
            return
        try:
            key = session.settings.run_key
            if key and (done := choice.choose(session.store, session.settings, binding.request()).completed):
                binding.key_completed(done)
            elif (plan := binding.plan()) and any(row.started for row in plan.rows):
                self._show_first(plan)
        except Refusal as refusal:
            binding.screen.say(str(refusal), loud=True)

    def _show_first(self, plan: Plan) -> None:
        """A runner saves this one in a finished notebook, so it is drawn once more at the end."""
        if self._binding.notebook.headless and self._has_kernel:
            self._plan = plan
            self._draw(plan)
        else:
            self.show(plan)

    def show(self, plan: Plan, *, live: bool = True) -> None:
        binding = self._binding
        if not (live and self._has_kernel) or binding.notebook.headless:
            return binding.screen.own(self._bundle(plan, detail=not live), _facts(plan))
        widget = self._live or self._go_live()
        widget.say("")
        self._plan = plan
        if self._isolates_outputs():
            widget.show(self._noted(plan))
            return binding.screen.own(self._bundle(plan) | {VIEW: widget.view()}, _facts(plan))
        self._draw(plan)
        return binding.screen.own({"text/plain": "", "text/html": "", VIEW: widget.view()}, {"event": "controls"})

    def _isolates_outputs(self) -> bool:
        """There the stylesheet cannot hide the still picture while the widget lives, so the two share one output."""
        return "google.colab" in sys.modules or "__vsc_ipynb_file__" in self._binding.shell.user_ns

    def show_runs(self, runs: list[RunSummary]) -> None:
        from nb_durable.plan.views.html import runs_as_html
        from nb_durable.plan.views.text import runs_as_text

        bundle = {"text/plain": runs_as_text(runs), "text/html": runs_as_html(runs)}
        self._binding.screen.own(bundle, {"event": "runs"})

    def refresh(self) -> None:
        """Called after each cell, when a step begins and as it makes progress, from any thread."""
        if self._throttle:
            self._throttle.ask()
        elif self._plan and self._binding.session.headless and not self._is_busy():
            self._conclude(self._plan)

    def close(self) -> None:
        if self._throttle and self._live:
            self._patcher.undo()
            self._throttle.stop()
            self._live.close()

    @property
    def _has_kernel(self) -> bool:
        return hasattr(self._binding.shell, "kernel")

    def _go_live(self) -> LivePlan:
        from nb_durable.plan.views.live import LivePlan

        self._live, self._throttle = LivePlan(self._pressed), Throttle(self._update, self._was_saved)
        self._shut_down = self._patcher.put(self._binding.shell.kernel, "do_shutdown", self._on_shutdown)
        return self._live

    def _on_shutdown(self, *args: Any, **kwargs: Any) -> Any:
        """JupyterLab would go on showing the widget of a kernel that was shut down."""
        assert self._live
        self._live.close()
        return self._shut_down(*args, **kwargs)

    def _was_saved(self) -> bool:
        with self._binding.session.observer.quiet():
            return not self._is_busy() and self._binding.notebook.has_changed_on_disk()

    def _noted(self, plan: Plan) -> Plan:
        off = ["nb_durable is off: every step executes until `%durable on`."] * (not self._binding.on)
        return replace(plan, notes=[*plan.notes, *off])

    def _bundle(self, plan: Plan, *, detail: bool = False, still: bool = False) -> dict[str, Any]:
        from nb_durable.plan.views.html import as_html
        from nb_durable.plan.views.text import as_text

        plan = self._noted(plan)
        return {"text/plain": as_text(plan, detail), "text/html": as_html(plan, opened=detail, still=still)}

    def _draw(self, plan: Plan, *, update: bool = False) -> None:
        if self._live:
            self._live.show(self._noted(plan))
        bundle = self._bundle(plan, still=self._live is not None)
        self._binding.screen.own(bundle, _facts(plan), display=self._display, update=update)

    def _update(self) -> None:
        """On the throttle's thread. Beside a running cell it reads the run, and nothing of the user's."""
        from nb_durable.plan.planner import make_plan

        binding, session = self._binding, self._binding.session
        if not self._is_busy():
            binding.shell.kernel.io_loop.add_callback(self._look_between_cells)
        elif self._plan and (attempt := session.attempt):
            with session.observer.quiet(), attempt.lock:
                view = binding.view(attempt.archive).after(self._plan.view, looks=False)
                self._draw(make_plan(attempt.archive, binding.notebook.as_edited(), view=view), update=True)

    def _look_between_cells(self) -> None:
        assert self._throttle
        began = time.thread_time()
        if not self._is_busy():
            with suppress(Refusal):  # the next step will say it
                self._look(self._plan.view if self._plan else None)
        self._throttle.charge(time.thread_time() - began)

    def _look(self, earlier: KernelView | None = None) -> None:
        if plan := self._binding.plan(earlier):
            self._plan = plan
            self._draw(plan, update=True)

    def _conclude(self, greeted: Plan) -> None:
        """A runner hears only the executing cell, and one that cannot tell its last cell ends the run at shutdown."""
        from nb_durable.plan.planner import make_plan

        session = self._binding.session
        with suppress(Refusal):
            if (attempt := session.attempt) is None:
                self._plan = None
                with inspect(session.store.find(greeted.run)) as archive:
                    self._draw(make_plan(archive, past=True), update=True)
            elif self._binding.notebook.follow() is None and self._drawn_at != attempt.run.seq:
                last = attempt.run.steps.get(greeted.rows[-1].key)
                if last and last.visited == attempt.run.attempt:
                    self._drawn_at = attempt.run.seq
                    self._draw(make_plan(attempt.archive, past=True), update=True)

    def _pressed(self, words: list[str], row: str) -> None:
        """A front end may deliver a press on a thread of its own, at any time. Commands belong between cells."""
        if not self._refused_as_busy(row):
            self._binding.shell.kernel.io_loop.add_callback(self._obey, words, row)

    def _refused_as_busy(self, row: str) -> bool:
        if (busy := self._is_busy()) and self._live:
            self._live.say("Nothing was done, since a cell was executing. Press again when it has ended.", row)
        return busy

    def _obey(self, words: list[str], row: str) -> None:
        """With no words, only look again."""
        assert self._live
        if self._refused_as_busy(row):
            return
        try:
            said = self._command(words) if words else ""
            self._look()
        except Refusal as refusal:
            said = str(refusal)
        self._live.say(said or "", row)


def _facts(plan: Plan) -> dict[str, Any]:
    return {"event": "plan", "run": plan.run, "attempt": plan.attempt}
