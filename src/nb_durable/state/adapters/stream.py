"""A library's global random generator.

A step that draws from a seeded stream has its state as an input, unless it seeds the stream first. An unseeded stream
has one constant token, and its state is never restored: any state is as good as another, and an old one could hand
two steps the same numbers.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from nb_durable.analysis.facts import digest_of
from nb_durable.patching import Patcher

UNSEEDED = "unseeded"


@dataclass
class _Epoch:
    """The life of a stream from one seeding to the next."""

    seeded: bool | None  # None: we did not see it begin
    marked: bool = False  # only then is its end worth noting
    end: object = None
    reads: int = 0  # how often its state was handed out


class Mark(NamedTuple):
    """A stream at one moment."""

    epoch: _Epoch
    reads: int
    state: object
    seeded: bool

    @property
    def token(self) -> str:
        return digest_of(self.state) if self.seeded else UNSEEDED


class Stream:
    """A subclass gives the first four methods, and calls `watch` for the library's public functions."""

    def __init__(self, patcher: Patcher) -> None:
        self._patcher = patcher
        self._epoch = _Epoch(seeded=None)
        self._unseeded_states: deque[object] = deque(maxlen=16)

    def state(self) -> Any:
        """The whole state, in built-in types."""
        raise NotImplementedError

    def restore(self, state: Any) -> None:
        raise NotImplementedError

    def scramble(self) -> None:
        """Seed it from the system's entropy."""
        raise NotImplementedError

    def looks_seeded(self) -> bool:
        """Whether it was seeded out of our sight, as before the extension was loaded."""
        raise NotImplementedError

    def watch(self, owner: object, *, seed: str, get_state: str, set_state: str) -> None:
        self._patcher.around(owner, seed, self._seed)
        self._patcher.around(owner, get_state, self._get_state)
        self._patcher.around(owner, set_state, self._set_state)

    def _seed(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        given = next(iter((*args, *kwargs.values())), None)
        return self._begin(given is not None, lambda: original(*args, **kwargs))

    def _get_state(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        state = original(*args, **kwargs)
        self._epoch.reads += 1
        if not self.seeded():
            self._unseeded_states.append(state)
        return state

    def _set_state(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        # Code that seeds for a moment and puts the old state back leaves the stream as unseeded as it was.
        put_back = any(given is state for given in (*args, *kwargs.values()) for state in self._unseeded_states)
        return self._begin(not put_back, lambda: original(*args, **kwargs))

    def _begin(self, seeded: bool, change: Callable[[], Any]) -> Any:
        ending = self._epoch
        end = self.state() if ending.marked else None
        result = change()
        ending.end, self._epoch = end, _Epoch(seeded)
        return result

    def seeded(self) -> bool:
        return self.looks_seeded() if self._epoch.seeded is None else self._epoch.seeded

    def mark(self) -> Mark:
        self._epoch.marked = True
        return Mark(self._epoch, self._epoch.reads, self.state(), self.seeded())

    def drew_since(self, mark: Mark) -> bool:
        """Whether anything depends on the state at the mark."""
        end = self.state() if mark.epoch is self._epoch else mark.epoch.end
        return mark.epoch.reads != mark.reads or end != mark.state

    def changes(self, mark: Mark) -> dict[str, object]:
        if mark.epoch is self._epoch and self.state() == mark.state:
            return {}
        now = self.mark()
        if now.seeded:
            return {"state": now.state}
        return {} if now.epoch is mark.epoch else {"state": None}

    def apply(self, changes: dict[str, object]) -> None:
        state = changes["state"]
        self._begin(state is not None, self.scramble if state is None else lambda: self.restore(state))

    def advance(self, state: object) -> None:
        """Move on to a later state, as drawing would."""
        self._epoch.seeded = True
        self.restore(state)

    def undo(self, mark: Mark) -> None:
        # A retry that draws from an unseeded stream must not draw what made it fail.
        if mark.seeded:
            self.restore(mark.state)
        elif mark.epoch is not self._epoch:
            self.scramble()
        mark.epoch.seeded, self._epoch = mark.seeded, mark.epoch
