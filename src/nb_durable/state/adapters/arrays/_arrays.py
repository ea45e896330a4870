"""NumPy's arrays. One that owns its memory holds the data; a view is a way of looking at its owner."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from itertools import compress
from operator import attrgetter, not_
from typing import Any

import numpy as np

from nb_durable.state.describers import handles, objects
from nb_durable.state.values import atoms, library
from nb_durable.state.values.forms import FORMS, InstanceForm
from nb_durable.state.values.leaves import LARGE, Data
from nb_durable.state.values.shape import UNKNOWN, Description, Handle, Origin, Shape, Unrestorable

# A matrix of few, long rows is usually a frame's block of columns, and each is hashed and stored by itself.
_MOST_ROWS = 256
# Up to this many bytes, a copy is cheaper than working on the memory in place.
_TINY = 512
# ... and up to this many in a long list, where there is no Python code for each.
_SMALL = 4096
# The arrays last described, by address, for the tensors that borrow their memory.
OWNERS: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def address(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


def _plain(array: Any) -> Any:
    return array if type(array) is np.ndarray else np.ndarray.view(array, np.ndarray)


def _dense(array: Any) -> Any:
    """The array with its axes in the order of memory, or None if there are gaps."""
    array = _plain(array)
    if not array.flags.c_contiguous:
        array = array.transpose(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))
    return array if array.flags.c_contiguous else None


def data_of(array: Any) -> Data:
    """Of a C-contiguous array."""
    flat = array.reshape(-1).view(np.uint8) if array.nbytes else np.empty(0, np.uint8)
    return Data(flat, address(flat) if array.nbytes >= LARGE else None)


def bytes_of(array: Any) -> Any:
    return data_of(_dense(array)).buffer


def _pieces(dense: Any) -> list[Data]:
    if dense.ndim == 2 and 1 < len(dense) <= _MOST_ROWS and dense.strides[0] >= LARGE:
        return [data_of(row) for row in dense]
    return [data_of(dense)]


def _owner(array: Any) -> Any:
    """The last array in the chain of bases, or the tensor's storage or the bytearray beyond it."""
    owner, base = array, array.base
    while base is not None:
        if isinstance(base, np.ndarray):
            owner = base
        elif type(base).__name__ != "DummyArray":  # as_strided puts one between
            if type(base).__module__.startswith("torch"):
                return base.untyped_storage() if hasattr(base, "untyped_storage") else owner
            lender = base.obj if type(base) is memoryview else base
            return lender if type(lender) is bytearray else owner
        base = base.base
    return owner


@contextmanager
def _writing(array: Any) -> Iterator[None]:
    locked = not array.flags.writeable
    if locked:
        array.flags.writeable = True
    try:
        yield
    finally:
        if locked:
            array.flags.writeable = False


def make_array(cls: type, dtype: Any, shape: Any, strides: Any) -> Any:
    return np.ndarray.__new__(cls, shape, dtype, strides=strides)


def _as_array(owner: Any) -> Any:
    if isinstance(owner, np.ndarray):
        return owner
    if type(owner) is bytearray:
        return np.frombuffer(owner, np.uint8)
    return library.find("nb_durable.state.adapters.learning._tensors", "bytes_of")(owner).numpy()


def make_view(cls: type, dtype: Any, shape: Any, strides: Any, owner: Any, offset: int) -> Any:
    owner = _as_array(owner)
    with suppress(ValueError), _writing(owner):
        return np.ndarray.__new__(cls, shape, dtype, _dense(owner), offset, strides)
    return np.ndarray.__new__(cls, shape, dtype, _dense(owner), offset, strides)


def fill_view(array: Any, writeable: bool, attributes: dict[str, Any] | None) -> None:
    if array.flags.writeable != writeable:
        array.flags.writeable = writeable
    if attributes is not None:
        array.__dict__ = attributes


def fill_array(array: Any, writeable: bool, attributes: dict[str, Any] | None, *stored: Any) -> None:
    with _writing(array):
        for piece, target in zip(stored, _pieces(_dense(array)), strict=True):
            piece.into(target)
    fill_view(array, writeable, attributes)


def fill_tiny(array: Any, writeable: bool, content: bytes) -> None:
    array.setflags(write=True)
    array[...] = np.ndarray(array.shape, array.dtype, content)
    array.setflags(write=writeable)


def fill_items(array: Any, writeable: bool, attributes: dict[str, Any] | None, *items: Any) -> None:
    with _writing(array):
        dense = _dense(array)
        flat = np.fromiter(items, object, len(items)) if array.dtype == object else np.array(list(items), array.dtype)
        if dense is None:
            _plain(array)[...] = flat.reshape(array.shape)
        else:
            dense.reshape(-1)[:] = flat
    fill_view(array, writeable, attributes)


def fill_copy(array: Any, writeable: bool, attributes: dict[str, Any] | None, copy: Any) -> None:
    with _writing(array):
        _plain(array)[...] = copy
    fill_view(array, writeable, attributes)


def make_texts(kind: str, items: Any) -> Any:
    return np.array(items, kind)


def describe(array: Any) -> Shape:
    dtype, cls, flags = array.dtype, type(array), array.flags
    spelt = dtype.str if dtype.kind in "biufcO" and not dtype.metadata else dtype
    if dtype.names:  # which can be changed in place
        spelt = deepcopy(dtype)
    state = (flags.writeable, None if cls is np.ndarray else getattr(array, "__dict__", None))
    owner = _owner(array) if not flags.owndata and array.size and dtype.kind != "T" else array
    if owner is not array and _dense(memory := _as_array(owner)) is not None and not _contains_secret(memory):
        args = (cls, spelt, array.shape, array.strides, owner, address(array) - address(memory))
        return Shape(make_view, args, fill_view, state, lasting=True)
    if cls is np.ndarray and 0 < array.nbytes <= _TINY and flags.c_contiguous and dtype.kind in "biufc":
        _note_owner(array)
        return Shape(make_array, (cls, spelt, array.shape, None), fill_tiny, (flags.writeable, array.tobytes()))
    dense = _dense(array)
    if _contains_secret(array):  # another secret may need another width
        if dtype.names:
            return Handle("a structured array with a secret in it", (spelt, array.tolist()))
        return Shape(make_texts, (dtype.kind, array.tolist()))
    strides = None if dense is None or flags.c_contiguous else array.strides
    layout = (cls, spelt, array.shape, strides)
    if dtype.hasobject:
        items = (_plain(array) if dense is None else dense).reshape(-1).tolist()
        return Shape(make_array, layout, fill_items, (*state, *items), holds=dtype.kind == "O")
    if dense is None:
        return Shape(make_array, layout, fill_copy, (*state, np.ascontiguousarray(array)))
    _note_owner(array)
    return Shape(make_array, layout, fill_array, (*state, *_pieces(dense)))


def _note_owner(array: Any) -> None:
    if "torch" in sys.modules:
        OWNERS[address(array)] = array


def _contains_secret(array: Any) -> bool:
    if array.dtype.names and not array.dtype.hasobject:
        return any(_contains_secret(_plain(array)[name]) for name in array.dtype.names)
    if array.dtype.kind not in "SU" or not array.nbytes or not atoms.secret_bytes():
        return False
    encoding = atoms.WIDE if array.dtype.kind == "U" else None
    return atoms.holds_secret(data_of(np.ascontiguousarray(array)).buffer, encoding)


class SmallArrays(InstanceForm):
    """Arrays of numbers that own a little memory each."""

    @staticmethod
    def fit(items: Sequence[Any]) -> bool:
        kinds = {(dtype.kind in "biufc" and not dtype.metadata) for dtype in set(map(attrgetter("dtype"), items))}
        layouts = set(map(attrgetter("flags.owndata", "flags.c_contiguous"), items))
        return kinds == {True} and layouts == {(True, True)} and max(map(attrgetter("nbytes"), items)) <= _SMALL

    @staticmethod
    def plain(items: Sequence[Any]) -> Sequence[Any]:
        dtypes = list(map(attrgetter("dtype"), items))
        spelt = {dtype: dtype.str for dtype in set(dtypes)}
        layouts = map(attrgetter("shape"), items), map(spelt.get, dtypes), map(attrgetter("flags.writeable"), items)
        return (*map(tuple, layouts), tuple(map(np.ndarray.tobytes, items)))

    @staticmethod
    def build(cls: Any, plain: Sequence[Any]) -> list[Any]:
        shapes, dtypes, writeable, contents = plain
        items = list(map(np.ndarray.copy, map(np.ndarray, shapes, dtypes, contents)))
        for item in compress(items, map(not_, writeable)):
            item.setflags(write=False)
        return items

    @staticmethod
    def inside(items: Sequence[Any], depth: int) -> tuple[Sequence[Any], int]:
        return (), 0

    @staticmethod
    def content(item: Any) -> Any:
        return item.shape, item.dtype.str, item.flags.writeable, item.tobytes()

    @staticmethod
    def fill(item: Any, content: Any) -> None:
        if content[:2] != (item.shape, item.dtype.str):
            raise Unrestorable("it gave an array another shape in place")
        fill_tiny(item, *content[2:])


FORMS[np.ndarray] = SmallArrays


def make_record(dtype: Any, owner: Any, offset: int) -> Any:
    return make_view(np.ndarray, dtype, (1,), None, owner, offset)[0]


def describe_record(record: Any) -> Description:
    """An item of a structured array is a view of it."""
    owner = _owner(record.base) if isinstance(record.base, np.ndarray) else None
    if not isinstance(owner, np.ndarray) or _dense(owner) is None:
        return objects.by_pickling(record)
    return Shape(make_record, (record.dtype, owner, address(np.asarray(record)) - address(owner)), value=True)


def describe_archive(archive: Any) -> Shape:
    if archive.zip is None:
        return handles.leftover("a closed archive")
    return Handle("an open archive", (archive.zip,))


def describe_mapped(array: Any) -> Shape:
    if array._mmap is None:  # the result of arithmetic on one
        return describe(array)
    layout = (array.offset, address(array) - address(_owner(array)), array.shape, array.strides, array.dtype.str)
    probe = None if array.mode == "r" else UNKNOWN
    files = [str(array.filename)] if array.filename else []
    handle = Handle(handles.a(array), layout, probe=probe, origin=Origin.MADE, files=files)
    if array.mode != "r" or not files or not os.path.exists(files[0]):
        return handle
    owner = _owner(array)
    if owner is not array:
        return Shape(make_mapped_view, (owner, *layout[1:4], array.dtype), frozen=True)
    args = files[0], array.dtype, array.offset, array.shape, "C" if array.flags.c_contiguous else "F"
    return Shape(
        make_mapped, args, key=(Handle(handle.what, layout, files=files), os.path.relpath(files[0])), frozen=True
    )


def make_mapped(path: str, dtype: Any, offset: int, shape: tuple[int, ...], order: Any) -> Any:
    return np.memmap(path, dtype, "r", offset, shape, order)


def make_mapped_view(owner: Any, start: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Any:
    view = np.ndarray.__new__(np.memmap, shape, dtype, owner, start, strides)
    view.__array_finalize__(owner)
    return view
