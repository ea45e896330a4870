"""pandas."""

from __future__ import annotations

import warnings
from typing import Any

import pandas as pd
from pandas._config import config
from pandas.api.typing import DataFrameGroupBy, Expanding, Rolling, SeriesGroupBy
from pandas.io.formats import format as formats

from nb_durable.patching import Patcher
from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.adapters.setting import GONE, Parts, Setting, differences
from nb_durable.state.adapters.tables import _frames


class PandasOptions(Setting):
    """The options that are not at their defaults, from the tables behind `get_option`, which is slow and warns."""

    def __init__(self, patcher: Patcher) -> None:
        super().__init__(patcher)
        self._places: list[tuple[str, dict[str, Any], str]] = []
        self._initial: Parts = {}
        for formatter in formats.DataFrameFormatter, formats.SeriesFormatter:
            patcher.after(formatter, "__init__", self.used)

    def read(self) -> Parts:
        if len(self._places) != len(config._registered_options):  # other libraries register options too
            self._places = [(name, *config._get_root(name)) for name in config._registered_options]
            self._initial = {name: option.defval for name, option in config._registered_options.items()}
        return differences(self._initial, {name: table[key] for name, table, key in self._places})

    def write(self, parts: Parts) -> None:
        with warnings.catch_warnings(action="ignore"):
            for name, value in parts.items():
                pd.set_option(name, config._registered_options[name].defval if value is GONE else value)


_EXTENSIBLE = (pd.DataFrame, pd.Series, pd.Index, DataFrameGroupBy, SeriesGroupBy, Rolling, Expanding)
_OWN = {cls: set(vars(cls)) for cls in _EXTENSIBLE}


def _added() -> list[tuple[type, str]]:
    grown = (cls for cls, names in _OWN.items() if len(vars(cls)) != len(names))
    return [(cls, name) for cls in grown for name in sorted(vars(cls).keys() - _OWN[cls]) if not name.startswith("__")]


ADAPTER = Adapter(
    setting=PandasOptions, brings=("numpy",), added=_added, unshare=_frames.unshare, values=_frames.VALUES
)
