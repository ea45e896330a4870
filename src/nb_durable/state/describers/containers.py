"""The built-in containers. Each is read and filled through its base class, so a subclass's overrides play no part."""

from __future__ import annotations

import array
import gc
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Sequence
from itertools import chain
from types import FunctionType, MappingProxyType
from typing import Any

from nb_durable.locality import defines, is_users
from nb_durable.state.describers.by_name import is_atom
from nb_durable.state.values import atoms
from nb_durable.state.values.chunks import identical
from nb_durable.state.values.forms import FORMS
from nb_durable.state.values.leaves import LENDERS
from nb_durable.state.values.shape import Describer, Shape, call
from nb_durable.state.values.stable_ids import stable_id


def pairs(flat: Sequence[Any]) -> Iterable[tuple[Any, Any]]:
    items = iter(flat)
    return zip(items, items, strict=True)


def flatten(items: Iterable[tuple[Any, Any]]) -> tuple[Any, ...]:
    return tuple(chain.from_iterable(items))


class OwnId:
    """Stands for each key of a table such as `{id(each): each}`, which has other keys in another process."""


def entries(items: Iterable[tuple[Any, Any]]) -> tuple[Any, ...]:
    """A mapping's items, flattened."""
    flat = tuple(chain.from_iterable(items))
    if flat and type(flat[0]) is int and flat[0] == id(flat[1]) and flat[::2] == tuple(map(id, flat[1::2])):
        return flatten((OwnId, each) for each in flat[1::2])
    return flat


def items_of(flat: Sequence[Any]) -> Iterable[tuple[Any, Any]]:
    """Undoes `entries`."""
    return ((id(each), each) for each in flat[1::2]) if flat and flat[0] is OwnId else pairs(flat)


def make_tuple(*items: Any) -> tuple[Any, ...]:
    return items


def make_frozenset(*items: Any) -> frozenset[Any]:
    return frozenset(items)


def fill_list(obj: list[Any], *items: Any) -> None:
    list.__setitem__(obj, slice(None), items)


def fill_dict(obj: dict[Any, Any], *flat: Any) -> None:
    dict.clear(obj)
    dict.update(obj, items_of(flat))


def _has_order(members: Sequence[Any]) -> bool:
    """Numbers hash alike in every process, so the order of a set of them is part of what a notebook shows."""
    return len(members) > 1 and all(hasattr(kind, "__float__") and is_atom(kind) for kind in set(map(type, members)))


def fill_set(obj: set[Any], *items: Any) -> None:
    # A set built at once has another table than one built item by item, and so may have another order.
    for source in (items, dict.fromkeys(items)) if _has_order(items) else (items,):
        set.clear(obj)
        set.update(obj, source)
        if identical(tuple(set.__iter__(obj)), items):
            break


def fill_ordered(obj: OrderedDict[Any, Any], *flat: Any) -> None:
    OrderedDict.clear(obj)
    for key, value in pairs(flat):
        OrderedDict.__setitem__(obj, key, value)


def fill_default(obj: defaultdict[Any, Any], factory: Any, *flat: Any) -> None:
    vars(defaultdict)["default_factory"].__set__(obj, factory)
    fill_dict(obj, *flat)


def fill_deque(obj: deque[Any], maxlen: int | None, *items: Any) -> None:
    deque.__init__(obj, items, maxlen)


def fill_bytearray(obj: bytearray, content: bytes) -> None:
    bytearray.__setitem__(obj, slice(None), content)


def fill_array(obj: array.array[Any], content: bytes) -> None:
    obj[:] = array.array(obj.typecode, content)


def _describe_array(obj: array.array[Any]) -> Shape:
    LENDERS[obj.buffer_info()[0]] = obj
    return Shape(array.array, (obj.typecode,), fill_array, (obj.tobytes(),))


def content_of(member: Any) -> Any:
    if type(member) in (list, dict):
        return member.copy()
    return None if type(member) is tuple else FORMS[type(member)].content(member)


def fill_members(members: list[Any], *contents: Any) -> None:
    """Give each member of a chunk its content."""
    for member, content in zip(members, contents, strict=True):
        if type(member) is list:
            member[:] = content
        elif type(member) is dict:
            member.clear()
            member.update(content)
        elif content is not None:
            FORMS[type(member)].fill(member, content)


def _outline(obj: Any, depth: int) -> object:
    """Enough of an object to sort it by, the same in any process. A tie can only cost a needless re-run."""
    kind = type(obj)
    if is_atom(kind):
        return obj
    if issubclass(kind, type) or defines(kind, "__get__"):
        return str(getattr(obj, "__qualname__", ""))
    if not depth:
        return kind.__qualname__
    if issubclass(kind, set | frozenset):
        return sorted(atoms.digest(_outline(each, depth - 1)) for each in obj)
    if issubclass(kind, tuple | list):
        return [_outline(each, depth - 1) for each in obj[:32]]
    if issubclass(kind, dict):
        return [_outline(each, depth - 1) for each in flatten(dict.items(obj))[:64]]
    # What a value is made from says more than its attributes, where it may have cached its hash.
    made_from = getattr(kind, "__getnewargs_ex__", None) or getattr(kind, "__getnewargs__", None)
    state = made_from(obj) if type(made_from) is FunctionType and not is_users(kind) else object.__getstate__(obj)
    module, name = stable_id(getattr(kind, "__module__", ""), kind.__qualname__)
    return name, _outline(state, depth - 1 + isinstance(state, tuple)), module


def in_order(items: Iterable[Any]) -> tuple[Any, ...]:
    """The members of a set, in an order that depends on no hash seed and no address."""
    members = list(items)
    if set(map(type, members)) in ({str}, {int}, {bytes}):
        return tuple(sorted(members))
    return tuple(sorted(members, key=lambda each: atoms.digest(_outline(each, 3))))


def _describe_set(obj: set[Any]) -> Shape:
    members = tuple(set.__iter__(obj))
    if _has_order(members):
        return Shape(set, (), fill_set, members, key=(atoms.digest(in_order(members)),))
    return Shape(set, (), fill_set, in_order(members), holds=True)


def _describe_frozenset(obj: frozenset[Any]) -> Shape:
    members = tuple(frozenset.__iter__(obj))
    if _has_order(members):
        return Shape(make_frozenset, members, key=(atoms.digest(in_order(members)),), value=True)
    return Shape(make_frozenset, in_order(members), value=all(map(is_atom, map(type, members))))


def _describe_view(view: Any) -> Shape:
    (mapping,) = gc.get_referents(view)
    base, _, method = type(view).__name__.partition("_")
    return Shape(call, (getattr(OrderedDict if base == "odict" else dict, method), mapping), value=True)


def _describe_proxy(proxy: MappingProxyType[Any, Any]) -> Shape:
    (mapping,) = gc.get_referents(proxy)
    return Shape(make_proxy, (mapping,), value=True)


def make_proxy(mapping: Any) -> MappingProxyType[Any, Any]:
    return MappingProxyType(mapping)


# These also serve for the built-in part of a subclass's instance.
BASES: dict[type, Describer] = {
    list: lambda obj: Shape(list, (), fill_list, tuple(obj if type(obj) is list else list.__iter__(obj)), holds=True),
    tuple: lambda obj: Shape(make_tuple, tuple(tuple.__iter__(obj)), holds=True, frozen=True),
    dict: lambda obj: Shape(dict, (), fill_dict, entries(dict.items(obj)), holds=True),
    set: _describe_set,
    frozenset: _describe_frozenset,
    OrderedDict: lambda obj: Shape(OrderedDict, (), fill_ordered, flatten(OrderedDict.items(obj)), holds=True),
    defaultdict: lambda obj: Shape(
        defaultdict, (), fill_default, (obj.default_factory, *flatten(dict.items(obj))), holds=True
    ),
    deque: lambda obj: Shape(deque, (), fill_deque, (obj.maxlen, *deque.__iter__(obj)), holds=True),
    bytearray: lambda obj: Shape(bytearray, (), fill_bytearray, (bytes(obj),)),
}

_EMPTY: list[dict[Any, Any]] = [{}, OrderedDict()]
_VIEWS: list[Any] = [view for each in _EMPTY for view in (each.keys(), each.values(), each.items())]
EXACT: dict[type, Describer] = {
    **BASES,
    **dict.fromkeys(map(type, _VIEWS), _describe_view),
    MappingProxyType: _describe_proxy,
    array.array: _describe_array,
}
