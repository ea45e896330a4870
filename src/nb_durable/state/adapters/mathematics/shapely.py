"""Shapely. A geometry pickles without its precision grid and its preparation, and no attribute shows either."""

from __future__ import annotations

from typing import Any

import shapely

from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.values.shape import Shape


def make_geometry(grid: float, unpickle: Any, *args: Any) -> Any:
    geometry = unpickle(*args)
    return shapely.set_precision(geometry, grid, mode="pointwise") if grid else geometry


def fill_geometry(geometry: Any, prepared: bool) -> None:
    (shapely.prepare if prepared else shapely.destroy_prepared)(geometry)


def _describe(geometry: Any) -> Shape:
    unpickle, args = geometry.__reduce__()
    grid, prepared = float(shapely.lib.get_precision(geometry)), bool(geometry._geom_prepared)
    return Shape(make_geometry, (grid, unpickle, *args), fill_geometry, (prepared,))


ADAPTER = Adapter(values={"Geometry": _describe})
