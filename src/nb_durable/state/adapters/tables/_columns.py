"""Polars' frames and series, stored column by column in Arrow's stream format, a slice at a time."""

from __future__ import annotations

import io
import os
from functools import partial
from typing import Any

import polars as pl

from nb_durable.state.values import atoms
from nb_durable.state.values.leaves import LazyBytes
from nb_durable.state.values.shape import Describer, Shape, atom

_ROWS = 1 << 20


def _stream(piece: Any) -> memoryview:
    # The oldest format has one layout for text, however the column came to be.
    out = io.BytesIO()
    piece.to_frame("").rechunk().write_ipc_stream(out, compression="uncompressed", compat_level=pl.CompatLevel.oldest())
    return out.getbuffer()


def _settled_stream(piece: Any) -> memoryview:
    """Reading a struct changes what lies under its nulls, so it is written as it will be once it has been read."""
    return _stream(pl.read_ipc_stream(io.BytesIO(_stream(piece))).to_series())


def _contains_secret(series: Any) -> bool:
    secrets = atoms.secret_bytes()
    if not secrets or series.dtype.is_numeric() or series.dtype.is_temporal():
        return False
    if series.dtype == pl.String:
        return bool(series.str.contains_any([os.fsdecode(each) for each in secrets]).any())
    return atoms.holds_secret(_stream(series))


def _column(series: Any) -> tuple[Any, ...]:
    if series.dtype == pl.Object or _contains_secret(series):
        return series.name, series.dtype, series.to_list()
    pieces = (series.slice(start, _ROWS) for start in range(0, len(series) or 1, _ROWS))
    stream = _settled_stream if series.dtype == pl.Struct and series.has_nulls() else _stream
    return series.name, series.dtype, *(LazyBytes(partial(stream, piece)) for piece in pieces)


def _read(piece: Any) -> Any:
    return pl.read_ipc_stream(io.BytesIO(piece.read())).to_series()


def _series(name: str, dtype: Any, *pieces: Any) -> Any:
    if isinstance(pieces[0], list):
        return pl.Series(name, pieces[0], dtype)
    series = pl.concat([piece.frozen(_read).clone() for piece in pieces], rechunk=False)
    return series.cast(dtype).alias(name)


def make_empty(cls: Any) -> Any:
    return cls.__new__(cls)


def fill_series(series: Any, *column: Any) -> None:
    series._s = _series(*column)._s


def fill_frame(frame: Any, *columns: Any) -> None:
    frame._df = pl.DataFrame([_series(*column) for column in columns])._df


VALUES: dict[str, Describer] = {
    "Series": lambda series: Shape(make_empty, (type(series),), fill_series, _column(series)),
    "DataFrame": lambda frame: Shape(make_empty, (type(frame),), fill_frame, tuple(map(_column, frame.get_columns()))),
    "DataType": atom,
}
