"""netCDF. The file is the input, with the options for reading it."""

from __future__ import annotations

import os
from typing import Any

import psutil

from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.describers import handles
from nb_durable.state.values.shape import Handle, Shape


def _is_read_only(path: str) -> bool:
    """The library does not say. Nor does the system, except on Linux."""
    return {getattr(each, "mode", None) for each in psutil.Process().open_files() if each.path == path} == {"r"}


def _options(group: Any) -> list[object]:
    own = [(name, each.mask, each.scale, each.always_mask, each.chartostring) for name, each in group.variables.items()]
    return [*own, *(option for each in group.groups.values() for option in _options(each))]


def _describe_group(group: Any) -> Shape:
    file = group
    while file.parent is not None:
        file = file.parent
    if not file.isopen():
        return handles.leftover("a closed dataset", handles.signs_of_closing(file))
    path = os.path.realpath(file.filepath())
    if not _is_read_only(path):
        return handles.unknown(group)
    return Handle("an open dataset", (group.path, *_options(group)), files=[path])


def _describe_part(part: Any) -> Shape:
    shape = _describe_group(part.group())
    return Handle(handles.a(part), (part.name, part.group())) if isinstance(shape, Handle) else shape


ADAPTER = Adapter(values={"Dataset": _describe_group, "Variable": _describe_part, "Dimension": _describe_part})
