"""Does a job on a thread of its own soon after it is asked for, however often that is, at a bounded cost."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable

_DELAY = 0.25  # seconds in which requests gather
_SHARE = 0.02  # of one core, and so of the interpreter's lock


class Throttle:
    def __init__(self, job: Callable[[], None]) -> None:
        self._job = job
        self._wanted, self._stopped = threading.Event(), threading.Event()
        threading.Thread(target=self._work, name="nb_durable plan", daemon=True).start()

    def ask(self) -> None:
        if not self._wanted.is_set():
            self._wanted.set()

    def stop(self) -> None:
        self._stopped.set()
        self._wanted.set()

    def _work(self) -> None:
        while self._wanted.wait() and not self._stopped.wait(_DELAY):
            self._wanted.clear()
            began = time.thread_time()
            try:
                self._job()
            except Exception:  # it would be printed among a cell's outputs; the next request tries again
                logging.getLogger(__name__).debug("the job failed", exc_info=True)
            if self._stopped.wait((time.thread_time() - began) / _SHARE - _DELAY):
                return
