"""Gets all that a cell has printed out of ipykernel's buffers and pipes, at no cost where it printed nothing."""

from __future__ import annotations

import threading
import time
from typing import Any

from nb_durable.host.pipes import busy_time, unread
from nb_durable.patching import Patcher

_PATIENCE = 2.0


class Drain:
    """For one of the kernel's streams. Flushing one is a round trip to another thread, as dear as a small step."""

    def __init__(self, stream: Any, patcher: Patcher) -> None:
        self._stream = stream
        self._pipe: int | None = getattr(stream, "_fid", None)
        self._watcher: threading.Thread | None = getattr(stream, "watch_fd_thread", None)
        self._watched = busy_time(self._watcher) if self._watcher else None
        self._sending = False
        # Before ipykernel 6.29 a stream has one buffer, not one for each request.
        self._single = hasattr(stream, "_rotate_buffer")
        self._rotate = patcher.put(stream, "_rotate_buffer" if self._single else "_rotate_buffers", self._note_rotation)

    def _note_rotation(self) -> Any:
        before, self._sending = self._sending, True
        buffers = self._rotate()
        self._sending = before or bool(buffers.tell() if self._single else buffers)
        return buffers

    def __call__(self) -> None:
        if self._pipe is not None and self._watcher:
            self._await_watcher(self._pipe, self._watcher)
        if self._holds_text() or self._sending:
            self._stream.flush()
            self._sending = False

    def _holds_text(self) -> bool:
        with self._stream._buffer_lock:
            return bool(self._stream._buffer.tell() if self._single else self._stream._buffers)

    def _await_watcher(self, pipe: int, watcher: threading.Thread) -> None:
        """Output on the file descriptor comes by a thread, which may have read it and not yet passed it on."""
        give_up = time.monotonic() + _PATIENCE
        if not unread(pipe) and self._watched is not None and busy_time(watcher) == self._watched:
            return
        while time.monotonic() < give_up:
            self._watched = busy_time(watcher)
            time.sleep(0.003)
            if not unread(pipe) and busy_time(watcher) == self._watched:
                return
