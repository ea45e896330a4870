"""When a checkpoint is due, and how often a loop looks whether one is."""

from __future__ import annotations

import builtins
import gc
import sys
import threading
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any

from nb_durable.inside.checkpoints.instrument import DUE
from nb_durable.observe import Observer
from nb_durable.session import clock

ENOUGH_WORK = 1.0  # seconds
_SHARE = 0.045  # of that work; the promise is 5%, and the next checkpoint may cost more than the last
_FIXED_COST = 0.05  # seconds that even a small one may take, which say nothing of how the cost grows
_LOOKS, _HOT = 64, 500e-6  # after so many looks, so few seconds apart, the flag comes down
_REST = 0.1  # and stays down for this long
_ATOMS, _ATOM_SHARE = (int, float, bool, str, bytes, type(None)), 0.05
_BYTES_A_SECOND, _SECONDS_AN_OBJECT, _MOST_SIZED, _SAMPLE = 1e9, 1e-6, 5000, 16


class Pace:
    def __init__(self) -> None:
        self._origin = clock.now()  # when the step would have begun, had it done nothing but work
        self._saved_at = self._spent = 0.0
        self._cost = self._guess = 0.0  # of the next checkpoint
        self._timed: tuple[float, float] | None = None  # the last one's seconds, and what had been guessed
        self._looks, self._looking_since = 0, self._origin
        self._timer: threading.Timer | None = None
        self.gate: list[Any] = []  # a hot comprehension's batch, cut short when the flag goes up
        self.is_hot = False
        self.wake()

    @property
    def work(self) -> float:
        return clock.now() - self._origin

    @property
    def unsaved(self) -> float:
        return self.work - self._saved_at

    def is_due(self) -> bool:
        return self.unsaved >= ENOUGH_WORK and self.can_afford(self.unsaved)

    def can_afford(self, work: float) -> bool:
        return self._cost <= _SHARE * work and self._spent + self._cost <= _SHARE * self.work

    def is_slight(self, guess: float) -> bool:
        """Whether such a checkpoint costs about as little as any does."""
        return guess <= max(_FIXED_COST, _SHARE * self.work)

    def expect(self, guess: float) -> None:
        """The next checkpoint will cost as the last one did, and more if there is more to save."""
        seconds, guessed = self._timed or (guess, guess)
        self._guess, self._cost = guess, seconds + max(guess - guessed, 0) * max(seconds / (guessed + _FIXED_COST), 1)

    def tried(self, seconds: float, *, saved: bool, is_still_due: bool) -> None:
        """One that could not be made is tried again no sooner than one that was."""
        self._origin += seconds
        self._spent += seconds
        self._cost = seconds if saved else max(seconds, self._cost)
        self._saved_at = self._saved_at if is_still_due else self.work
        self._timed = self._cost, self._guess

    def went_on(self, work: float) -> None:
        self._origin, self._saved_at = clock.now() - work, work

    def discount(self, seconds: float) -> None:
        self._origin += seconds

    def looked(self) -> None:
        """A loop has found the flag up. If it is hot, a timer takes over the looking."""
        self._looks += 1
        if self._looks % _LOOKS == 0:
            now = clock.now()
            if now - self._looking_since < _LOOKS * _HOT and not self.is_hot:
                self.is_hot, vars(builtins)[DUE] = True, False
                with Observer.quiet():
                    self._timer = threading.Timer(_REST, self.wake)
                    self._timer.name, self._timer.daemon = "nb_durable checkpoints", True
                    self._timer.start()
            self._looking_since = now + _REST * self.is_hot

    def wake(self) -> None:
        self.is_hot, vars(builtins)[DUE] = False, True
        del self.gate[1:]

    def cool(self) -> None:
        """The hot loop, if there was one, is over."""
        if self._timer:
            self._timer.cancel()
            self._timer.join()
        self._timer = None
        self.wake()

    def close(self) -> None:
        self.cool()
        vars(builtins).pop(DUE, None)


def guess_cost(values: Iterable[object]) -> float:
    """The seconds that saving these may take, from a sample of what they hold."""
    seconds, seen = 0.0, set[int]()
    pending = [(value, 1.0) for value in values]  # each with how many objects it stands for
    for value, weight in pending:
        kind = type(value)
        if id(value) in seen or issubclass(kind, type | ModuleType | FunctionType):
            continue
        seen.add(id(value))
        is_array = kind.__module__ in ("numpy", "torch", "torch.nn.parameter", "pyarrow.lib")
        size = getattr(value, "nbytes", 0) if is_array else sys.getsizeof(value) if kind in (str, bytes) else 0
        seconds += weight * (_SECONDS_AN_OBJECT * (_ATOM_SHARE if kind in _ATOMS else 1) + size / _BYTES_A_SECOND)
        if len(pending) < _MOST_SIZED:
            parts = value if kind in (list, tuple) else gc.get_referents(value)
            sample = parts[:: len(parts) // _SAMPLE or 1]  # type: ignore[index, arg-type]
            pending += [(part, weight * len(parts) / len(sample)) for part in sample]  # type: ignore[arg-type]
    return seconds
