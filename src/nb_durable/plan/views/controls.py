"""The buttons under a live plan. Each one presses a `%durable` command."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ipywidgets

from nb_durable.plan.model import Plan, Row
from nb_durable.plan.views.line import prose
from nb_durable.validity.verdict import Action

_COSTLY = 60  # seconds of work that one stray click should not throw away


class Controls:
    def __init__(self, press: Callable[[list[str]], None]) -> None:
        """`press` gets a command's words."""
        self._press = press
        self._widgets: list[Any] = []
        # Each of these is a widget too, with messages of its own, so they are shared.
        self._layout, self._style = self._own(ipywidgets.Layout()), self._own(ipywidgets.ButtonStyle())
        self._rows: dict[str, Row] = {}
        self._asked: list[str] = []
        self._picked = ""  # the key of the step that the user chose
        self._drawing = False
        self._step = self._make(ipywidgets.Dropdown, description="Step")
        self._step.observe(self._pick, "value")
        # A press that is made during Run All arrives when that has ended, and the dropdown may have moved on by then.
        self._buttons: dict[str, tuple[Any, Any]] = {}  # so each step has its own Redo and Keep
        self._allow = self._button("Allow repeat writes", "Let this step execute once more", self._ask_allow, "warning")
        self._refresh = self._button("Refresh", "Look at the saved notebook and the inputs again", lambda: press([]))
        self._refresh.add_class("nbd-apart")
        self._new = self._button("New run", "End this run and start a fresh one", self._ask_new)
        self._yes = self._button("Confirm", "", self._confirm, "warning")
        self._no = self._button("Cancel", "", lambda: self.say(""))
        self._message = self._make(ipywidgets.HTML)
        self._actions, self._prompt = self._make(ipywidgets.HBox), self._make(ipywidgets.HBox)
        self._root = self._make(ipywidgets.VBox, children=[self._actions, self._prompt], _dom_classes=["nbd-controls"])

    def _own(self, widget: Any) -> Any:
        # A comm fires IPython's execute events around each message, which says that unknown code has run.
        widget.comm.handle_msg = widget._handle_msg
        self._widgets.append(widget)
        return widget

    def _make(self, kind: Any, **traits: Any) -> Any:
        return self._own(kind(layout=self._layout, **traits))

    def _button(self, label: str, tip: str, action: Callable[[], None], style: str = "") -> Any:
        button = self._make(ipywidgets.Button, description=label, tooltip=tip, button_style=style, style=self._style)
        button.on_click(lambda _: action())
        return button

    def bundle(self) -> dict[str, Any]:
        """Where there are no widgets, it shows nothing."""
        return {**self._root._repr_mimebundle_(), "text/plain": "", "text/html": ""}

    def close(self) -> None:
        for widget in self._widgets:
            widget.close()

    def show(self, plan: Plan) -> None:
        """Until the user picks a step, offer the one that most needs a decision."""
        rows = self._rows = {row.key: row for row in plan.rows}
        urgent = min(plan.rows, key=lambda row: (row.action is not Action.WARN, not row.ahead), default=None)
        options = tuple((f"{row.number}  {row.name}", row.key) for row in plan.rows)
        self._picked, self._drawing = self._picked if self._picked in rows else "", True
        try:
            if options != self._step.options:
                self._step.options = options
            self._step.value = self._picked or (urgent and urgent.key)
        finally:
            self._drawing = False
        self._offer()

    def say(self, text: str, *buttons: Any) -> None:
        self._message.value = f'<span role="status" class="tex2jax_ignore mathjax_ignore">{prose(text)}</span>'
        self._prompt.children = [self._message, *buttons] if text else []

    def _pick(self, change: Any) -> None:
        if not self._drawing:
            self._picked = change.new
            self._offer()

    @property
    def _row(self) -> Row | None:
        return self._rows.get(self._step.value)

    @property
    def _warned(self) -> Row | None:
        """The chosen step if it has a ⚠, or else the first that has."""
        return next((row for row in [self._row, *self._rows.values()] if row and row.action is Action.WARN), None)

    def _offer(self) -> None:
        row, allow = self._row, [self._allow] if self._warned else []
        own = self._buttons_for(row) if row else ()
        self._actions.children = [self._step, *own, *allow, self._refresh, self._new]

    def _buttons_for(self, row: Row) -> tuple[Any, Any]:
        if (key := row.key) not in self._buttons:
            forget, accept = f'Forget what "{row.name}" has recorded', f'Use the record of "{row.name}"'
            self._buttons[key] = (
                self._button("Redo", f"{forget}, so that it executes next time", lambda: self._ask_redo(key)),
                self._button("Keep", f"{accept} although it is out of date", lambda: self._press_keep(key)),
            )
        redo, keep = self._buttons[key]
        redo.disabled, keep.disabled = not row.started, not (row.seconds or row.progress)
        return redo, keep

    def _pressed_row(self, key: str) -> Row | None:
        """The pressed button's step, unless the user had just chosen another and the buttons had yet to follow."""
        if key not in self._rows or self._picked not in ("", key):
            self.say("That press was for a step that is no longer chosen. Press again.")
            return None
        self._picked = self._step.value = key  # or the second half of a double click would act on the next step
        return self._rows[key]

    def _press_keep(self, key: str) -> None:
        if self._pressed_row(key):
            self._press(["keep", key])

    def _ask_redo(self, key: str) -> None:
        if (row := self._pressed_row(key)) and (row.seconds > _COSTLY or row.progress or row.spend):
            self._ask(f'Forget what "{row.name}" has recorded? That cannot be undone.', "redo", key)
        elif row:
            self._press(["redo", key])

    def _ask_allow(self) -> None:
        if row := self._warned:
            risk = f"It {row.marks[0]}, and may do so again." if row.marks else "A write may then arrive twice."
            self._ask(f'Let "{row.name}" execute once more? {risk}', "allow-repeat-writes", row.key)

    def _ask_new(self) -> None:
        self._ask("Start a new run? Every step will execute again, and send its writes again.", "new")

    def _ask(self, question: str, *words: str) -> None:
        self._asked = list(words)
        self.say(question, self._yes, self._no)

    def _confirm(self) -> None:
        words, self._asked = self._asked, []  # a double click confirms once
        if words:
            self._press(words)
