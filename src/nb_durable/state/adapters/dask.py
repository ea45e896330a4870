"""Dask. A lazy collection is its graph, which is never computed for a fingerprint."""

from __future__ import annotations

import sys
from typing import Any

import dask.config

from nb_durable.state import library
from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.setting import GONE, Parts, Setting, differences
from nb_durable.state.shape import Shape, call
from nb_durable.state.spies import Spies


class Config(Setting):
    """The keys that the user's code has set. Imports and clients set many more, and will set them again."""

    def __init__(self, spies: Spies) -> None:
        super().__init__(spies)
        self._initial: dict[str, Any] = {}
        spies.around(dask.config.set, "__init__", self._set)

    def _set(self, original: Any, setter: Any, arg: Any = None, *args: Any, **kwargs: Any) -> None:
        caller = sys._getframe(2).f_globals.get("__name__")
        if caller in ("__main__", __name__) or library.is_local(caller):
            for key in (*(arg or ()), *(each.replace("__", ".") for each in kwargs)):
                self._initial.setdefault(key, dask.config.get(key, GONE))
        original(setter, arg, *args, **kwargs)

    def read(self) -> Parts:
        return differences(self._initial, {key: dask.config.get(key, GONE) for key in self._initial})

    def write(self, parts: Parts) -> None:
        for key, value in parts.items():
            wanted = self._initial.get(key, GONE) if value is GONE else value
            if wanted is GONE:
                dask.config.pop(key, None)
            else:
                dask.config.set({key: wanted})


# An expression is its operands. The rest is cached, and is shared with any equal expression that is alive.
ADAPTER = Adapter(setting=Config, values={"Expr": lambda expr: Shape(call, (type(expr), *expr.operands))})
