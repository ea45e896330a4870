"""Notices an interrupt even where a library swallows it, as scikit-learn and `!` commands do.

What ran after one may be half done, so nothing is settled until the user starts another cell.
"""

from __future__ import annotations

import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from nb_durable.host.interrupt import SIGNAL
from nb_durable.patching import Patcher
from nb_durable.session.deadline import is_overdue


class Interrupts:
    """Wraps each handler as it is installed: the kernel sets one for every cell, and trainers set their own."""

    def __init__(self) -> None:
        self._last: float | None = None
        self._shutting_down = False
        self.count = 0
        self._patcher = Patcher()
        native = sys.modules["_signal"]  # `from signal import signal` goes through this too
        self._patcher.around(native, "signal", self._install)
        self._patcher.around(native, "getsignal", lambda getsignal, number: _unwrapped(getsignal(number)))
        self._reinstall()

    @property
    def pending(self) -> bool:
        """Whether the code that is running may have been cut short, by an interrupt or by a time limit."""
        return self._last is not None or self._shutting_down or is_overdue()

    def cell_requested(self, at: float) -> None:
        """A cell that was queued before the interrupt is not one that the user has started since."""
        if self._last is not None and at >= self._last:
            self._last = None

    def shut_down(self) -> None:
        """The kernel may still run queued cells, while it kills their worker processes."""
        self._shutting_down = True

    def close(self) -> None:
        handler = signal.getsignal(signal.SIGINT)
        self._patcher.undo()
        self._reinstall(handler)

    def _reinstall(self, handler: Any = None) -> None:
        handler = handler or signal.getsignal(signal.SIGINT)
        if callable(handler) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)

    def _install(self, install: Callable[..., Any], number: int, handler: Any) -> Any:
        __tracebackhide__ = True
        if number == signal.SIGINT and callable(handler):
            handler = _Noting(handler, self._note)
        return _unwrapped(install(number, handler))

    def _note(self) -> None:
        if not (SIGNAL == signal.SIGINT and is_overdue()):  # on Windows a time limit sends the same signal
            self._last, self.count = time.time(), self.count + 1


class _Noting:
    def __init__(self, handler: Callable[..., Any], note: Callable[[], None]) -> None:
        self.handler, self._note = handler, note

    def __call__(self, number: int, frame: Any) -> None:
        __tracebackhide__ = True
        self._note()
        self.handler(number, frame)


def _unwrapped(handler: Any) -> Any:
    return handler.handler if isinstance(handler, _Noting) else handler
