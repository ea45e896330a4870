"""The random names and the times that libraries make up while a plain cell runs. They differ in every kernel."""

from __future__ import annotations

import os
import re
import secrets
import sys
import tempfile
import time
import uuid
from collections import deque
from collections.abc import Callable, Collection, Iterable
from datetime import datetime
from types import FrameType
from typing import Any

from nb_durable import locality
from nb_durable.patching import Patcher

_MOST_A_CELL, _MOST_KEPT = 128, 512
_CLOCKS = (time.time, time.monotonic, time.perf_counter)
_ASKS_THE_TIME = ("time", "monotonic", "perf_counter", "timestamp", "now", "utcnow", "today")
_MAKERS = ("uuid", "tempfile", "secrets", __name__, Patcher.__module__)


class MadeUp:
    """A name is known because it was seen being made, never by its look: an id from a file or a server is data."""

    def __init__(self) -> None:
        self._patcher = Patcher()
        self._names: deque[str] = deque(maxlen=_MOST_KEPT)  # the first eight characters of each
        self._spans: deque[tuple[float, float]] = deque(maxlen=_MOST_KEPT)
        self._began: list[float] = []
        self._count = 0

    def __bool__(self) -> bool:
        return bool(self._names)

    def start(self, attributes: Collection[str]) -> None:
        """A cell with these attributes in it is about to run. If it asks for the time itself, that may be data."""
        self.stop()
        asks = any(name in attributes for name in _ASKS_THE_TIME)
        self._began, self._count = [] if asks else [clock() for clock in _CLOCKS], 0
        self._patcher.after(uuid.UUID, "__init__", self._note_uuid)
        self._patcher.around(vars(tempfile)["_RandomNameSequence"], "__next__", self._note_temporary)
        self._patcher.around(secrets, "token_bytes", self._note_token)

    def stop(self) -> None:
        self._patcher.undo()
        self._spans += zip(self._began, (clock() for clock in _CLOCKS), strict=False)
        self._began = []

    def without(self, text: str) -> str | None:
        """The text less the name in it. None if it has none, or is the path of something with content."""
        name = next((name for name in list(self._names) if name in text), None) if len(text) >= 8 else None
        if name is None or os.path.isfile(text) or (os.path.isdir(text) and os.listdir(text)):
            return None
        return re.sub(f"{name}[0-9a-f-]*", "*", text)

    def among(self, texts: Iterable[str]) -> set[str]:
        return {name for text in texts for name in list(self._names) if name in text}

    def occurs_in(self, data: Any) -> bool:
        return bool(re.search("|".join(self._names).encode(), memoryview(data).cast("B")))

    def is_clock_reading(self, value: object) -> bool:
        """A round number may lie in a long cell's span by chance."""
        if type(value) is datetime and value.microsecond and value.year == time.localtime().tm_year:
            value = value.timestamp()
        elif type(value) is not float or value == round(value, 3):
            return False
        return any(began <= value <= ended for began, ended in self._spans)

    def _note_uuid(self, made: uuid.UUID, /, *args: Any, version: int | None = None, **kwargs: Any) -> None:
        if version == 4:
            self._note(made.hex[:8])

    def _note_temporary(self, original: Callable[[Any], str], sequence: Any) -> str:
        self._note(name := original(sequence))
        return name

    def _note_token(self, original: Callable[..., bytes], *args: Any, **kwargs: Any) -> bytes:
        if len(token := original(*args, **kwargs)) >= 4:
            self._note(token[:4].hex())
        return token

    def _note(self, name: str) -> None:
        """One that the user's own code asks for is data. So are many, and making those is not to be slowed."""
        self._count += 1
        if self._count == _MOST_A_CELL:
            self._patcher.undo()
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_globals.get("__name__") in _MAKERS:
            frame = frame.f_back
        caller = frame and frame.f_globals.get("__name__")
        if caller != "__main__" and not locality.is_local(caller):
            self._names.append(name)
