"""Time limits and back-off, for steps and recorded calls."""

from __future__ import annotations

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any, TypeVar

from nb_durable.engine.frame import running_task
from nb_durable.engine.units import age
from nb_durable.host.interrupt import SIGNAL, interrupt

T = TypeVar("T")
_REMINDER = 1.0


class TimeIsUp(KeyboardInterrupt):
    """An interrupt, so that `except Exception` lets it through and a running command is ended."""


def back_off(failures: int) -> float:
    return float(min(0.25 * 2 ** min(failures, 8), 30))


@contextmanager
def deadline(seconds: float | None, what: str) -> Iterator[None]:
    """Interrupt the main thread after that long, and raise TimeoutError however the block then ends."""
    if seconds is None:
        yield
        return
    expired, over, task = threading.Event(), threading.Event(), running_task()

    def on_signal(number: int, frame: Any) -> None:
        if not expired.is_set():
            if callable(previous):
                previous(number, frame)
        elif over.is_set():
            return
        elif isinstance(task, asyncio.Task) and running_task() is not task:
            task.get_loop().call_soon_threadsafe(task.cancel)  # raising here would end the event loop
        else:
            raise TimeIsUp(f"after {age(seconds)}")

    def alarm() -> None:
        wait = seconds
        while not over.wait(wait):
            expired.set()
            interrupt()
            wait = _REMINDER

    previous = signal.signal(SIGNAL, on_signal)
    timer = threading.Thread(target=alarm, name="nb_durable-deadline", daemon=True)
    timer.start()
    try:
        yield
    except (TimeIsUp, asyncio.CancelledError):
        if not expired.is_set():
            raise
    finally:
        over.set()
        timer.join()
        signal.signal(SIGNAL, previous)
    if expired.is_set():
        raise TimeoutError(f"{what} timed out after {age(seconds)}")


def within(seconds: float | None, what: str, function: Callable[[], T]) -> T:
    if seconds is None or threading.current_thread() is threading.main_thread():
        with deadline(seconds, what):
            return function()
    # No signal reaches another thread, so the call gets a thread that can be left behind.
    future: Future[T] = Future()

    def work() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    worker = threading.Thread(target=copy_context().run, args=[work], daemon=True)
    worker.start()
    worker.join(seconds)
    if not future.done():
        raise TimeoutError(f"{what} timed out after {age(seconds)}")
    return future.result()
