"""Looking at a pipe, and at the thread that reads it, without disturbing either."""

import sys
import threading
import time

if sys.platform == "win32":

    def unread(descriptor: int) -> bool:
        return False  # ipykernel captures no descriptors there

else:
    import fcntl
    import termios

    def unread(descriptor: int) -> bool:
        return any(fcntl.ioctl(descriptor, termios.FIONREAD, b"\0\0\0\0"))


def busy_time(thread: threading.Thread) -> float | None:
    """The processor time that a thread has used, where the platform tells."""
    if sys.platform != "linux" or thread.ident is None or not thread.is_alive():
        return None
    return time.clock_gettime(time.pthread_getcpuclockid(thread.ident))
