"""A value that cannot be looked into is fingerprinted by the cells that made or used it, and by what those read."""

from __future__ import annotations

import os
from collections.abc import Iterable
from types import ModuleType
from typing import Any, NamedTuple

from nb_durable.analysis import Code
from nb_durable.inputs import InputKey, subject_of
from nb_durable.secrets.keyring import keyring
from nb_durable.secrets.known import Secret, known
from nb_durable.state.describers.by_name import is_atom
from nb_durable.state.graph.walk import BEHIND
from nb_durable.state.values import atoms, masks
from nb_durable.state.values.atoms import ATOMS
from nb_durable.state.values.chunks import MANY
from nb_durable.state.values.leaves import LARGE
from nb_durable.state.values.shape import Origin


class CellStamp(NamedTuple):
    """A cell may execute before the kernel has joined a run, so the identities of its secrets are added later."""

    digest: str = ""
    secrets: frozenset[Secret] = frozenset()


class Origins:
    """Kept by name and worked out without a look inside any value, so that a plain cell stays nearly free."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self._stamps: dict[Origin, dict[str, CellStamp]] = {Origin.NONE: {}, Origin.MADE: {}, Origin.TOUCHED: {}}
        self._executing = CellStamp()

    def of(self, segment: str, origin: Origin) -> str:
        stamp = self._stamps[origin].get(subject_of(InputKey(segment.removeprefix(BEHIND))), CellStamp())
        identities = (secret.around[0] + keyring().identity(secret) + secret.around[1] for secret in stamp.secrets)
        return stamp.digest + "".join(sorted(identities))

    def stamp(self, code: Code) -> str:
        """A digest of a plain cell that is about to run, with the small values that it reads."""
        secrets, names = known.secrets(), sorted(code.reads & self._namespace.keys())
        met = {secrets[name] for name in secrets.keys() & code.words}
        read = [(name, self._summary(name, met)) for name in names]
        environment = getattr(os.environ, "_data", {})  # looking here is not a read of the environment
        variables = [environment.get(os.environ.encodekey(name)) for name in sorted(code.words - secrets.keys())]
        with masks.instead(masks.by_name(met)):
            digest = atoms.digest((code.digest, read, variables))
        self._executing = CellStamp(digest, frozenset(met))
        return digest

    def note(self, digest: str, made: Iterable[str], touched: Iterable[str]) -> None:
        stamp = self._executing if digest == self._executing.digest else CellStamp(digest)
        history = self._stamps[Origin.TOUCHED]
        for name in touched:
            if name in self._namespace and type(self._namespace[name]) not in ATOMS:
                before, secrets = history.get(name, (None, frozenset()))
                history[name] = CellStamp(atoms.digest((before, digest)), secrets | stamp.secrets)
        for name in made:
            history[name] = self._stamps[Origin.MADE][name] = stamp

    def _summary(self, name: str, met: set[Secret]) -> object:
        value = self._namespace[name]
        kind = type(value)
        if is_atom(kind) and not (kind in (str, bytes) and len(value) > LARGE):
            return value
        if kind in (list, tuple, dict) and len(value) < MANY:
            items = [*value, *value.values()] if kind is dict else value
            if all(map(is_atom, map(type, items))):
                return items
        if kind is ModuleType or not (made := self._stamps[Origin.MADE].get(name)):
            return None
        met |= made.secrets
        return made.digest
