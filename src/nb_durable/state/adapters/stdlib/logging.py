"""Handlers that write to a file, or keep their lines in memory. The loggers' set-up is in `process/logs.py`."""

from __future__ import annotations

import io
import logging
from typing import Any

from nb_durable import locality
from nb_durable.state.adapters.interface import Adapter, Shared
from nb_durable.state.values.shape import Shape

_OF_THE_OPEN_FILE = ("lock", "stream", "mode", "_builtin_open")


def make_file_handler(kind: type[logging.FileHandler]) -> logging.FileHandler:
    """It opens its file at its next record, and keeps what is there."""
    handler = kind.__new__(kind)
    logging.Handler.__init__(handler)
    vars(handler).update(stream=None, mode="a", _builtin_open=open)
    return handler


def fill_file_handler(handler: logging.FileHandler, attributes: dict[str, Any]) -> None:
    vars(handler).update(attributes)


def _describe_file_handler(handler: logging.FileHandler) -> Shape:
    attributes = {name: value for name, value in sorted(vars(handler).items()) if name not in _OF_THE_OPEN_FILE}
    return Shape(make_file_handler, (type(handler),), fill_file_handler, (attributes,))


def _collectors() -> tuple[object, ...]:
    """What a line that is logged may change in memory: the user's own handlers, and the buffers of plain ones."""
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    found = [
        (logger.name, handler if own else vars(handler)["stream"])
        for logger in loggers
        if isinstance(logger, logging.Logger)
        for handler in logger.handlers
        if (own := locality.is_users(type(handler)))
        or (type(handler) is logging.StreamHandler and type(handler.stream) is io.StringIO)
    ]
    return tuple(collector for _, collector in sorted(found, key=lambda each: each[0]))


# Which handlers a logger has is a setting, so there is nothing to write here.
ADAPTER = Adapter(shared=Shared(_collectors, lambda _: None), values={"FileHandler": _describe_file_handler})
