"""Arrow. Its values never change, so none but a bare buffer is looked at again after a step."""

from __future__ import annotations

import struct
from functools import partial
from typing import Any

import pyarrow as pa

from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.describers import handles
from nb_durable.state.values import atoms
from nb_durable.state.values.leaves import Data
from nb_durable.state.values.shape import Handle, Origin, Shape, atom, call

_OFFSETS: dict[Any, Any] = {pa.string(): "i", pa.binary(): "i", pa.large_string(): "q", pa.large_binary(): "q"}


def make_own_buffer(size: int, stored: Any) -> Any:
    buffer = pa.allocate_buffer(size)
    stored.into(Data(buffer, buffer.address))
    return buffer


def make_buffer(size: int, stored: Any) -> Any:
    return stored.frozen(partial(make_own_buffer, size))


def _describe_buffer(buffer: Any) -> Shape:
    if buffer.is_mutable and buffer.parent is None:  # no part of an array, so a stream may write to it
        return Shape(make_own_buffer, (buffer.size, Data(buffer, buffer.address)))
    return Shape(make_buffer, (buffer.size, Data(buffer, buffer.address)), value=True)


def _describe_value(value: Any) -> Shape:
    function, args = value.__reduce__()
    return Shape(call, (function, *args), frozen=True)


def _describe_array(array: Any) -> Shape:
    if not pa.types.is_primitive(array.type) and any(each and atoms.holds_secret(each) for each in array.buffers()):
        return Shape(call, (pa.array, array.to_pylist(), array.type), frozen=True)
    if array.offset or array.get_total_buffer_size() > 2 * array.nbytes:  # a slice holds all of its parent's buffers
        array = pa.concat_arrays([array])
    function, (data,) = array.__reduce__()

    def shape(*, with_bitmaps: bool) -> Shape:
        return Shape(call, (function, _trimmed(data, with_bitmaps=with_bitmaps)), frozen=True)

    compared = shape(with_bitmaps=False)
    compared.saved_as = partial(shape, with_bitmaps=True)  # they show in `nbytes`
    return compared


def _trimmed(data: Any, *, with_bitmaps: bool) -> Any:
    """Without the padding, and perhaps the unused bitmaps, in which equal arrays differ."""
    kind, length, nulls, offset, buffers, children, labels = data
    count, buffers = offset + length, list(buffers)
    if nulls < 0:  # Arrow counts them only when asked
        nulls = (
            pa.Array.from_buffers(pa.bool_(), length, buffers[:1] * 2, offset=offset).null_count if buffers[0] else 0
        )
    sizes = [(count + 7) // 8]
    if kind in _OFFSETS and length:
        ends = memoryview(buffers[1])[: (count + 1) * struct.calcsize(_OFFSETS[kind])]
        sizes += len(ends), ends.cast(_OFFSETS[kind])[-1]
    elif pa.types.is_primitive(kind) and not pa.types.is_null(kind):
        sizes.append((count * kind.bit_width + 7) // 8)
    sizes += (each.size if each is not None else 0 for each in buffers[len(sizes) :])
    for position, (buffer, size) in enumerate(zip(buffers, sizes, strict=False)):
        if buffer is not None:
            buffers[position] = buffer.slice(0, min(size, buffer.size)) if position or nulls or with_bitmaps else None
    if not nulls and buffers and buffers[0] is not None:
        nulls = -1  # told that there are none, Arrow would drop the bitmap
    trim = partial(_trimmed, with_bitmaps=with_bitmaps)
    return kind, length, nulls, offset, buffers, list(map(trim, children)), labels and trim(labels)


def _describe_dataset(dataset: Any) -> Shape:
    files = tuple(getattr(dataset, "files", ()))
    local = isinstance(getattr(dataset, "filesystem", None), pa.fs.LocalFileSystem) if files else False
    return Handle(handles.a(dataset), files, origin=Origin.MADE, files=files if local else ())


ADAPTER = Adapter(
    values={
        "Buffer": _describe_buffer,
        "Array": _describe_array,
        **dict.fromkeys(("ChunkedArray", "Table", "RecordBatch"), _describe_value),
        **dict.fromkeys(("DataType", "Field", "Schema"), atom),
        "Dataset": _describe_dataset,
        "ParquetFile": lambda file: Handle(handles.a(file), origin=Origin.MADE),
    }
)
