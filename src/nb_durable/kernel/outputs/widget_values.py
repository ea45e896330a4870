"""Remembers what the user does to a cell's widgets, and gives it back to them after a restart or a replay."""

from __future__ import annotations

import base64
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from traitlets import EventHandler

from nb_durable.errors import Refusal
from nb_durable.kernel.notebook.tracing import Tracer
from nb_durable.kernel.outputs.redaction import redact_bundle
from nb_durable.kernel.outputs.screen import IPythonScreen
from nb_durable.plan.derivations import SHOWN
from nb_durable.plan.stamps import derive
from nb_durable.redact import redact_data, redact_output
from nb_durable.session.session import Session
from nb_durable.state.values.placeholder import NotRecorded

_LARGEST = 1 << 20  # bytes of what one widget shows, or has returned
_SETTLING = 1.0  # seconds: a slider that is being dragged draws many pictures
_LOST = "this result of a widget's callback was not saved: move the widget to make it again"


class WidgetValues:
    def __init__(self, session: Session, tracer: Tracer, shell: Any, screen: IPythonScreen) -> None:
        self._session, self._tracer, self._shell, self._screen = session, tracer, shell, screen
        self._moved: tuple[str, dict[str, Any]] | None = None  # since the last cell: whose widgets, and those
        self._waiting = False

    def before_cell(self) -> None:
        self._note_what_is_shown()
        self._moved = None

    def after_cell(self, cell: str, made: list[Any], *, afresh: bool) -> list[str]:
        """Returns remarks. `afresh`: the user has executed the cell again, which resets its widgets."""
        if not (widgets := _by_likeness(made)):
            return []
        if afresh:
            self._tracer.note_widgets(cell, {})
        moved = {key: state for key, state in self._tracer.widgets_of(cell).items() if key.rstrip(SHOWN) in widgets}
        for key, state in sorted(moved.items(), key=lambda item: SHOWN in item[0]):
            with suppress(Exception):  # it may not take that value any more
                (self._show_again if SHOWN in key else _set_quietly)(widgets[key.rstrip(SHOWN)], state)
        for widget in widgets.values():
            widget.comm.on_msg(partial(self._handle, cell, widgets, widget))
        if not moved:
            return []
        self._tracer.derivations.move_widgets(cell, moved)
        self._session.scope.executed(None)
        return ["Its widgets are as you left them. Their callbacks were not called."]

    def _handle(self, cell: str, widgets: dict[str, Any], widget: Any, message: dict[str, Any]) -> None:
        """A message from the front end. Links and callbacks may pass a change on to the cell's other widgets."""
        before = {key: _values(each) for key, each in widgets.items()}
        widget._handle_msg(message)
        after = {key: _values(each) for key, each in widgets.items()}
        changed = {key: now for key, now in after.items() if now != before[key] and redact_data(now) == now}
        if changed:
            self._moved = cell, widgets
            changed |= {key + SHOWN: {} for key, each in widgets.items() if hasattr(each, "kwargs_widgets")}
            with self._session.observer.quiet(), suppress(Refusal):
                self._tracer.note_widgets(cell, changed)
        if self._moved and not self._waiting:
            self._waiting, loop = True, self._shell.kernel.io_loop
            loop.add_callback(loop.call_later, _SETTLING, self._note_what_is_shown)

    def _note_what_is_shown(self) -> None:
        """What the callbacks have drawn and returned, since they will not be called again."""
        waiting, self._waiting = self._waiting, False
        if not (waiting and self._moved):
            return
        cell, widgets = self._moved
        shown: dict[str, Any] = {}
        with self._session.observer.quiet(), suppress(Refusal):
            for key, widget in widgets.items():
                if widget.has_trait("outputs"):
                    outputs = [_redacted(output) for output in widget.outputs]
                    shown[key + SHOWN] = {"outputs": outputs if len(str(outputs)) < _LARGEST else []}
                elif hasattr(widget, "kwargs_widgets"):
                    with suppress(Exception):
                        if len(result := self._session.scope.dumps(widget.result)) < _LARGEST:
                            shown[key + SHOWN] = {"result": base64.b64encode(result).decode()}
            if shown:
                self._tracer.note_widgets(cell, shown)

    def _show_again(self, widget: Any, shown: dict[str, Any]) -> None:
        if "outputs" in shown:
            # Not by its trait: the front end would overwrite that with what it has just captured.
            kinds = {"execute_result": "display_data"}
            outputs = [
                {"type": kinds.get(each["output_type"], each["output_type"]), "content": each}
                for each in shown["outputs"]
            ]
            with widget:
                self._screen.show(outputs, clear=True)
            return
        widget.kwargs = {each._kwarg: each.get_interact_value() for each in widget.kwargs_widgets}
        widget.result = NotRecorded(_LOST)
        if "result" in shown:
            widget.result = self._session.scope.loads(base64.b64decode(shown["result"]))


def _by_likeness(widgets: list[Any]) -> dict[str, Any]:
    """A widget is known by how its cell left it, so one with other options is another."""
    found, twins = {}, Counter[int]()
    for widget in widgets:
        labels = getattr(widget, "_options_labels", None)
        likeness = derive(widget._model_name, sorted(_values(widget).items()), labels).stamp
        found[f"{likeness:x}.{twins[likeness]}"] = widget
        twins[likeness] += 1
    return found


def _values(widget: Any) -> dict[str, Any]:
    """The part of its state that is plain data, and so is no other widget and no upload. Never a password."""
    names = [name for name in widget.keys if name[0] != "_" and name not in ("outputs", "msg_id")]
    values = {}
    for name, value in widget.get_state(names).items() if widget._model_name != "PasswordModel" else ():
        with suppress(TypeError, ValueError):
            if "IPY_MODEL_" not in (text := json.dumps(value)) and len(text) < _LARGEST:
                values[name] = json.loads(text)
    return values


def _set_quietly(widget: Any, values: dict[str, Any]) -> None:
    with _without_callbacks(widget):
        widget.set_state(values)
    widget.send_state(list(values))


@contextmanager
def _without_callbacks(widget: Any) -> Iterator[None]:
    """Its class's own observers stay: they turn a dropdown's index into its value."""
    notifiers = widget._trait_notifiers
    widget._trait_notifiers = {
        name: {kind: [each for each in found if isinstance(each, EventHandler)] for kind, found in by_kind.items()}
        for name, by_kind in notifiers.items()
    }
    try:
        yield
    finally:
        widget._trait_notifiers = notifiers


def _redacted(output: dict[str, Any]) -> dict[str, Any]:
    if "data" in output:
        return output | {"data": redact_bundle(output["data"])}
    return dict(redact_data(output, redact_output))
