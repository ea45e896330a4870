"""Handlers that write to a file. The loggers' set-up is in `process.logs`."""

from __future__ import annotations

import logging
from typing import Any

from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.shape import Shape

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


ADAPTER = Adapter(values={"FileHandler": _describe_file_handler})
