"""Instances: by their attributes where those are all there is, else as their class would pickle them."""

from __future__ import annotations

import copyreg
import functools
import types
from collections.abc import Callable
from enum import Enum
from typing import Any

from nb_durable import locality
from nb_durable.state.describers import containers, handles
from nb_durable.state.describers.containers import flatten, pairs
from nb_durable.state.values import library
from nb_durable.state.values.forms import FORMS, InstanceForm, TupleForm
from nb_durable.state.values.shape import Describer, Description, Handle, Shape, call

_HOOKS = ("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__")
_SCALARS: dict[type, Callable[[Any], Any]] = {
    int: int.__int__,
    float: float.__float__,
    complex: complex.__complex__,
    str: str.__str__,
    bytes: bytes.__bytes__,
}
_NATIVE_METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType)
_NEW = (vars(copyreg)["__newobj__"], vars(copyreg)["__newobj_ex__"])


def _is_native(cls: type) -> bool:
    if cls is object or (cls.__basicsize__ == object.__basicsize__ and "__new__" not in vars(cls)):
        return False
    if cls.__flags__ & library.IMMUTABLE_TYPE or not cls.__flags__ & library.HEAP_TYPE:
        return True
    return getattr(vars(cls).get("__new__"), "__self__", None) is cls or any(
        type(each) in _NATIVE_METHODS and each.__objclass__ is cls for each in vars(cls).values()
    )


@functools.lru_cache(maxsize=1024)
def native_base(cls: Any) -> Any:
    """The nearest class that keeps state where Python cannot see it."""
    return next(filter(_is_native, cls.__mro__), object)


@functools.lru_cache(maxsize=1024)
def slots_of(cls: Any) -> list[Any]:
    declared = [vars(each) for each in cls.__mro__ if "__slots__" in vars(each)]
    return [slot for each in declared for _, slot in sorted(each.items()) if type(slot) is types.MemberDescriptorType]


def make_instance(cls: type, base: Any, *items: Any) -> Any:
    if base in (tuple, frozenset):
        return base.__new__(cls, items)
    obj = base.__new__(cls, *items)
    if issubclass(base, BaseException):
        base.__init__(obj, *items)
    return obj


def fill_instance(obj: object, attributes: dict[str, Any] | None, slots: Any, fill: Any, *items: Any) -> None:
    if attributes is not None:
        _set_attributes(obj, attributes)
    if slots is not None:
        cls: Any = type(obj)
        values = dict(pairs(slots))
        for position, slot in enumerate(slots_of(cls)):
            slot.__set__(obj, values.get(position))
            if position not in values:
                slot.__delete__(obj)
    if fill is not None:
        fill(obj, *items)


def _set_attributes(obj: object, attributes: dict[str, Any]) -> None:
    if locality.is_a(obj, types.SimpleNamespace):  # its dict cannot be exchanged
        containers.fill_dict(vars(obj), *flatten(attributes.items()))
    else:
        object.__setattr__(obj, "__dict__", attributes)


def _tables_of(cls: type) -> list[tuple[type, str]]:
    """The dicts that libraries' classes hold. No walk meets them, as those classes go by name."""
    owners = [each for each in cls.__mro__ if not locality.is_users(each)]
    return [(each, name) for each in owners for name, value in vars(each).items() if type(value) is dict]


def fill_shared(obj: object, owner: type, table: str, *flat: Any) -> None:
    """All instances of its class have one dict between them, and later ones must find this state there."""
    containers.fill_dict(attributes := vars(owner)[table], *flat)
    _set_attributes(obj, attributes)


def _slot_values(obj: object, slots: list[Any]) -> tuple[Any, ...]:
    values: list[Any] = []
    for position, slot in enumerate(slots):
        try:
            values += position, slot.__get__(obj)
        except AttributeError:
            continue
    return tuple(values)


@functools.lru_cache(maxsize=1024)
def by_attributes(cls: Any, *, ignore: frozenset[str] = frozenset()) -> Callable[[Any], Shape]:
    """Describe instances by their dict, their slots and their built-in part. `ignore` names caches."""
    base, slots, has_dict = native_base(cls), slots_of(cls), cls.__dictoffset__ != 0
    contents, scalar = containers.BASES.get(base), _SCALARS.get(base)
    copied = bool(ignore) or base is types.SimpleNamespace
    tables = _tables_of(cls) if has_dict and base is object else []

    def describe(obj: Any) -> Shape:
        attributes = object.__getattribute__(obj, "__dict__") if has_dict else None
        for owner, table in tables:
            if attributes is vars(owner).get(table) and attributes is not None:
                return Shape(make_instance, (cls, base), fill_shared, (owner, table, *flatten(attributes.items())))
        if copied and attributes is not None:
            attributes = {name: value for name, value in attributes.items() if name not in ignore}
        state: tuple[Any, ...] = (attributes, _slot_values(obj, slots) if slots else None)
        if contents:
            inner = contents(obj)
            assert isinstance(inner, Shape)
            args, state = (type(obj), base, *inner.args), (*state, inner.fill, *inner.state)
            return Shape(make_instance, args, fill_instance, state, holds=True)
        items: Any = (scalar(obj),) if scalar else ()
        if issubclass(base, BaseException):
            items = base.__reduce__(obj)[1]
            state += fill_cause, obj.__cause__, obj.__context__, obj.__suppress_context__
            state += flatten((name, getattr(obj, name)) for name in ("name", "path") if hasattr(base, name))
        else:
            state += (None,)
        return Shape(make_instance, (type(obj), base, *items), fill_instance, state, holds=True)

    return describe


def as_attributes(obj: object, ignore: frozenset[str] = frozenset()) -> Shape:
    """A describer for classes whose own pickling loses something."""
    cls: Any = type(obj)
    return by_attributes(cls, ignore=ignore)(obj)


def python_attributes(obj: Any) -> dict[str, Any]:
    """Its dict, if that is where its state is. Merely asking a native object for one may give it one."""
    cls: Any = type(obj)
    return object.__getattribute__(obj, "__dict__") if cls.__dictoffset__ and native_base(cls) is object else {}


def fill_cause(error: BaseException, cause: Any, context: Any, suppress_context: bool, *details: Any) -> None:
    for name, value in (("__cause__", cause), ("__context__", context), ("__suppress_context__", suppress_context)):
        object.__setattr__(error, name, value)
    for name, value in pairs(details):
        object.__setattr__(error, name, value)


def fill_reduced(obj: Any, blank: bool, state: Any, setter: Any, items: Any, entries: Any) -> None:
    """What unpickling does after the object exists. `blank`: a new one would have no attributes yet."""
    cls: Any = type(obj)
    attributes = python_attributes(obj)
    if attributes and attributes is not state:
        _set_attributes(obj, {} if blank else dict(attributes))
    if items is not None:
        if len(obj):
            obj.clear()
        obj.extend(items)
    if entries is not None:
        if len(obj):
            obj.clear()
        for key, value in pairs(entries):
            obj[key] = value
    if state is None or state is attributes:
        return
    if setter is not None:
        setter(obj, state)
    elif locality.defines(cls, "__setstate__"):
        obj.__setstate__(state)
    else:
        state, slots = state if isinstance(state, tuple) else (state, {})
        if state:
            vars(obj).update(state)
        for name, value in slots.items():
            setattr(obj, name, value)


def by_pickling(obj: Any) -> Description:
    cls: Any = type(obj)
    try:
        reducer = copyreg.dispatch_table.get(cls)
        reduced: Any = reducer(obj) if reducer else cls.__reduce_ex__(obj, 4)
        if isinstance(reduced, str):
            module = getattr(obj, "__module__", None) or type(obj).__module__
            named = library.own_name(obj, module, reduced) or library.name_in(module.partition(".")[0], obj)
            return named if named and module != "__main__" else _without_pickling(obj, cls)
        function, args, *optional = reduced
        state, items, entries, setter = (*optional, None, None, None, None)[:4]
        items = None if items is None else list(items)
        entries = None if entries is None else list(flatten(entries))
    except Exception:
        return _without_pickling(obj, cls)
    if state is None and cls.__dictoffset__ and locality.is_users(cls) and not locality.defines(cls, "__setstate__"):
        state = vars(obj) or None  # a native base, such as date, pickles only its own part
    blank = function in _NEW and len(args) == 1
    return Shape(call, (function, *args), fill_reduced, (blank, state, setter, items, entries))


def _without_pickling(obj: Any, cls: Any) -> Shape:
    """Its class refuses to pickle it. If an attribute really cannot be saved, the walk will find that out."""
    return as_attributes(obj) if native_base(cls) is object else handles.unless_closed(obj)


def take_over(obj: object, fresh: object) -> None:
    """Make `obj` what `fresh` is, for an object whose class can only build new ones."""
    object.__setattr__(obj, "__class__", type(fresh))
    fill_instance(obj, *as_attributes(fresh).state)


def can_take_over(cls: type) -> bool:
    return cls is not object and bool(cls.__flags__ & library.HEAP_TYPE) and native_base(cls) in (object, dict, list)


def describer_for(cls: type, describe: Callable[[Any], Any]) -> Describer:
    base = native_base(cls)
    visible = base in (object, types.SimpleNamespace) or base in containers.BASES or base in _SCALARS
    users = locality.is_users(cls)
    if issubclass(cls, Enum) and not users:
        return by_pickling
    if not (visible or (base.__module__ == "builtins" and issubclass(base, BaseException))):
        return by_pickling
    hooks = [each for each in cls.__mro__ if each not in base.__mro__ and not vars(each).keys().isdisjoint(_HOOKS)]
    if cls in copyreg.dispatch_table or any(
        not locality.is_users(each) and each.__module__ not in ("collections", "enum") for each in hooks
    ):
        return by_pickling
    cached = (name for each in cls.__mro__ if not locality.is_users(each) for name, _ in _cached_properties(each))
    plain = by_attributes(cls, ignore=(ignore := frozenset(cached)))
    if not any(map(locality.is_users, hooks)):
        has_form = base is (object if cls.__dictoffset__ else tuple) and not (ignore or slots_of(cls))
        if has_form and _shows_its_dict(cls, base) and not library.singletons(cls):
            FORMS[cls] = TupleForm if base is tuple else InstanceForm
        return plain

    def exact_if_possible(obj: Any) -> Description:
        # The user's own __getstate__ may leave out state that a later cell needs, or only what cannot be saved.
        held = list(getattr(obj, "__dict__", {}).values())
        return by_pickling(obj) if any(isinstance(describe(each), Handle) for each in held) else plain(obj)

    return exact_if_possible


def _shows_its_dict(cls: type, base: type) -> bool:
    """Whether `vars` gives an instance's own dict. A proxy gives its target's, or raises."""
    declared = (vars(each)["__dict__"] for each in cls.__mro__ if "__dict__" in vars(each))
    is_plain = all(type(each) is types.GetSetDescriptorType for each in declared)
    return is_plain and cls.__getattribute__ is base.__getattribute__


def _cached_properties(cls: type) -> list[tuple[str, Any]]:
    return [item for item in vars(cls).items() if locality.is_a(item[1], functools.cached_property)]
