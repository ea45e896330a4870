"""A few threads over one list of jobs. Hashing, ciphers and file calls all release the interpreter's lock."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

from nb_durable.host.threads import start_helper

T = TypeVar("T")


def share(
    jobs: Iterable[T], work: Callable[[Iterator[T]], object], threads: int, tick: Callable[[], object] = lambda: None
) -> None:
    """Each thread, the caller's among them, runs `work` on the jobs that it gets to first.

    `tick` is called often, and only by the caller's thread. However this ends, no job is still running.
    """
    queue = deque(jobs)
    errors: list[BaseException] = []

    def take(after_each: Callable[[], object]) -> Iterator[T]:
        while True:
            try:
                job = queue.popleft()
            except IndexError:
                return
            yield job
            after_each()

    def help_out(busy: threading.RLock) -> None:
        with busy:
            try:
                work(take(lambda: None))
            except BaseException as error:
                queue.clear()
                errors.append(error)

    # Locks rather than join(), which an interrupt can fool: a helper that has not yet taken its lock finds no job.
    helpers = [threading.RLock() for _ in range(min(threads, len(queue)) - 1)]
    try:
        for busy in helpers:
            start_helper(partial(help_out, busy))
        work(take(tick))
        _wait(helpers)
    except BaseException:
        queue.clear()
        _wait(helpers)
        raise
    if errors:
        raise errors[0]
    tick()


def _wait(locks: list[threading.RLock]) -> None:
    for lock in locks:
        with lock:
            pass
