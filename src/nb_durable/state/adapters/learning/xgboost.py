"""XGBoost. A matrix is a native pointer, so only the library can say what is in it."""

from __future__ import annotations

import weakref
from typing import Any

from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.describers import handles
from nb_durable.state.values.leaves import Data
from nb_durable.state.values.shape import Handle

_FIELDS = ("label", "weight", "base_margin", "label_lower_bound", "label_upper_bound", "feature_weights")
# The features cannot change, and getting at them makes a copy.
_features: weakref.WeakKeyDictionary[Any, tuple[object, ...]] = weakref.WeakKeyDictionary()


def _describe_matrix(matrix: Any) -> Handle:
    if matrix not in _features:
        rows = matrix.get_data()
        _features[matrix] = rows.shape, *(Data(each).digest() for each in (rows.data, rows.indices, rows.indptr))
    fields = *map(matrix.get_float_info, _FIELDS), matrix.get_uint_info("group_ptr")
    columns = tuple(matrix.feature_names or ()), tuple(matrix.feature_types or ())
    categories = _categories(matrix) if "c" in columns[1] else None
    return Handle(
        handles.a(matrix), (_features[matrix], *(Data(each).digest() for each in fields), columns, categories)
    )


def _categories(matrix: Any) -> str:
    columns = matrix.get_categories(export_to_arrow=True).to_arrow()
    return repr([(name, None if each is None else each.to_pylist()) for name, each in columns])


ADAPTER = Adapter(values={"DMatrix": _describe_matrix})
