"""HDF5. The file is the input."""

from __future__ import annotations

import os
from typing import Any

from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.describers import handles
from nb_durable.state.values.shape import UNKNOWN, Handle, Origin, Shape


def _describe(item: Any) -> Shape:
    if not item.id.valid:
        return handles.leftover("a part of a closed file")
    file = item.file
    probe = None if file.mode == "r" else UNKNOWN
    return Handle(
        handles.a(item), (item.name,), probe=probe, origin=Origin.MADE, files=[os.path.abspath(file.filename)]
    )


ADAPTER = Adapter(values={"HLObject": _describe})
