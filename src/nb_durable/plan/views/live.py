"""The plan as a widget, with its buttons. A front end keeps it for as long as the kernel lives, through any reload.

Each row is a few widgets of its own, so an update leaves the others, and which rows are open, as they are.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from html import escape
from typing import Any

import ipywidgets

from nb_durable.plan.model import Plan, Row
from nb_durable.plan.views import html
from nb_durable.plan.views.line import prose
from nb_durable.validity.verdict import Action

_COSTLY = 60  # seconds of work that one stray click should not throw away
_FOOT = " foot"  # where the answer to a button of the whole plan stands; no step has this key


@dataclass
class _Strip:
    """The widgets of one line."""

    box: Any
    toggle: Any
    summary: Any
    inside: Any
    buttons: dict[str, Any] = field(default_factory=dict)  # by label
    offered: list[Any] = field(default_factory=list)


class LivePlan:
    def __init__(self, press: Callable[[list[str], str], None]) -> None:
        """`press` gets a command's words, and the key to give `say` with the answer."""
        self._press = press
        self._lock = threading.RLock()  # presses and updates come on different threads
        self._widgets: list[Any] = []
        self._layout, self._styles = self._own(ipywidgets.Layout()), dict[type, Any]()  # shared: each is a widget too
        self._rows: dict[str, Row] = {}
        self._strips: dict[str, _Strip] = {}
        self._asked: list[str] = []
        self._prompted = _FOOT
        self._head, self._notes, self._message = (self._make(ipywidgets.HTML) for _ in range(3))
        self._yes = self._button("Confirm", "", self._confirm, "nbd-warning")
        self._no = self._button("Cancel", "", lambda: self.say(""))
        self._prompt = self._make(ipywidgets.HBox, "nbd-prompt")
        self._whole = [
            self._button("Refresh", "Look at the saved notebook and the inputs again", lambda: press([], _FOOT)),
            self._button("New run", "End this run and start a fresh one", self._ask_new),
        ]
        self._foot = self._make(ipywidgets.HBox, "nbd-foot", children=self._whole)
        self._root = self._make(ipywidgets.VBox, "nbd", "nbd-live", "tex2jax_ignore", "mathjax_ignore")

    def _own(self, widget: Any) -> Any:
        # A comm fires IPython's execute events around each message, which says that unknown code has run.
        widget.comm.handle_msg = widget._handle_msg
        self._widgets.append(widget)
        return widget

    def _make(self, kind: Any, *classes: str, **traits: Any) -> Any:
        shared = {"style": self._styles[kind]} if kind in self._styles else {}
        widget = self._own(kind(layout=self._layout, _dom_classes=["nbd-own", *classes], **shared, **traits))
        if widget.has_trait("style") and not shared:
            self._styles[kind] = self._own(widget.style)
        return widget

    def _button(self, label: str, tip: str, action: Callable[[], None], *classes: str) -> Any:
        button = self._make(ipywidgets.Button, *classes, description=label, tooltip=tip)
        button.on_click(lambda _: action())
        return button

    def view(self) -> dict[str, Any]:
        spec: dict[str, Any] = self._root.get_view_spec()
        return spec

    def close(self) -> None:
        for widget in (self._root, *self._widgets):
            widget.close()

    def show(self, plan: Plan) -> None:
        with self._lock:
            self._rows = {row.key: row for row in plan.rows}
            self._head.value, self._notes.value = html.stylesheet() + html.heading(plan), html.notes(plan)
            boxes = [self._draw(line) for line in html.lines(plan)]
            self._root.children = [self._head, *boxes, self._notes, self._foot]

    def say(self, text: str, key: str = _FOOT, *buttons: Any) -> None:
        """Under that step's row."""
        with self._lock:
            before, self._prompted = self._prompted, key if key in self._strips and key in self._rows else _FOOT
            self._message.value = f'<span role="status">{prose(text)}</span>'
            self._prompt.children = [self._message, *buttons] if text else []
            self._asked = self._asked if buttons else []
            for each in {before, self._prompted}:
                self._arrange(each)

    def _draw(self, line: html.PlanLine) -> Any:
        if line.key not in self._strips:
            kinds = [(ipywidgets.HBox, "row"), *((ipywidgets.HTML, name) for name in ("toggle", "summary", "inside"))]
            self._strips[line.key] = _Strip(*(self._make(kind, f"nbd-{name}") for kind, name in kinds))
        strip = self._strips[line.key]
        strip.toggle.value = f'<details><summary aria-label="Details of {escape(line.title)}"></summary></details>'
        strip.summary.value, strip.inside.value = line.summary, line.inside
        (strip.box.add_class if line.tint else strip.box.remove_class)("nbd-urgent")
        strip.offered = self._offer(strip, line.row) if line.row else []
        self._arrange(line.key)
        return strip.box

    def _arrange(self, key: str) -> None:
        prompt = [self._prompt] * bool(key == self._prompted and self._prompt.children)
        if key == _FOOT:
            self._foot.children = [*self._whole, *prompt]
        else:
            strip = self._strips[key]
            strip.box.children = [strip.toggle, strip.summary, *strip.offered, strip.inside, *prompt]

    def _offer(self, strip: _Strip, row: Row) -> list[Any]:
        """A button belongs to one step for good, so a press that arrives late still means that step."""
        key, name = row.key, f'"{row.name}"'
        choices = [
            (row.action is Action.WARN, "Allow", f"Let {name} repeat its writes, once", self._ask_allow),
            (row.can_keep, "Keep", f"Use the record of {name} although it is out of date", self._keep),
            (row.can_redo, "Redo", f"Forget what {name} has recorded, so that it executes", self._ask_redo),
        ]
        for applies, label, tip, action in choices:
            if applies and label not in strip.buttons:
                classes = ["nbd-warning"] * (label == "Allow")
                strip.buttons[label] = self._button(label, tip, partial(self._on_row, action, key), *classes)
        return [strip.buttons[label] for applies, label, *_ in choices if applies]

    def _on_row(self, action: Callable[[Row], None], key: str) -> None:
        if row := self._rows.get(key):
            action(row)
        else:
            self.say("That step has left the plan.")

    def _keep(self, row: Row) -> None:
        self._press(["keep", row.key], row.key)

    def _ask_redo(self, row: Row) -> None:
        if max(row.seconds, row.skipped) > _COSTLY or row.progress or row.spend:
            self._ask(f'Forget what "{row.name}" has recorded? That cannot be undone.', row.key, "redo", row.key)
        else:
            self._press(["redo", row.key], row.key)

    def _ask_allow(self, row: Row) -> None:
        risk = f"It {row.marks[0]}, and may do so again." if row.marks else "A write may then arrive twice."
        self._ask(f'Let "{row.name}" execute once more? {risk}', row.key, "allow-repeat-writes", row.key)

    def _ask_new(self) -> None:
        self._ask("Start a new run? Every step will execute again, and send its writes again.", _FOOT, "new")

    def _ask(self, question: str, key: str, *words: str) -> None:
        self._asked = list(words)
        self.say(question, key, self._yes, self._no)

    def _confirm(self) -> None:
        words, self._asked = self._asked, []  # a double click confirms once
        if words:
            self._press(words, self._prompted)
