"""Does a job on a thread of its own soon after it is asked for, however often that is, at a bounded cost."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable

_DELAY = 0.25  # seconds in which requests gather
_POLL = 1.0
_SHARE = 0.02  # of one core, and so of the interpreter's lock


class Throttle:
    def __init__(self, job: Callable[[], None], is_due: Callable[[], bool]) -> None:
        """`is_due` is polled, for what nobody announces."""
        self._job, self._is_due = job, is_due
        self._spent = self._ended = 0.0
        self._wanted, self._stopped = threading.Event(), threading.Event()
        threading.Thread(target=self._work, name="nb_durable plan", daemon=True).start()

    def ask(self) -> None:
        if not self._wanted.is_set():
            self._wanted.set()

    def charge(self, seconds: float) -> None:
        """For a part of the job that another thread did."""
        self._spent += seconds

    def stop(self) -> None:
        self._stopped.set()
        self._wanted.set()

    def _work(self) -> None:
        while not self._stopped.is_set():
            if not (self._wanted.wait(_POLL) or self._is_due()):
                continue
            spent, self._spent = self._spent, 0.0
            if self._stopped.wait(max(_DELAY, spent / _SHARE - (time.monotonic() - self._ended))):
                return
            self._wanted.clear()
            began = time.thread_time()
            try:
                self._job()
            except Exception:  # it would be printed among a cell's outputs; the next request tries again
                logging.getLogger(__name__).debug("the job failed", exc_info=True)
            self.charge(time.thread_time() - began)
            self._ended = time.monotonic()
