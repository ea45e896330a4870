"""Opens a manifest although a secret that was left out of it is not at hand. Only what holds that secret fails."""

from __future__ import annotations

import io
from typing import IO, Any

from nb_durable.state.storage.table import BlobSource, Table
from nb_durable.state.values.atoms import Unpickler
from nb_durable.state.values.shape import Unrestorable

LACKING = "!"  # begins a name that stands for such a text, and goes on with the reason


class _Lenient(Unpickler):
    is_whole = True

    def persistent_load(self, pid: Any) -> Any:
        try:
            return _gap_in(pid) or super().persistent_load(pid)
        except Unrestorable as error:
            self.is_whole = False
            return error


def open_table(manifest: bytes, blobs: BlobSource) -> Table:
    content, is_whole = _decode(io.BytesIO(manifest))
    if isinstance(content, str):
        content, is_whole = _decode(blobs.open(content))
    table = Table(content, blobs, None)
    if not is_whole:
        table.head["bound"] = {name: _named(each) for name, each in table.head["bound"].items()}
        table.rows = [
            (*row[:2], [*map(_named, row[2])], [*map(_named, row[3])]) if row and _gap_in(row) else row
            for row in table.rows
        ]
    return table


def _decode(file: IO[bytes]) -> tuple[Any, bool]:
    return (unpickler := _Lenient(file)).load(), unpickler.is_whole


def _named(encoded: Any) -> Any:
    return [f"{LACKING}{gap}"] if (gap := _gap_in(encoded)) else encoded


def _gap_in(value: Any) -> Unrestorable | None:
    if type(value) in (tuple, list, frozenset, dict):
        return next(filter(None, map(_gap_in, value.values() if type(value) is dict else value)), None)
    return value if type(value) is Unrestorable else None
