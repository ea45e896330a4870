"""Which names a step has bound or deleted."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import compress, islice, repeat
from operator import is_not
from typing import Any

from nb_durable.analysis import swallowing

_ABSENT = object()


class Bindings:
    """The namespace as it was. Values that the step may let go of without reading them are held weakly."""

    def __init__(self, namespace: dict[str, Any], unread: Collection[str]) -> None:
        self._namespace, self._before = namespace, namespace.copy()
        self._counted = swallowing.bindings.copy()
        self._weak: dict[str, Callable[[], object]] = {}
        for name in unread:
            with suppress(TypeError, KeyError):
                self._weak[name] = weakref.ref(self._before[name])
                self._before[name] = _ABSENT

    def changed(self) -> set[str]:
        before, now = self._before, self._namespace.copy()
        # New names come last, so unless one was deleted the two can be compared side by side.
        if list(before) == list(islice(now, len(before))):
            names = {*compress(before, map(is_not, before.values(), now.values())), *islice(now, len(before), None)}
        else:
            names = {*compress(now, map(is_not, now.values(), map(before.get, now, repeat(_ABSENT))))}
            names |= before.keys() - now.keys()
        kept = {name for name, old in self._weak.items() if old() is not None and old() is now.get(name)}
        counted = {name for owner, name in swallowing.bindings - self._counted if owner == id(self._namespace)}
        return {name for name in (names - kept) | counted if isinstance(name, str)}

    def put_back(self, counts: Callable[[str, object], bool]) -> None:
        """Unbinds a name whose value was held weakly. `counts` is given each changed name, with its value now."""
        for name in self.changed():
            if counts(name, self._namespace.get(name)):
                self._namespace.pop(name, None)
                if self._before.get(name, _ABSENT) is not _ABSENT:
                    self._namespace[name] = self._before[name]
