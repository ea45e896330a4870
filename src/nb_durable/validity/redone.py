"""Follows what comes from a step that executed because somebody asked: by `redo`, by `--ttl` or by changing a file."""

from __future__ import annotations

from collections.abc import Iterable

from nb_durable.inputs import INSTALLED_KINDS, InputKey, InputKind, kind_of


class Redone:
    """Times are positions in the journal. Keys are those of inputs."""

    def __init__(self) -> None:
        self._changed: dict[InputKey, int] = {}
        self._last = self._asked_at = self._through_plain_cell = -1

    def __bool__(self) -> bool:
        return self._last >= 0

    def step_begins(self, asked_at: int | None) -> None:
        self._asked_at = asked_at or -1
        self._last = max(self._last, self._asked_at)

    def step_executed(self, inputs: Iterable[InputKey], made: Iterable[InputKey]) -> None:
        if self:
            self._spread(max(self._newest(inputs), self._asked_at), made)

    def plain_cell_executed(self, inputs: Iterable[InputKey], made: Iterable[InputKey]) -> None:
        self._spread(at := self._newest(inputs), made)
        self._through_plain_cell = max(self._through_plain_cell, at)

    def explains(self, keys: Iterable[InputKey], since: int) -> bool:
        """Whether such a step may have changed one of these inputs."""
        return any(self._when(key) > since for key in keys)

    def _when(self, key: InputKey) -> int:
        kind = kind_of(key)
        if kind in (InputKind.VARIABLE, InputKind.ENVIRONMENT, *INSTALLED_KINDS):
            return self._changed.get(key, -1)
        if kind is InputKind.FILE:  # a plain cell's files are not followed
            return max(self._changed.get(key, -1), self._through_plain_cell)
        return self._last

    def _newest(self, keys: Iterable[InputKey]) -> int:
        return max((self._changed.get(key, -1) for key in keys), default=-1)

    def _spread(self, at: int, keys: Iterable[InputKey]) -> None:
        for key in keys if at >= 0 else ():
            self._changed[key] = max(at, self._changed.get(key, -1))
