"""The reasons to end a run early: a signal, `nb-durable stop`, and the time limit."""

from __future__ import annotations

import signal
import threading
import time
from contextlib import suppress
from typing import Any, Self

from nb_durable.journal import RunRef
from nb_durable.runs import runner
from nb_durable.units import age

GRACE = 5.0  # seconds that an interrupted cell has to end, before its kernel is killed


class RunStopped(Exception):
    """The run was stopped from outside, and can be resumed."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.signal = number

    def __str__(self) -> str:
        return f"stopped by {signal.Signals(self.signal).name}"


class RunTimedOut(TimeoutError):
    pass


class Stopper:
    def __init__(self, timeout: float | None) -> None:
        self.reason: Exception | None = None
        self.at_once = False  # whether a signal raises at once, rather than wait for the next check
        self._timeout, self._began = timeout, time.monotonic()
        self._kill_at = float("inf")
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = {n: signal.signal(n, self._on_signal) for n in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._previous.items():
            with suppress(TypeError):  # one that Python did not install cannot be put back
                signal.signal(number, handler)

    @property
    def grace_is_over(self) -> bool:
        return time.monotonic() >= self._kill_at

    def poll(self, ref: RunRef | None) -> None:
        if self.reason:
            return
        if ref and runner.take_stop(ref):
            self._stop(RunStopped(signal.SIGTERM))
        elif self._timeout is not None and time.monotonic() - self._began > self._timeout:
            self._stop(RunTimedOut(f"the run took over {age(self._timeout)}. Resume it, or raise `--timeout`."))

    def check(self, ref: RunRef | None) -> None:
        self.poll(ref)
        if self.reason:
            raise self.reason

    def _stop(self, reason: Exception) -> None:
        self.reason, self._kill_at = reason, time.monotonic() + GRACE

    def _on_signal(self, number: int, frame: object) -> None:
        if self.at_once:
            raise RunStopped(number)
        if not self.reason:
            self._stop(RunStopped(number))
        elif number == signal.SIGINT:  # a second Ctrl-C
            self._kill_at = 0.0
