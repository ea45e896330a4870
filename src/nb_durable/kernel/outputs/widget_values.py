"""Remembers what the user does to a cell's widgets, and gives it back to them after a restart or a replay."""

from __future__ import annotations

import base64
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from nb_durable.analysis.cells import Cell
from nb_durable.errors import Refusal
from nb_durable.faults import contained
from nb_durable.inside.context import CallContext
from nb_durable.kernel.notebook.tracing import Tracer
from nb_durable.kernel.outputs.redaction import redact_bundle
from nb_durable.kernel.outputs.screen import IPythonScreen
from nb_durable.kernel.outputs.widget_traits import LARGEST, callbacks_of, set_quietly, values_of
from nb_durable.plan.derivations import SHOWN
from nb_durable.plan.stamps import derive
from nb_durable.redact import redact_data, redact_output
from nb_durable.session.session import Session
from nb_durable.state.values.placeholder import NotRecorded

if TYPE_CHECKING:
    from nb_durable.kernel.outputs.callback_changes import CallbackChanges

_SETTLING = 1.0  # seconds: a slider that is being dragged draws many pictures
_LOST = "this result of a widget's callback was not saved: move the widget to make it again"


class WidgetValues:
    def __init__(self, session: Session, tracer: Tracer, shell: Any, screen: IPythonScreen) -> None:
        self._session, self._tracer, self._shell, self._screen = session, tracer, shell, screen
        self._moved: tuple[str, dict[str, Any]] | None = None  # since the last cell: whose widgets, and those
        self._waiting = False
        self._has_met_widgets = False
        self._lock = threading.RLock()  # a front end's messages may come on a thread of their own

    @cached_property
    def _callbacks(self) -> CallbackChanges:
        from nb_durable.kernel.outputs.callback_changes import CallbackChanges

        return CallbackChanges(self._session.scope, self._tracer, self._screen)

    def before_code(self) -> None:
        if self._moved:
            with self._lock:
                self._settle()
                self._callbacks.end()
                self._moved = None

    def after_cell(self, cell: Cell, made: list[Any], *, afresh: bool) -> list[str]:
        """Returns remarks. `afresh`: the user has executed the cell again, which resets its widgets."""
        self._has_met_widgets |= bool(made)
        if not self._has_met_widgets:
            return []
        moved: dict[str, Any] = {}
        if widgets := _by_likeness(made):
            if afresh:
                self._tracer.note_widgets(cell.key, {})
            noted, changes = self._tracer.widgets_of(cell.key)
            moved = {key: state for key, state in noted.items() if key.rstrip(SHOWN) in widgets}
            self._callbacks.expect(cell, widgets, changes if moved or not noted else ())
        self._callbacks.restore(after=cell)
        for key, state in sorted(moved.items(), key=lambda item: SHOWN in item[0]):
            with suppress(Exception):  # it may not take that value any more
                (self._show_again if SHOWN in key else set_quietly)(widgets[key.rstrip(SHOWN)], state)
        for widget in widgets.values():
            widget.comm.on_msg(partial(self._handle, cell, widgets, widget))
        self._callbacks.warn(cell)
        if not moved:
            return []
        self._tracer.derivations.move_widgets(cell.key, moved)
        self._session.scope.executed(None)
        return ["Its widgets are as you left them. Their callbacks were not called."]

    def _handle(self, cell: Cell, widgets: dict[str, Any], widget: Any, message: dict[str, Any]) -> None:
        """A message from the front end. Links and callbacks may pass a change on to the cell's other widgets."""
        before = {key: values_of(each) for key, each in widgets.items()}
        has_callbacks = message["content"]["data"].get("method") in ("update", "custom") and callbacks_of(widget)
        with self._own_work():
            if has_callbacks and not (CallContext.executing or self._callbacks.is_recording(cell)):
                self._settle()
                self._moved = cell.key, widgets
                self._callbacks.begin(cell)
        widget._handle_msg(message)
        after = {key: values_of(each) for key, each in widgets.items()}
        changed = {key: now for key, now in after.items() if now != before[key] and redact_data(now) == now}
        with self._own_work():
            if has_callbacks and not self._callbacks.is_recording(cell):
                self._callbacks.note_unseen(cell)
            if changed:
                if self._moved and self._moved[1] is not widgets:
                    self._settle()
                self._moved = cell.key, widgets
                changed |= {key + SHOWN: {} for key, each in widgets.items() if hasattr(each, "kwargs_widgets")}
                self._tracer.note_widgets(cell.key, changed)
            if self._moved and not self._waiting:
                self._waiting, loop = True, self._shell.kernel.io_loop
                loop.add_callback(loop.call_later, _SETTLING, self._settle)

    @contextmanager
    def _own_work(self) -> Iterator[None]:
        with self._lock, self._session.observer.quiet(), suppress(Refusal), contained(self._session.notes.append):
            yield

    def _settle(self) -> None:
        """Note what the callbacks have drawn, returned and changed, since they will not be called again."""
        with self._own_work():
            waiting, self._waiting = self._waiting, False
            if waiting and self._moved:
                self._note_what_is_shown(*self._moved)
                self._callbacks.save()

    def _note_what_is_shown(self, cell: str, widgets: dict[str, Any]) -> None:
        shown: dict[str, Any] = {}
        for key, widget in widgets.items():
            if widget.has_trait("outputs"):
                outputs = [_redacted(output) for output in widget.outputs]
                shown[key + SHOWN] = {"outputs": outputs if len(str(outputs)) < LARGEST else []}
            elif hasattr(widget, "kwargs_widgets"):
                with suppress(Exception):
                    if len(result := self._session.scope.dumps(widget.result)) < LARGEST:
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
        likeness = derive(widget._model_name, sorted(values_of(widget).items()), labels).stamp
        found[f"{likeness:x}.{twins[likeness]}"] = widget
        twins[likeness] += 1
    return found


def _redacted(output: dict[str, Any]) -> dict[str, Any]:
    if "data" in output:
        return output | {"data": redact_bundle(output["data"])}
    return dict(redact_data(output, redact_output))
