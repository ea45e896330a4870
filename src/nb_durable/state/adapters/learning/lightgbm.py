"""LightGBM. Training turns a dataset's rows into native bins, and lets go of the rows. A replay does the same."""

from __future__ import annotations

import os
import weakref
from typing import Any

from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.describers import handles, objects
from nb_durable.state.describers.containers import flatten, pairs
from nb_durable.state.values import atoms
from nb_durable.state.values.shape import Handle, Origin, Shape

# The digest of the rows that each dataset had when it was last seen with them.
_rows: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


def make_dataset(cls: Any, *unsaveable: object) -> Any:
    return cls(None)


def fill_dataset(dataset: Any, is_binned: bool, parameters: tuple[Any, ...], *attributes: Any) -> None:
    if is_binned and dataset._handle is None:
        for each in dataset.get_ref_chain():
            if each._handle is None:
                each.params = dict(pairs(parameters))
        vars(dataset).update(each for each in pairs(attributes) if each[0] in ("reference", "categorical_feature"))
        dataset.construct()
    vars(dataset).update(pairs(attributes))


def _describe_dataset(dataset: Any) -> Shape:
    attributes = {name: value for name, value in objects.python_attributes(dataset).items() if name != "_handle"}
    is_binned, rows = dataset._handle is not None, attributes["data"]
    state = is_binned, flatten((dataset.params or {}).items()), *flatten(attributes.items())
    shape = Shape(make_dataset, (type(dataset),), fill_dataset, state)
    if not is_binned:
        _rows[dataset] = atoms.digest(rows)
    files = [os.path.abspath(rows)] if isinstance(rows, str | os.PathLike) else []
    origin = Origin.DATA if is_binned and dataset not in _rows else Origin.NONE
    bins = Handle(handles.a(dataset), (_rows.get(dataset) if is_binned else None,), origin=origin, files=files)
    shape.key, shape.hints = (bins, *state), (bins,) * is_binned
    return shape


ADAPTER = Adapter(values={"Dataset": _describe_dataset})
