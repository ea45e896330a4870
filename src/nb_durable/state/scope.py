"""The notebook's namespace, as the engine sees it."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from nb_durable.analysis import Code
from nb_durable.errors import Refusal
from nb_durable.state import atoms, kinds, table
from nb_durable.state.imports import ImportWatch
from nb_durable.state.load import Loader
from nb_durable.state.memo import Memo
from nb_durable.state.origins import Origins
from nb_durable.state.outside import Outside
from nb_durable.state.process import Process
from nb_durable.state.reach import VAR, Reach
from nb_durable.state.reading import Reading
from nb_durable.state.shape import Named, Unrestorable, Unsaveable
from nb_durable.state.table import NEW, Table
from nb_durable.state.walk import Walk, is_inline


class Scope:
    """One for each kernel. `hidden` tells IPython's own names, which are never captured."""

    def __init__(self, namespace: dict[str, Any], *, hidden: Callable[[str], bool]) -> None:
        self.namespace, self.hidden = namespace, hidden
        self.memo, self.origins, self.outside = Memo(), Origins(namespace), Outside(namespace)
        # The fingerprint that a restored value has, and the one that it had when it was recorded.
        self.aliases: dict[str, str] = {}
        self.process = Process(self.fingerprint)
        self._imports = ImportWatch(self._imported)
        self._open: weakref.WeakSet[Reading] = weakref.WeakSet()
        self._running: weakref.WeakSet[Reading] = weakref.WeakSet()
        self._stamp = ""

    def close(self) -> None:
        self._imports.close()
        self.process.close()
        kinds.forget_users_classes()
        self.memo.clear()

    def executing(self, code: Code | None) -> None:
        """Code other than a step's body is about to run. None: it is not known what code."""
        self.memo.clear()
        if code:
            self._running.clear()
            self._stamp = self.origins.stamp(code)

    def executed(self, code: Code | None) -> None:
        self.memo.clear()
        if code:
            self.origins.note(self._stamp, code.binds, code.reads)
            self.outside.patched(code.assigned)
            self.outside.filled(code.filled)

    def read(self, code: Code) -> Reading:
        self._open.add(reading := Reading(self, code))
        return reading

    def close_readings(self) -> None:
        """The cell has ended. Whatever still holds one of its readings must not keep the user's old values alive."""
        self._running.clear()
        while self._open:
            self._open.pop().close()

    def begun(self, reading: Reading) -> None:
        self.memo.clear()
        self._running.add(reading)

    def token_alone(
        self, name: str, *, older: Walk | None = None, aliased: bool = True, met: set[int] | None = None
    ) -> str:
        """The fingerprint of one variable, apart from what functions in it may read. Its objects are added to `met`."""
        walk = Walk(self.namespace, self.memo, older=older, origin=self.origins.of)
        walk.add(VAR + name, self.namespace[name])
        token = walk.token(VAR + name)
        if met is not None:
            met.update(place for place in walk.index if place not in walk.temporaries)
        return self.aliases.get(token, token) if aliased else token

    def fingerprint(self, value: object) -> str:
        """Of a value with all that it reaches: for a function, its code, its closure and the globals that it reads."""
        if _is_plain(value):
            return atoms.digest(value)
        walk = Walk(self.namespace, origin=self.origins.of)
        walk.add("value:", value)
        unbound = [name for name, bound in Reach(walk, self.hidden, self.outside).names.items() if not bound]
        return atoms.digest(([(root, walk.token(root)) for root in walk.roots], unbound))

    def dumps(self, value: object) -> bytes:
        """One value by itself. The notebook's classes and functions go by name."""
        if _is_plain(value):
            return b"".join(atoms.encode([value]))
        walk = Walk(self.namespace, saving=True)
        walk.by_name = self._name_of
        root = walk.add(NEW, value)
        if walk.handles:
            raise Unsaveable(f"it holds {walk.handles[0].shape.what}")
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
        for reading in list(self._running):
            reading.imported(names)

    def _name_of(self, definition: Any) -> Named | None:
        first, *rest = path = definition.__qualname__.split(".")
        found = self.namespace.get(first)
        for name in rest:
            found = getattr(found, name, None)
        return Named("__main__", ".".join(path)) if found is definition else None


def _is_plain(value: Any) -> bool:
    return kinds.is_atom(type(value)) or (type(value) is tuple and is_inline(value))


def _no_older(ref: object) -> None:
    raise Unrestorable("it refers to an object that is not there")
