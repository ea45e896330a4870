"""OpenCV. Its key points and matches are plain records that do not pickle."""

from __future__ import annotations

from functools import partial
from typing import Any

from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.values.shape import Shape, call

_FIELDS = {
    "KeyPoint": ("pt", "size", "angle", "response", "octave", "class_id"),
    "DMatch": ("queryIdx", "trainIdx", "imgIdx", "distance"),
}


def fill_fields(record: Any, *values: Any) -> None:
    for name, value in zip(_FIELDS[type(record).__name__], values, strict=True):
        setattr(record, name, value)


def _describe(fields: tuple[str, ...], record: Any) -> Shape:
    return Shape(call, (type(record),), fill_fields, [getattr(record, name) for name in fields])


ADAPTER = Adapter(values={name: partial(_describe, fields) for name, fields in _FIELDS.items()})
