"""Threads for work that can be done without them."""

import _thread
from collections.abc import Callable
from contextlib import suppress


def start_helper(work: Callable[[], object]) -> None:
    """Run `work` on a thread of its own. When memory is short it may never start, so nobody may wait for that.

    `threading.Thread.start` does wait, and for ever if the new thread cannot allocate its first frame.
    """
    with suppress(RuntimeError):  # no room for its stack
        _thread.start_new_thread(work, ())
