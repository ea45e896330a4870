"""Methods replaced on single objects, and put back when the extension unloads."""

from __future__ import annotations

from typing import Any

_INHERITED = object()


class Overrides:
    def __init__(self) -> None:
        self._made: list[tuple[Any, str, Any, Any]] = []

    def put(self, owner: Any, name: str, replacement: Any) -> Any:
        """Returns what stood there."""
        original = getattr(owner, name)
        self._made.append((owner, name, vars(owner).get(name, _INHERITED), replacement))
        setattr(owner, name, replacement)
        return original

    def undo(self) -> None:
        while self._made:
            owner, name, before, replacement = self._made.pop()
            if vars(owner).get(name) is not replacement:
                continue  # somebody has wrapped ours, and still calls it
            if before is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, before)
