"""Follows what comes from a step that executed because somebody asked: by `redo`, by `--ttl` or by changing a file."""

from __future__ import annotations

from collections.abc import Iterable


class Redone:
    """Times are positions in the journal. Keys are those of inputs."""

    def __init__(self) -> None:
        self._changed: dict[str, int] = {}
        self._last = self._through_plain_cell = -1

    def __bool__(self) -> bool:
        return self._last >= 0

    def step_executed(self, inputs: Iterable[str], made: Iterable[str], asked_at: int | None) -> None:
        self._last = max(self._last, asked_at or -1)
        self._spread(max(self._newest(inputs), asked_at or -1), made)

    def plain_cell_executed(self, inputs: Iterable[str], made: Iterable[str]) -> None:
        self._spread(at := self._newest(inputs), made)
        self._through_plain_cell = max(self._through_plain_cell, at)

    def explains(self, keys: Iterable[str], since: int) -> bool:
        """Whether such a step may have changed one of these inputs."""
        return any(self._when(key) > since for key in keys)

    def _when(self, key: str) -> int:
        kind = key.partition(":")[0]
        if kind in ("var", "lib", "python", "env"):
            return self._changed.get(key, -1)
        if kind == "file":  # a plain cell's files are not followed
            return max(self._changed.get(key, -1), self._through_plain_cell)
        return self._last

    def _newest(self, keys: Iterable[str]) -> int:
        return max((self._changed.get(key, -1) for key in keys), default=-1)

    def _spread(self, at: int, keys: Iterable[str]) -> None:
        for key in keys if at >= 0 else ():
            self._changed[key] = max(at, self._changed.get(key, -1))
