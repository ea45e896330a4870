"""What an opaque value stands for: the cells that made it or touched it, and the small values that those read."""

from __future__ import annotations

import os
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from nb_durable.redact import secret_values
from nb_durable.state import atoms, kinds
from nb_durable.state.atoms import ATOMS
from nb_durable.state.chunks import MANY
from nb_durable.state.code import Code
from nb_durable.state.leaves import LARGE
from nb_durable.state.shape import Origin
from nb_durable.state.walk import BEHIND


class Origins:
    """Kept by name and worked out without a look inside any value, so that a plain cell stays nearly free."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self._stamps: dict[Origin, dict[str, str]] = {Origin.NONE: {}, Origin.MADE: {}, Origin.TOUCHED: {}}

    def of(self, segment: str, origin: Origin) -> str:
        return self._stamps[origin].get(segment.removeprefix(BEHIND).partition(":")[2], "")

    def stamp(self, code: Code) -> str:
        """Stands for a plain cell that is about to run."""
        read = [(name, self._brief(name)) for name in sorted(code.reads) if name in self._namespace]
        environment = getattr(os.environ, "_data", {})  # looking here is not a read of the environment
        variables = [
            environment.get(os.environ.encodekey(name)) for name in sorted(code.words - secret_values().keys())
        ]
        return atoms.digest((code.digest, read, variables))

    def note(self, stamp: str, made: Iterable[str], touched: Iterable[str]) -> None:
        history = self._stamps[Origin.TOUCHED]
        for name in touched:
            if name in self._namespace and type(self._namespace[name]) not in ATOMS:
                history[name] = atoms.digest((history.get(name), stamp))
        for name in made:
            history[name] = self._stamps[Origin.MADE][name] = stamp

    def _brief(self, name: str) -> object:
        value = self._namespace[name]
        kind = type(value)
        if kinds.is_atom(kind) and not (kind in (str, bytes) and len(value) > LARGE):
            return value
        if kind in (list, tuple, dict) and len(value) < MANY:
            items = [*value, *value.values()] if kind is dict else value
            if all(map(kinds.is_atom, map(type, items))):
                return items
        return None if kind is ModuleType else self._stamps[Origin.MADE].get(name)
