"""The plan on the screen: shows it, keeps it up to date, and takes the presses on its buttons."""

from __future__ import annotations

import uuid
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from nb_durable.errors import Refusal
from nb_durable.joining.choice import Summary
from nb_durable.kernel.commands import actions as commands
from nb_durable.kernel.commands.throttle import Throttle
from nb_durable.plan.planner import Plan, make_plan
from nb_durable.plan.views.text import as_text, runs_as_text
from nb_durable.runs.archive import inspect

if TYPE_CHECKING:
    from nb_durable.kernel.extension import Extension
    from nb_durable.plan.views.controls import Controls


class Board:
    def __init__(self, extension: Extension) -> None:
        self._extension = extension
        self._display = uuid.uuid4().hex  # of every live plan, so that one update reaches them all
        self._plan: Plan | None = None  # the last one that looked at the inputs
        self._controls: Controls | None = None
        self._pacer: Throttle | None = None
        self._drawn_at = 0

    def greet(self, plan: Plan) -> None:
        """A runner saves this one in a finished notebook, so it is drawn once more at the end."""
        if self._extension.notebook.headless and self._has_kernel:
            self._plan = plan
            self._draw(plan)
        else:
            self.show(plan)

    def show(self, plan: Plan, *, live: bool = True) -> None:
        extension = self._extension
        if not (live and self._has_kernel) or extension.notebook.headless:
            return extension.screen.own(self._bundle(plan, detail=not live), _facts(plan))
        controls = self._controls or self._go_live()
        controls.say("")
        self._plan = plan
        self._draw(plan)
        return extension.screen.own(controls.bundle(), {"event": "controls"})

    def show_runs(self, runs: list[Summary]) -> None:
        from nb_durable.plan.views.html import runs_as_html

        bundle = {"text/plain": runs_as_text(runs), "text/html": runs_as_html(runs)}
        self._extension.screen.own(bundle, {"event": "runs"})

    def refresh(self) -> None:
        """Called after each cell, when a step begins and as it makes progress, from any thread."""
        if self._pacer:
            self._pacer.ask()
        elif self._plan and self._extension.session.headless and not self._extension.endings.busy:
            self._conclude(self._plan)

    def close(self) -> None:
        if self._pacer and self._controls:
            self._pacer.stop()
            self._controls.close()

    @property
    def _has_kernel(self) -> bool:
        return hasattr(self._extension.shell, "kernel")

    def _go_live(self) -> Controls:
        from nb_durable.plan.views.controls import Controls

        self._controls, self._pacer = Controls(self._pressed), Throttle(self._redraw)
        return self._controls

    def _bundle(self, plan: Plan, *, detail: bool = False, controls: bool = False) -> dict[str, str]:
        from nb_durable.plan.views.html import as_html

        if not self._extension.on:
            plan = replace(plan, notes=[*plan.notes, "nb_durable is off: every step executes until `%durable on`."])
        return {"text/plain": as_text(plan, detail), "text/html": as_html(plan, opened=detail, controls=controls)}

    def _draw(self, plan: Plan, *, update: bool = False) -> None:
        bundle = self._bundle(plan, controls=self._controls is not None)
        self._extension.screen.own(bundle, _facts(plan), display=self._display, update=update)
        if self._controls:
            self._controls.show(plan)

    def _redraw(self) -> None:
        """On the pacer's thread, beside a running cell: so it reads the run, and nothing of the user's."""
        session, notebook = self._extension.session, self._extension.notebook
        if not (self._plan and (attempt := session.attempt)):
            return
        with session.observer.quiet(), attempt.lock:
            sight = replace(self._plan.sight, trail=session.trail, saved_at=notebook.saved_at, looks=False)
            self._draw(make_plan(attempt.archive, notebook.known, sight=sight), update=True)

    def _conclude(self, greeted: Plan) -> None:
        """A runner hears only the executing cell, and one that cannot tell its last cell ends the run at shutdown."""
        session = self._extension.session
        with suppress(Refusal):
            if (attempt := session.attempt) is None:
                self._plan = None
                with inspect(session.store.find(greeted.run)) as archive:
                    self._draw(make_plan(archive, past=True), update=True)
            elif self._extension.notebook.follow() is None and self._drawn_at != attempt.run.seq:
                last = attempt.run.steps.get(greeted.rows[-1].key)
                if last and last.visited == attempt.run.attempt:
                    self._drawn_at = attempt.run.seq
                    self._draw(make_plan(attempt.archive, past=True), update=True)

    def _pressed(self, words: list[str]) -> None:
        """A front end may deliver a press on a thread of its own, at any time. Commands belong between cells."""
        if not self._refused_as_busy():
            self._extension.shell.kernel.io_loop.add_callback(self._obey, words)

    def _refused_as_busy(self) -> bool:
        if (busy := self._extension.endings.busy) and self._controls:
            self._controls.say("A cell is executing. Press again when it has ended.")
        return busy

    def _obey(self, words: list[str]) -> None:
        """With no words, only look again."""
        assert self._controls
        if self._refused_as_busy():
            return
        try:
            said = commands.run(self._extension, words) if words else ""
            if plan := self._extension.plan():
                self._plan = plan
                self._draw(plan, update=True)
        except Refusal as refusal:
            said = str(refusal)
        self._controls.say(said or "")


def _facts(plan: Plan) -> dict[str, Any]:
    return {"event": "plan", "run": plan.run, "attempt": plan.attempt}
