"""The notebook's namespace, as the engine sees it."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Collection
from typing import Any

from nb_durable.analysis import Code
from nb_durable.errors import Refusal
from nb_durable.state.changes.capture import what
from nb_durable.state.describers import cached_properties, dispatch
from nb_durable.state.graph.walk import Walk
from nb_durable.state.inputs.imports import ImportWatch
from nb_durable.state.inputs.scope_state import ScopeState, is_plain
from nb_durable.state.reading import Reading
from nb_durable.state.storage import table
from nb_durable.state.storage.load import Loader
from nb_durable.state.storage.round_trip import lossy
from nb_durable.state.storage.table import NEW, Table
from nb_durable.state.values import atoms
from nb_durable.state.values.shape import Named, Unrestorable, Unsaveable


class Scope(ScopeState):
    """One for each kernel. `hidden` tells which names are IPython's own, and so are never captured."""

    def __init__(self, namespace: dict[str, Any], *, hidden: Callable[[str], bool]) -> None:
        super().__init__(namespace, hidden)
        self._imports = ImportWatch(self._imported, self.asked_for.append)
        self._open: weakref.WeakSet[Reading] = weakref.WeakSet()
        self._running: weakref.WeakSet[Reading] = weakref.WeakSet()
        self._stamp = ""

    def close(self) -> None:
        self._imports.close()
        self.process.close()
        self.setup.close()
        dispatch.forget_users_classes()
        self.memo.clear()

    def executing(self, code: Code | None) -> None:
        """Code other than a step's body is about to run. None: it is not known what code."""
        self.memo.clear()
        if code:
            cached_properties.note_assigned(code.assigned)
            self._running.clear()
            self._stamp = self.origins.stamp(code)

    def executed(self, code: Code | None, opened: Collection[str] = ()) -> None:
        self.memo.clear()
        if code:
            self.origins.note(self._stamp, code.binds, code.reads, opened=opened)
            self.library_values.patched(code.assigned)
            self.library_values.filled(code.filled)

    def read(self, code: Code) -> Reading:
        cached_properties.note_assigned(code.assigned)
        self._open.add(reading := Reading(self, code, on_begin=self._running.add))
        cached_properties.note_assigned(reading.reach.assigned)
        return reading

    def close_readings(self) -> None:
        """The cell has ended. Whatever still holds one of its readings must not keep the user's old values alive."""
        self._running.clear()
        self.asked_for.clear()
        self.ledger.end_cell()
        while self._open:
            self._open.pop().close()

    def dumps(self, value: object) -> bytes:
        """One value by itself. The notebook's classes and functions go by name."""
        if is_plain(value):
            return b"".join(atoms.encode([value]))
        walk = Walk(self.namespace, saving=True)
        walk.by_name = self._name_of
        root = walk.add(NEW, value)
        if walk.handles:
            raise Unsaveable(f"it holds {walk.handles[0].shape.what}")
        if lost := lossy(walk.nodes()):
            raise Unsaveable(f"it holds {what(lost[0])}")
        return table.write(root, walk.segments[NEW], None)

    def loads(self, data: bytes) -> object:
        try:
            content = atoms.decode(data)
            if type(content) is list:
                return content[0]
            stored = Table(content, None, None)
            return Loader(stored, self.namespace, _no_older).value(stored.head)
        except (Unrestorable, Refusal):
            raise
        except Exception as error:
            raise Unrestorable(f"{type(error).__name__}: {error}") from error

    def _imported(self, names: list[str]) -> None:
        for name in names:
            self.setup.loaded(sys.modules[name])
        for reading in list(self._running):
            reading.imported(names)

    def _name_of(self, definition: Any) -> Named | None:
        first, *rest = path = definition.__qualname__.split(".")
        found = self.namespace.get(first)
        for name in rest:
            found = getattr(found, name, None)
        return Named("__main__", ".".join(path)) if found is definition else None


def _no_older(ref: object) -> None:
    raise Unrestorable("it refers to an object that is not there")
