"""xarray. It makes an empty `attrs` and `encoding` on first use, as when a dataset is shown."""

from __future__ import annotations

from typing import Any

from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.describers import objects
from nb_durable.state.values.shape import Shape


def _describe(data: Any) -> Shape:
    _ = data.attrs, data.encoding
    return objects.as_attributes(data)


ADAPTER = Adapter(values=dict.fromkeys(("Dataset", "Variable"), _describe))
