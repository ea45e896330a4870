"""Notes the kernel's memory as it changes, since a kernel that is killed for want of it can say nothing."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress

from nb_durable.errors import Refusal
from nb_durable.host import memory
from nb_durable.host.threads import start_helper
from nb_durable.observe import Observer
from nb_durable.plan.notes import Memory

_EVERY = 0.25  # seconds
_WORTH_NOTING = 0.01  # of the limit


class MemoryLog:
    def __init__(self, note: Callable[[Memory], None]) -> None:
        self.cell = ""  # the plain cell that is executing
        self._note, self._stopped = note, threading.Event()
        self._last = Memory("", memory.held(), memory.limit())
        note(self._last)
        start_helper(self._work)

    def stop(self) -> None:
        self._stopped.set()

    def _work(self) -> None:
        while not self._stopped.wait(_EVERY):
            with Observer.quiet(), suppress(Refusal, OSError, ValueError, MemoryError):
                last, now = self._last, Memory(self.cell, memory.held(), self._last.limit)
                if now.cell != last.cell or abs(now.held - last.held) > min(_WORTH_NOTING * now.limit, last.held / 4):
                    self._last = now
                    self._note(now)
