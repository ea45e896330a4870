"""The csv module."""

from __future__ import annotations

import csv

from nb_durable.patching import Patcher
from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.adapters.setting import GONE, Parts, Setting

_LIMIT = ("field size limit",)
_BUILT_IN = ("excel", "excel-tab", "unix")
_FIELDS = (
    "delimiter",
    "doublequote",
    "escapechar",
    "lineterminator",
    "quotechar",
    "quoting",
    "skipinitialspace",
    "strict",
)


class CsvOptions(Setting):
    """The limit on a field's size, and the dialects that have been added."""

    def __init__(self, patcher: Patcher) -> None:
        super().__init__(patcher)
        self.defaults = {_LIMIT: 1 << 17}

    def read(self) -> Parts:
        added = {name: csv.get_dialect(name) for name in csv.list_dialects() if name not in _BUILT_IN}
        dialects = {name: {field: getattr(each, field) for field in _FIELDS} for name, each in added.items()}
        return {_LIMIT: csv.field_size_limit(), **dialects}

    def write(self, parts: Parts) -> None:
        for name, value in parts.items():
            if name == _LIMIT:
                csv.field_size_limit(value)
            elif value is not GONE:
                csv.register_dialect(name, **value)
            elif name in csv.list_dialects():
                csv.unregister_dialect(name)


ADAPTER = Adapter(setting=CsvOptions)
