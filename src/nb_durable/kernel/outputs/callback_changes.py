"""Records what widgets' callbacks do to the notebook's variables, and restores that without calling them.

The callbacks between two cells count as one small step. Its change is restored after the first cell that leaves its
inputs as they were, since the variables and the callbacks may come from cells below the widgets.
"""

from __future__ import annotations

import base64
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from nb_durable.analysis import analyse
from nb_durable.analysis.cells import Cell
from nb_durable.kernel.notebook.tracing import Tracer
from nb_durable.kernel.outputs.screen import IPythonScreen
from nb_durable.kernel.outputs.widget_traits import callbacks_of, set_quietly, values_of
from nb_durable.plan.notes import ANY_VARIABLE, CallbackChange
from nb_durable.plan.views.line import line
from nb_durable.plan.views.wording import some
from nb_durable.redact import redact_data
from nb_durable.state import Reading, Scope, Unrestorable

_LARGEST = 8 << 20  # bytes of one change
# Variables for as long as it takes to begin a reading. A walk does not go from a widget to its callbacks.
_WIDGETS, _CALLBACKS = "_nb_durable_1_widgets", "_nb_durable_2_callbacks"
_IN_MANIFEST: Any = None  # in place of a store of blobs


class _Scales:
    """A sink that only weighs, so that a change which is too large is never copied."""

    size = 0

    def put(self, parts: Iterable[Any]) -> str:
        self.size += sum(memoryview(part).nbytes for part in parts)
        return ""


class CallbackChanges:
    def __init__(self, scope: Scope, tracer: Tracer, screen: IPythonScreen) -> None:
        self._scope, self._tracer, self._screen = scope, tracer, screen
        self._widgets: dict[str, dict[str, Any]] = {}  # by cell, then by likeness
        self._open: tuple[CallbackChange, Reading] | None = None
        self._waiting: list[CallbackChange] = []  # to be restored, oldest first
        self._warnings: dict[str, str] = {}  # by cell: the id of the display that says so

    # Recording

    def is_recording(self, cell: Cell) -> bool:
        return bool(self._open and self._open[0].cell == cell.key)

    def begin(self, cell: Cell) -> None:
        """Before a callback of that cell's widgets."""
        self.end()
        for outdated in [each for each in self._waiting if each.cell == cell.key]:
            self._waiting.remove(outdated)
            self._tracer.note_callbacks(outdated._replace(names=[], manifest=""))
        reading = self._read(cell.key)
        reading.begin()
        values = {key: values_of(each) for key, each in self._widgets[cell.key].items()}
        values = {key: each for key, each in values.items() if redact_data(each) == each}
        self._open = CallbackChange(cell.key, cell.digest, time.time(), [ANY_VARIABLE], {}, values), reading
        self._tracer.note_callbacks(self._open[0])  # in case the kernel dies before `save`

    def save(self) -> None:
        """All that has changed since `begin`."""
        if not self._open:
            return
        change, reading = self._open
        changes, widgets = reading.changes(completed=False), self._widgets[change.cell].values()
        names = {name for name in changes.names if not self._is_among(name, widgets)} - {_WIDGETS, _CALLBACKS}
        if _CALLBACKS in changes.names:
            names.update(self._holders(change.cell, reading) or [ANY_VARIABLE])
        used = {*reading.variables, *changes.names} - {_WIDGETS, _CALLBACKS}
        binders = {name: self._tracer.derivations.binder(name) for name in sorted(used)}
        change = change._replace(names=sorted(names), binders=binders)
        saved = changes.save(scales := _Scales())
        has_password = any(each._model_name == "PasswordModel" for each in widgets)
        if not (has_password or saved.obstacle or saved.live or scales.size > _LARGEST):
            change = change._replace(
                inputs=changes.inputs,
                results={name: self._token(name) for name in names},
                manifest=base64.b64encode(changes.save(_IN_MANIFEST).manifest).decode(),
            )
        self._tracer.note_callbacks(change)
        self._tracer.derivations.change_by_callback(change.names)

    def end(self) -> None:
        if self._open:
            self._open[1].close()
            self._open = None

    def note_unseen(self, cell: Cell) -> None:
        """A callback has run beside a cell, so what it changed cannot be told."""
        self._tracer.note_callbacks(CallbackChange(cell.key, cell.digest, 0.0, [ANY_VARIABLE], {}, {}))

    def _read(self, cell: str) -> Reading:
        scope, widgets = self._scope, [*self._widgets[cell].values()]
        scope.memo.clear()
        scope.namespace.update({_WIDGETS: widgets, _CALLBACKS: [*map(callbacks_of, widgets)]})
        try:
            return scope.read(analyse(f"{_WIDGETS}, {_CALLBACKS}", str))
        finally:
            del scope.namespace[_WIDGETS], scope.namespace[_CALLBACKS]

    def _holders(self, cell: str, reading: Reading) -> list[str]:
        """The variables whose objects the callbacks reach by no name, as a method does its `self`."""
        reached, named = reading.reach.walk.index, reading.reach.names
        found = [(name, value) for name, value in list(self._scope.namespace.items()) if id(value) in reached]
        names = (name for name, value in found if not (callable(value) or name in named or self._scope.hidden(name)))
        return [name for name in names if not self._is_among(name, self._widgets[cell].values())]

    def _is_among(self, name: str, widgets: Iterable[Any]) -> bool:
        return any(self._scope.namespace.get(name) is each for each in widgets)

    def _token(self, name: str) -> str:
        return self._scope.token_alone(name) if name in self._scope.namespace else ""

    # Restoring

    def expect(self, cell: Cell, widgets: dict[str, Any], changes: Iterable[CallbackChange]) -> None:
        """That cell has made its widgets anew."""
        self._widgets[cell.key] = widgets
        others = [each for each in self._waiting if each.cell != cell.key]
        own = [each if each.code == cell.digest else each._replace(manifest="") for each in changes]
        self._waiting = sorted(
            [*others, *(each for each in own if each.names or each.manifest)], key=lambda each: each.at
        )
        self._warnings.pop(cell.key, None)

    def restore(self, after: Cell) -> None:
        """What can be, now that this cell has executed."""
        mentioned = after.code.mentions | after.code.binds if after.code else frozenset()
        if not any(each.cell == after.key or not mentioned.isdisjoint(each.binders) for each in self._waiting):
            return
        cells, behind = {change.cell for change in self._waiting}, set[str]()
        for change in self._waiting.copy():
            if change.cell not in behind and self._restore(change):
                self._waiting.remove(change)
                self._tracer.derivations.change_by_callback(change.names)
            elif change.names:
                behind.add(change.cell)
        for cell in cells:  # the widgets go back to where the user left them
            for key, values in self._tracer.widgets_of(cell)[0].items():
                if key in self._widgets[cell]:
                    set_quietly(self._widgets[cell][key], values)

    def _restore(self, change: CallbackChange) -> bool:
        binder = self._tracer.derivations.binder  # a cell further down might bind an equal value, and undo the change
        if not change.manifest or any(binder(name) != cell for name, cell in change.binders.items()):
            return False
        widgets = self._widgets[change.cell]
        for key in change.values.keys() & widgets.keys():
            set_quietly(widgets[key], change.values[key])
        reading = self._read(change.cell)
        try:
            if all(reading.token(key) == token for key, token in (change.inputs or {}).items()):
                with suppress(Unrestorable):
                    reading.restore(base64.b64decode(change.manifest), _IN_MANIFEST)
                    return True
        finally:
            reading.close()
        return bool(change.results) and all(self._token(name) == was for name, was in (change.results or {}).items())

    def warn(self, cell: Cell) -> None:
        """Under the widgets' cell, for as long as something is not restored."""
        for key in {cell.key, *self._warnings}:
            names = sorted({name for each in self._waiting if each.cell == key for name in each.names})
            what = "any variable" if ANY_VARIABLE in names else some([f"`{name}`" for name in names])
            text = f"What the callbacks of these widgets did to {what} is not restored. Use the widgets again."
            if names and key not in self._warnings:
                self._warnings[key] = uuid.uuid4().hex
                self._screen.own(line(text, loud=True), {"event": "note"}, display=self._warnings[key])
            elif not names and key in self._warnings:
                self._screen.own({"text/plain": ""}, {"event": "note"}, display=self._warnings.pop(key), update=True)
