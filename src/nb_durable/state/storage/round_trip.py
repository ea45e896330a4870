"""Tries a library's own pickling on a value that is being saved, since some libraries pickle with loss.

A copy is built as a replay would build it, and compared with the value. Only what cannot touch the notebook's own
objects is tried: an unchanging value, or one that pickles to plain data.
"""

from __future__ import annotations

import io
import math
import pickle
import sys
import types
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from nb_durable import locality
from nb_durable.state.describers import caches, objects, omissions
from nb_durable.state.describers.by_name import is_atom
from nb_durable.state.graph.walk import Node
from nb_durable.state.values import atoms
from nb_durable.state.values.shape import Shape

# A value that pickles to more bytes than this is not worth copying.
_LARGEST = 1 << 20
_DEPTH, _BREADTH = 3, 100
_NATIVE_ATTRIBUTES = (types.GetSetDescriptorType, types.MemberDescriptorType)
_BY_NAME = (type, types.FunctionType, types.BuiltinFunctionType)
# Losses that are not worth a re-run, by module. spaCy keeps this count in the one mode that uses it.
_HARMLESS = {"spacy.vectors": {".hash_count"}}
_ABSENT = object()


class _NotTried(Exception):
    pass


class _SmallFile(io.BytesIO):
    def write(self, piece: Any) -> int:
        if self.tell() + memoryview(piece).nbytes > _LARGEST:
            raise _NotTried
        return super().write(piece)


class _PlainPickler(pickle.Pickler):
    """Pickle asks here about all but the built-in scalars and containers."""

    def reducer_override(self, obj: Any) -> Any:
        if _is_array(obj) or is_atom(type(obj)) or locality.is_a(obj, _BY_NAME):
            return NotImplemented
        raise _NotTried


def lossy(nodes: Iterable[Node]) -> list[Node]:
    """Those of a saving walk's nodes that would not come back as they are."""
    pickled = [node for node in nodes if getattr(node.shape, "fill", None) is objects.fill_reduced]
    classes = set(filter(_may_try, {type(node.obj) for node in pickled}))
    if not classes:
        return []
    tried = [node for node in pickled if type(node.obj) in classes]
    with warnings.catch_warnings(action="ignore"), _left_as_they_are(node.obj for node in tried):
        return [node for node in tried if not _survives(node.obj, node.shape)]


@contextmanager
def _left_as_they_are(values: Iterable[Any]) -> Iterator[None]:
    """Comparing a value may fill in a cache, which the record, and so a replay, would lack."""
    before = [(each, objects.attributes_of(each)) for each in values]
    yield
    for value, attributes in before:
        for name, part in objects.attributes_of(value).items():
            if part is not None and attributes.get(name, part) is None:
                with suppress(AttributeError):  # a property stands in front of it
                    object.__setattr__(value, name, None)


def _may_try(cls: type) -> bool:
    """A copy of the user's object would run the user's code, and a copy of a resource's owner would release it."""
    is_standard = str(cls.__module__).partition(".")[0] in sys.stdlib_module_names
    return not (is_standard or cls is caches.AsPickled or locality.is_users(cls) or omissions.owns_a_resource(cls))


def _survives(obj: Any, shape: Any) -> bool:
    if not shape.args:  # an older object, which the record only fills
        shape = objects.by_pickling(obj)
    try:
        copy = _copy(obj, shape)
    except (_NotTried, MemoryError):
        return True
    except Exception:  # it would fail in the replay too
        return False
    try:
        differences = set(_differences(obj, copy)).difference(_HARMLESS.get(type(obj).__module__, ()))
        # What differs between any two copies, as an address does, is no loss.
        return not differences or differences <= set(_differences(copy, _copy(obj, shape)))
    except Exception:  # its class refuses to compare it
        return True


def _copy(obj: Any, shape: Shape) -> Any:
    args, state = shape.args, shape.state
    if state[0]:  # it starts as a blank, which its class may refuse to make
        args[0](*args[1:])
    if not omissions.is_value(type(obj)) or any(part is not None for part in state[1:]):
        try:
            _PlainPickler(file := _SmallFile(), 5).dump((args[1:], state))
        except Exception as error:  # a lambda, say, which a record can hold
            raise _NotTried from error
        plain, state = pickle.loads(file.getvalue())
        args = (args[0], *plain)
    objects.fill_reduced(copy := args[0](*args[1:]), *state)
    return copy


def _differences(one: Any, other: Any, path: str = "", depth: int = _DEPTH) -> Iterator[str]:
    """The paths at which two objects differ, as far as their public faces and their numbers show."""
    cls = type(one)
    if one is other:
        return
    if cls is not type(other):
        yield path
    elif is_atom(cls) or _is_array(one):
        if _content(one) != _content(other):
            yield path
    elif cls not in (tuple, frozenset) and omissions.is_value(cls):
        if (one == other) is False:
            yield path
    elif depth:
        ours, theirs = _parts(one), _parts(other)
        for name, part in ours.items():
            other_part = theirs.get(name, _ABSENT)
            # What is private may be a cache, or a buffer. Numbers that are only nearly the same are neither.
            if not str(name).startswith("_") or cls is dict or _are_close(part, other_part):
                yield from _differences(part, other_part, f"{path}.{name}", depth - 1)


def _are_close(one: Any, other: Any) -> bool:
    if type(one) is type(other) is float:
        return math.isclose(one, other, rel_tol=1e-5)
    if not (_is_array(one) and _is_array(other) and one.shape == other.shape and one.dtype.kind in "fc"):
        return False
    return bool(sys.modules["numpy"].allclose(one, other, equal_nan=True))


def _is_array(obj: Any) -> bool:
    return type(obj) is getattr(sys.modules.get("numpy"), "ndarray", None) and not obj.dtype.hasobject


def _content(value: Any) -> object:
    if not _is_array(value):
        return atoms.digest(value)
    fields = value.dtype.names  # the gaps between them hold anything
    return [_content(value[name]) for name in fields] if fields else (value.shape, value.dtype, value.tobytes())


def _parts(obj: Any) -> dict[Any, Any]:
    """Its items, or its attributes. A property in Python could do anything, and is left alone."""
    cls = type(obj)
    if cls in (list, tuple):
        return {"length": len(obj), **dict(enumerate(obj[:_BREADTH]))}
    if cls is dict:
        return dict(obj)
    declared = {name: member for each in reversed(cls.__mro__) for name, member in vars(each).items()}
    parts = {name: value for name, value in getattr(obj, "__dict__", {}).items() if name not in declared}
    for name, member in declared.items():
        if type(member) in _NATIVE_ATTRIBUTES and not name.startswith("_"):
            try:
                parts[name] = member.__get__(obj)
            except Exception:
                continue
    return parts
