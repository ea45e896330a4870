"""Breaks the main thread out of whatever it is doing, a blocking call included."""

import _thread
import signal
import sys
import threading

if sys.platform == "win32":
    SIGNAL = signal.SIGINT  # the only one that ends a sleep there

    def interrupt() -> None:
        signal.raise_signal(SIGNAL)  # `interrupt_main` would not set the event that a sleep waits on

else:
    SIGNAL = signal.SIGALRM

    def interrupt() -> None:
        signal.pthread_kill(threading.main_thread().ident or _thread.get_ident(), SIGNAL)
