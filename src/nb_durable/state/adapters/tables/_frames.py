"""pandas' frames, series and indexes.

A frame is saved block by block, as it is laid out: sums then round as they did, and what shared memory shares it
again, with the bookkeeping that copy-on-write needs. Its fingerprint goes column by column, whatever the layout.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from pandas._libs.arrays import NDArrayBacked
from pandas._libs.internals import BlockPlacement, BlockValuesRefs
from pandas.core.generic import NDFrame
from pandas.core.internals.blocks import new_block
from pandas.core.internals.managers import BlockManager, SingleBlockManager

from nb_durable.state.adapters.arrays import _arrays
from nb_durable.state.describers import objects
from nb_durable.state.describers.containers import flatten, pairs
from nb_durable.state.values.shape import Describer, Description, Shape, atom

# Up to this size, values are copied to bring them into one layout.
_WORTH_COPYING = 4 << 20
_INTERNALS = frozenset({"_mgr", "_attrs", "_flags", "_item_cache", "_is_copy", "_cacher", "_cache"})
_OF_AN_INDEX = frozenset({"_data", "_range", "_cache", "_id", "_references"})
_TIMES = (pd.arrays.DatetimeArray, pd.arrays.TimedeltaArray)


def _column_keys(values: Any) -> list[Any]:
    """For each column in these values, what its fingerprint should cover."""
    array = values._ndarray if isinstance(values, _TIMES) else values
    columns = len(values) if values.ndim == 2 else 1
    if isinstance(array, np.ndarray) and array.dtype.kind in "biufcmM":
        rows = np.atleast_2d(array)
        if rows.strides[1] == rows.itemsize or rows.nbytes <= _WORTH_COPYING:
            kind = (str(values.dtype), str(getattr(values, "freq", None)))
            return [(kind, _arrays.data_of(np.ascontiguousarray(row))) for row in rows]
    if isinstance(array, np.ndarray) and array.dtype == object and array.size * 64 <= _WORTH_COPYING:
        return [("object", tuple(row.tolist())) for row in np.atleast_2d(array)]
    return [(column, values) for column in range(columns)]


def make_frame(cls: Any) -> Any:
    return cls.__new__(cls)


def fill_frame(frame: Any, attrs: Any, allows_duplicates: bool, extras: Any, axes: Any, *flat: Any) -> None:
    blocks = [
        new_block(values, BlockPlacement(np.array(places, np.intp)), ndim=len(axes), refs=refs)
        for places, values, refs in zip(flat[::3], flat[1::3], flat[2::3], strict=True)
    ]
    if len(axes) == 1:
        blocks[0].mgr_locs = BlockPlacement(slice(0, len(axes[0])))
        manager = SingleBlockManager(blocks[0], axes[0])
    else:
        manager = BlockManager(tuple(blocks), list(axes), verify_integrity=False)
    vars(frame).clear()
    NDFrame.__init__(frame, manager)
    vars(frame).update(pairs(extras))
    if attrs is not None:
        object.__setattr__(frame, "_attrs", attrs)
    frame.flags._allows_duplicate_labels = allows_duplicates


def _describe_frame(frame: Any) -> Shape:
    manager = frame._mgr
    extras = flatten(item for item in vars(frame).items() if item[0] not in _INTERNALS)
    head = (frame._attrs or None, frame.flags.allows_duplicate_labels, extras, tuple(manager.axes))
    blocks: list[Any] = []
    columns: dict[int, Any] = {}
    for block in manager.blocks:
        places = tuple(block.mgr_locs.as_array.tolist()) if frame.ndim == 2 else (0,)
        blocks += places, block.values, block.refs
        columns.update(zip(places, _column_keys(block.values), strict=True))
    key = (type(frame), *head[:2], *extras, *manager.axes, *flatten(columns[place] for place in sorted(columns)))
    return Shape(make_frame, (type(frame),), fill_frame, (*head, *blocks), key=key)


def unshare(values: list[Any], is_written: Callable[[object], bool]) -> None:
    """Give lazy copies that the step did not know of their own data, as a write through pandas would have."""
    if int(pd.__version__.partition(".")[0]) < 3 and pd.get_option("mode.copy_on_write") is not True:
        return
    blocks = [block for each in values if isinstance(each, NDFrame) for block in each._mgr.blocks]
    known = set(map(id, blocks + values))
    for block in blocks:
        for reference in block.refs.referenced_blocks if is_written(block.values) else ():
            if (other := reference()) is None or id(other) in known:
                continue
            if isinstance(other, pd.Index):
                other._data, other._cache = other._data.copy(), {}
            else:
                other.values = other.values.copy()


def make_index(cls: Any, data: Any, refs: Any) -> Any:
    if refs is not None:
        return cls._simple_new(data, refs=refs)
    vars(index := cls._simple_new(data)).pop("_references", None)  # a subclass may make itself without any
    return index


def fill_index(index: Any, *flat: Any) -> None:
    vars(index).update(pairs(flat))


def _describe_index(index: Any) -> Shape:
    cls = type(index)
    state = flatten(sorted(item for item in vars(index).items() if item[0] not in _OF_AN_INDEX))
    if isinstance(index, pd.RangeIndex):
        return Shape(make_index, (cls, index._range, None), fill_index, state)
    key = (cls, *state, *_column_keys(index._data)[0])
    return Shape(make_index, (cls, index._data, index._references), fill_index, state, key=key)


def make_levels(cls: Any, sortorder: Any, *flat: Any) -> Any:
    return cls(levels=flat[::2], codes=flat[1::2], sortorder=sortorder, verify_integrity=False)


def fill_levels(index: Any, *names: Any) -> None:
    """After the names of its levels may come a name of its own, which xarray gives it."""
    index._set_names(names[: index.nlevels])
    index._name = names[-1] if len(names) > index.nlevels else None


def _describe_levels(index: Any) -> Shape:
    parts = list(zip(index._levels, index.codes, strict=True))
    meant = (each for level, codes in parts for each in (*_column_keys(level._values)[0], *_column_keys(codes)[0]))
    args = (type(index), index.sortorder, *flatten(parts))
    names = tuple(index.names) if index.name is None else (*index.names, index.name)
    return Shape(make_levels, args, fill_levels, names, key=(*names, *meant))


def _attributes(array: Any) -> tuple[Any, ...]:
    attributes = {name: value for name, value in vars(array).items() if name != "_cache"}
    chunked = attributes.get("_pa_array")
    if chunked is not None and chunked.num_chunks > 1 and chunked.nbytes <= _WORTH_COPYING:
        attributes["_pa_array"] = sys.modules["pyarrow"].chunked_array([chunked.combine_chunks()])
    return flatten(sorted(attributes.items()))


def make_extension(cls: Any) -> Any:
    return objects.native_base(cls).__new__(cls)


def fill_extension(array: Any, backing: Any, dtype: Any, *flat: Any) -> None:
    if backing is not None:
        NDArrayBacked.__init__(array, backing, dtype)
    vars(array).clear()
    vars(array).update(pairs(flat), _cache={})  # an Arrow array counts on having one


def _describe_extension(array: Any) -> Shape:
    backing = (array._ndarray, array._dtype) if isinstance(array, NDArrayBacked) else (None, None)
    return Shape(make_extension, (type(array),), fill_extension, (*backing, *_attributes(array)))


def _describe_categories(dtype: Any) -> Shape:
    return Shape(pd.CategoricalDtype, (dtype.categories, dtype.ordered), value=True)


def _without_caches(obj: Any) -> Description:
    return objects.as_attributes(obj, frozenset({"_cache"}))


VALUES: dict[str, Describer] = {
    "NDFrame": _describe_frame,
    "MultiIndex": _describe_levels,
    "Index": _describe_index,
    "ExtensionArray": _describe_extension,
    "BlockValuesRefs": lambda _: Shape(BlockValuesRefs),
    "CategoricalDtype": _describe_categories,
    **dict.fromkeys(("BaseGroupBy", "BaseGrouper", "Grouping", "BaseWindow", "Resampler"), _without_caches),
    **dict.fromkeys(("ExtensionDtype", "Timestamp", "Timedelta", "Period", "Interval", "BaseOffset"), atom),
    **dict.fromkeys(("NAType", "NaTType"), atom),
}
