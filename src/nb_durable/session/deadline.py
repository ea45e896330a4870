"""Time limits and back-off, for steps and recorded calls."""

from __future__ import annotations

import asyncio
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any, TypeVar

from nb_durable.host.interrupt import SIGNAL, interrupt
from nb_durable.units import age

T = TypeVar("T")
ABANDONED = "nb_durable-timed-call"  # names a thread whose result is dropped if it comes too late
_REMINDER = 1.0
_COMMANDS = ("system", "system_piped", "system_raw", "getoutput")

_expiries: list[threading.Event] = []  # one for each deadline that is open


class TimedOut(KeyboardInterrupt):
    """An interrupt, so that `except Exception` lets it through and a running command is ended."""


def is_overdue() -> bool:
    return bool(_expiries) and any(expired.is_set() for expired in _expiries)


def running_task() -> object:
    return asyncio.current_task() if asyncio._get_running_loop() else None


def back_off(failures: int) -> float:
    return float(min(0.25 * 2 ** min(failures, 8), 30))


def _late(what: str, seconds: float) -> str:
    return f"{what} timed out after {age(seconds)}"


@contextmanager
def deadline(seconds: float | None, what: str) -> Iterator[None]:
    """Interrupt the main thread after that long, and raise TimeoutError however the block then ends."""
    __tracebackhide__ = True
    if seconds is None:
        yield
        return
    expired, over, task = threading.Event(), threading.Event(), running_task()

    def on_signal(number: int, frame: Any) -> None:
        __tracebackhide__ = True
        if not expired.is_set():
            if callable(previous):
                previous(number, frame)
        elif over.is_set() or _is_showing_a_traceback(frame):
            return
        elif isinstance(task, asyncio.Task) and running_task() is not task:
            task.get_loop().call_soon_threadsafe(task.cancel)  # raising here would end the event loop
        else:
            _raise_after_command(frame, _late(what, seconds))
            raise TimedOut(_late(what, seconds))

    def alarm() -> None:
        wait = seconds
        while not over.wait(wait):
            expired.set()
            interrupt()
            wait = _REMINDER

    previous = signal.signal(SIGNAL, on_signal)
    timer = threading.Thread(target=alarm, name="nb_durable-deadline", daemon=True)
    timer.start()
    _expiries.append(expired)
    try:
        yield
    except (TimedOut, asyncio.CancelledError):
        if not expired.is_set():
            raise
    finally:
        over.set()
        timer.join()
        _expiries.remove(expired)
        signal.signal(SIGNAL, previous)
    if expired.is_set():
        raise TimeoutError(_late(what, seconds))


def _is_showing_a_traceback(frame: Any) -> bool:
    """The body has ended by then, and another interrupt would only lose its traceback."""
    return any(each.f_code.co_name == "showtraceback" for each, _ in traceback.walk_stack(frame))


def _raise_after_command(frame: Any, message: str) -> None:
    """A `!` command takes an interrupt for itself and lets the cell go on, so raise again when it returns."""
    while frame.f_back and frame.f_back.f_globals.get("__name__") != "__main__":
        frame = frame.f_back

    def on_return(returning: Any, event: str, value: object) -> None:
        if returning is frame and event == "return":
            raise TimedOut(message)  # which also removes this hook

    if frame.f_code.co_name in _COMMANDS and sys.getprofile() is None:
        sys.setprofile(on_return)


def within(seconds: float, what: str, function: Callable[[], T]) -> T:
    __tracebackhide__ = True
    if threading.current_thread() is threading.main_thread():
        with deadline(seconds, what):
            return function()
    # No signal reaches another thread, so the call gets a thread that can be left behind.
    future: Future[T] = Future()

    def work() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    worker = threading.Thread(target=copy_context().run, args=[work], name=ABANDONED, daemon=True)
    worker.start()
    worker.join(seconds)
    if not future.done():
        raise TimeoutError(_late(what, seconds))
    return future.result()
