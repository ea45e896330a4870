"""NumPy."""

from __future__ import annotations

import sys

import numpy as np

from nb_durable.patching import Patcher
from nb_durable.state.adapters.arrays import _arrays
from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.adapters.setting import Parts, Setting
from nb_durable.state.values.shape import atom

_ERRORS = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}
_PRINTING = {
    "edgeitems": 3,
    "threshold": 1000,
    "floatmode": "maxprec",
    "precision": 8,
    "suppress": False,
    "linewidth": 75,
    "nanstr": "nan",
    "infstr": "inf",
    "sign": "-",
    "formatter": None,
    "legacy": False,
}


class NumpyOptions(Setting):
    def __init__(self, patcher: Patcher) -> None:
        super().__init__(patcher)
        self.defaults = dict.fromkeys(self.read()) | _PRINTING | _ERRORS
        printing = sys.modules.get("numpy._core.arrayprint") or sys.modules["numpy.core.arrayprint"]
        patcher.after(printing, "_get_format_function", self.used)

    def read(self) -> Parts:
        return {**np.get_printoptions(), **np.geterr(), "errcall": np.geterrcall()}

    def write(self, parts: Parts) -> None:
        # All are given each time: set_printoptions resets the formatter if it is left out.
        options = {**self.read(), **parts}
        np.seterrcall(options.pop("errcall"))
        np.seterr(**{name: options.pop(name) for name in _ERRORS})
        np.set_printoptions(**options)


ADAPTER = Adapter(
    setting=NumpyOptions,
    values={
        "ndarray": _arrays.describe,
        "memmap": _arrays.describe_mapped,
        "NpzFile": _arrays.describe_archive,
        "void": _arrays.describe_record,
        "generic": atom,
        "dtype": atom,
    },
)
