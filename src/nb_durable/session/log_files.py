"""Log files that a plain cell starts afresh, as `filemode="w"` does. A replay writes the step's lines to them again.

Any other log still has those lines from the first time.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from contextlib import suppress

from nb_durable.inputs import shorten


class LogFiles:
    """Made before the step writes anything."""

    def __init__(self, workspace: str) -> None:
        handlers = (reference() for reference in vars(logging)["_handlerList"])
        self._logs = {
            shorten(handler.baseFilename, workspace): (handler, _length(handler))
            for handler in handlers
            if isinstance(handler, logging.FileHandler) and "w" in handler.mode and handler.stream
            if os.path.isfile(handler.baseFilename)
        }

    def written(self) -> dict[str, bytes]:
        """What each has gained."""
        gained = {}
        for name, (handler, start) in self._logs.items():
            with suppress(OSError), open(handler.baseFilename, "rb") as file:  # it may have been rotated away
                file.seek(start)
                gained[name] = file.read()
        return {name: data for name, data in gained.items() if data}

    def write_again(self, gained: Mapping[str, bytes]) -> None:
        for name in gained.keys() & self._logs.keys():
            handler, start = self._logs[name]
            if stream := handler.stream:
                stream.seek(start)
                stream.truncate()
                stream.buffer.write(gained[name])
                stream.flush()


def _length(handler: logging.FileHandler) -> int:
    handler.flush()
    return os.path.getsize(handler.baseFilename)
