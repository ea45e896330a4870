"""Polars."""

from __future__ import annotations

import json
from typing import Any

import polars as pl

from nb_durable.patching import Patcher
from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.adapters.setting import Parts, Setting
from nb_durable.state.adapters.tables import _columns
from nb_durable.state.describers import objects
from nb_durable.state.values.shape import Description, Handle, Shape

# The options that do not live in environment variables, where not None by default.
_DIRECT = {
    "set_fmt_float": "mixed",
    "set_thousands_separator": "",
    "set_decimal_separator": ".",
    "set_trim_decimal_zeros": False,
}


class PolarsOptions(Setting):
    def __init__(self, patcher: Patcher) -> None:
        super().__init__(patcher)
        self.defaults = {name: _DIRECT.get(name) for name in self.read()}

    def read(self) -> Parts:
        return dict(pl.Config.state())

    def write(self, parts: Parts) -> None:
        options = {**self.read(), **parts}  # load() resets what it is not given
        environment = {name: value for name, value in options.items() if name.isupper()}
        direct = {name: value for name, value in options.items() if not name.isupper()}
        pl.Config.load(json.dumps({"environment": environment, "direct": direct}))


def _describe_plan(plan: Any) -> Description:
    """Polars pickles the notebook's functions with a copy of their globals, which would never follow them again."""
    shape = objects.by_pickling(plan)
    state = shape.state[1] if isinstance(shape, Shape) and shape.fill is objects.fill_reduced else None
    if type(state) is bytes and b"__main__" in state:
        return Handle("a Polars query with a Python function", (state,))
    return shape


ADAPTER = Adapter(
    setting=PolarsOptions, values={**_columns.VALUES, "Expr": _describe_plan, "LazyFrame": _describe_plan}
)
