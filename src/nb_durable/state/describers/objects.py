"""Instances: by their attributes where those are all there is, else as their class would pickle them."""

from __future__ import annotations

import copyreg
import functools
import sys
import threading
import types
from collections.abc import Callable
from enum import Enum
from importlib.machinery import ExtensionFileLoader
from typing import Any

from nb_durable import locality
from nb_durable.state.describers import cached_properties, containers, handles, omissions, sentinels, tracebacks
from nb_durable.state.describers.containers import flatten, pairs
from nb_durable.state.values import library
from nb_durable.state.values.forms import FORMS, InstanceForm, TupleForm
from nb_durable.state.values.shape import Describer, Description, Handle, Named, Shape, call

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
_BLANK = (*_NEW, vars(copyreg)["_reconstructor"])
_probing = threading.local()
# By id. The objects are kept, so that an id cannot come to mean another.
_HOMELESS: dict[int, tuple[object, Named]] = {}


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
    if not issubclass(base, BaseException):
        return base.__new__(cls, *items)
    trace = items[-1] if items and type(items[-1]) is tracebacks.Trace else None
    items = items[:-1] if trace else items
    base.__init__(error := base.__new__(cls, *items), *items)
    return BaseException.with_traceback(error, tracebacks.rebuild(trace)) if trace else error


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
    unhashed, fixed_hash = omissions.cached_hashes(cls), omissions.fixed_hash(cls)
    ignore |= {name for name in unhashed if getattr(cls, name, False) is None}
    unhashed_slots = {position for position, slot in enumerate(slots) if slot.__name__ in unhashed}
    copied = bool(ignore or unhashed) or base is types.SimpleNamespace
    tables = _tables_of(cls) if has_dict and base is object else []

    def describe(obj: Any) -> Shape:
        if fixed_hash and base is object and omissions.is_of_this_process(getattr(obj, fixed_hash, None)):
            rest = (item for item in attributes_of(obj).items() if item[0] != fixed_hash)
            return Handle(f"{handles.a(obj)} that keeps its hash", (cls, *flatten(rest)))
        attributes = object.__getattribute__(obj, "__dict__") if has_dict else None
        for owner, table in tables:
            if attributes is vars(owner).get(table) and attributes is not None:
                return Shape(make_instance, (cls, base), fill_shared, (owner, table, *flatten(attributes.items())))
        if copied and attributes is not None:
            attributes = {name: None if name in unhashed else v for name, v in _without(ignore, obj, attributes)}
        values = _slot_values(obj, slots) if slots else None
        if values and unhashed_slots:
            values = flatten((position, None if position in unhashed_slots else v) for position, v in pairs(values))
        state: tuple[Any, ...] = (attributes, values)
        if contents:
            inner = contents(obj)
            assert isinstance(inner, Shape)
            args, state = (type(obj), base, *inner.args), (*state, inner.fill, *inner.state)
            return Shape(make_instance, args, fill_instance, state, holds=True)
        items: Any = (scalar(obj),) if scalar else ()
        hints: tuple[Any, ...] = ()
        if issubclass(base, BaseException):
            items = base.__reduce__(obj)[1]
            hints = (tracebacks.trace_of(obj.__traceback__),) if obj.__traceback__ else ()
            state += fill_cause, obj.__cause__, obj.__context__, obj.__suppress_context__
            state += flatten((name, getattr(obj, name)) for name in ("name", "path") if hasattr(base, name))
        else:
            state += (None,)
        return Shape(make_instance, (type(obj), base, *items), fill_instance, state, holds=True, hints=hints)

    return describe


def as_attributes(obj: object, ignore: frozenset[str] = frozenset()) -> Shape:
    """A describer for classes whose own pickling loses something."""
    cls: Any = type(obj)
    return by_attributes(cls, ignore=ignore)(obj)


def python_attributes(obj: Any) -> dict[str, Any]:
    """Its dict, if that is where its state is. Merely asking a native object for one may give it one."""
    cls: Any = type(obj)
    return object.__getattribute__(obj, "__dict__") if cls.__dictoffset__ and native_base(cls) is object else {}


def attributes_of(obj: Any) -> dict[str, Any]:
    """What its dict and its slots hold, by name."""
    cls: Any = type(obj)
    slots = slots_of(cls)
    return python_attributes(obj) | {slots[place].__name__: value for place, value in pairs(_slot_values(obj, slots))}


def fill_cause(error: BaseException, cause: Any, context: Any, suppress_context: bool, *details: Any) -> None:
    for name, value in (("__cause__", cause), ("__context__", context), ("__suppress_context__", suppress_context)):
        object.__setattr__(error, name, value)
    for name, value in pairs(details):
        object.__setattr__(error, name, value)


def fill_reduced(
    obj: Any, blank: bool, state: Any, setter: Any, items: Any, entries: Any, rest: Any = (), order: Any = ()
) -> None:
    """What unpickling does after the object exists.

    `blank`: a new one would have no attributes yet. `rest`: the attributes to give it if unpickling does not.
    `order`: that of its attributes, which unpickling may upset.
    """
    _unpickle(obj, blank, state, setter, items, entries)
    for name, value in pairs(rest):
        try:
            object.__getattribute__(obj, name)
        except AttributeError:
            object.__setattr__(obj, name, value)
    attributes = vars(obj) if order else {}
    for name in dict.fromkeys((*order, *attributes)):
        if name in attributes:
            attributes[name] = attributes.pop(name)


def _unpickle(obj: Any, blank: bool, state: Any, setter: Any, items: Any, entries: Any) -> None:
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


def _reducer(cls: type) -> Any:
    """What is registered for an exception is there to carry its traceback, as tblib's is. A record has its own way."""
    return None if issubclass(cls, BaseException) else copyreg.dispatch_table.get(cls)


def _name_of(obj: Any, name: str) -> Named | None:
    """Of an object that pickles as this name."""
    module = getattr(obj, "__module__", None) or type(obj).__module__
    if module == "__main__":
        return None
    if named := library.own_name(obj, module, name) or library.name_in(module.partition(".")[0], obj):
        return named
    # SciPy's ufuncs do not know their module. Of all that hold one, the native module made it, and is always loaded.
    if id(obj) not in _HOMELESS:
        for module, names in sorted((key, locality.attributes_of(each)) for key, each in list(sys.modules.items())):
            if names.get(name) is obj and locality.is_a(names.get("__loader__"), ExtensionFileLoader):
                return _HOMELESS.setdefault(id(obj), (obj, Named(module, name)))[1]
        return None
    return _HOMELESS[id(obj)][1]


def by_pickling(obj: Any) -> Description:
    cls: Any = type(obj)
    try:
        reducer = _reducer(cls)
        reduced: Any = reducer(obj) if reducer else cls.__reduce_ex__(obj, 4)
        if isinstance(reduced, str):
            return _name_of(obj, reduced) or _without_pickling(obj, cls)
        function, args, *optional = reduced
        state, items, entries, setter = (*optional, None, None, None, None)[:4]
        items = None if items is None else list(items)
        entries = None if entries is None else list(flatten(entries))
    except Exception:
        return _without_pickling(obj, cls)
    if state is None and cls.__dictoffset__ and locality.is_users(cls) and not locality.defines(cls, "__setstate__"):
        state = vars(obj) or None  # a native base, such as date, pickles only its own part
    if type(state) is dict and (slots := slots_of(cls)) and {slot.__name__ for slot in slots} >= state.keys():
        state = dict(sorted(state.items()))  # it may have listed them through a set
    blank = function in _NEW and len(args) == 1
    if not blank and native_base(cls) is object and omissions.is_found_in_the_notebook(obj, args):
        return as_attributes(obj)
    rest = (flatten(vars(obj).items()),) if _is_native_wrapper(obj, state) else ()
    shape = Shape(call, (function, *args), fill_reduced, (blank, state, setter, items, entries, *rest))
    if cls.__dictoffset__ and function not in _BLANK and dict in map(type, args) and not issubclass(cls, type):
        # It hands its attributes to a function, which sets them as it sees fit.
        _save_with(shape, rest[0] if rest else (), tuple(getattr(obj, "__dict__", ())))
    return shape


def _save_with(shape: Shape, rest: tuple[Any, ...], order: tuple[str, ...] = ()) -> None:
    shape.saved_as = functools.partial(Shape, call, shape.args, fill_reduced, (*shape.state[:5], rest, order))


def _is_native_wrapper(obj: Any, state: Any) -> bool:
    """Whether it pickles the function under it, but not the dict that `functools.wraps` and others have filled."""
    cls: Any = type(obj)
    if type(state) is not dict or not (callable(obj) and cls.__dictoffset__) or native_base(cls) is object:
        return False
    return "__wrapped__" not in state and id(vars(obj).get("__wrapped__", obj)) in map(id, state.values())


def _without_pickling(obj: Any, cls: Any) -> Shape:
    """Its class refuses to pickle it. If an attribute really cannot be saved, the walk will find that out."""
    return as_attributes(obj) if native_base(cls) is object else handles.unless_closed(obj)


def _by_pickling_unless_lossy(describe: Callable[[Any], Any], ignore: frozenset[str], obj: Any) -> Description:
    """For a class that has its own pickling, although all of its state is in its attributes."""
    if getattr(_probing, "active", False):  # objects that hold one another would probe one another without end
        return as_attributes(obj)
    shape = by_pickling(obj)
    if type(shape) is not Shape or shape.fill is not fill_reduced or shape.args[0] not in (*_BLANK, type(obj)):
        return shape  # a function of the library's may look the object up
    attributes = dict(_without(ignore, obj, attributes_of(obj)))
    omissions.put_back_functions(attributes, shape.state[1])
    if rest := flatten(omissions.blanks_left_out(attributes, shape.state[1])):
        _save_with(shape, rest)
    if not (missing := omissions.left_out(attributes, shape.args, shape.state[1])):
        return shape

    def probe(part: Any) -> Any:
        # A native part may pickle as a blank, and leave it to its owner to save what it holds. CatBoost's does.
        found = describe(part)
        is_pickled = getattr(found, "fill", None) is fill_reduced and type(part) is not slice
        cls: Any = type(part)
        is_plain_value = omissions.is_value(cls) and native_base(cls) is object
        return handles.unknown(part) if is_pickled and not is_plain_value else found

    _probing.active = True
    try:
        return as_attributes(obj, ignore) if omissions.can_travel(missing, probe) else shape
    finally:
        _probing.active = False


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
    if cls is object:
        return lambda marker: sentinels.name_of(marker) or as_attributes(marker)
    if issubclass(cls, Enum) and not users:
        return by_pickling
    if not (visible or (base.__module__ == "builtins" and issubclass(base, BaseException))):
        return by_pickling
    hooks = [each for each in cls.__mro__ if each not in base.__mro__ and not vars(each).keys().isdisjoint(_HOOKS)]
    ignore = cached_properties.names_in(cls)
    if _reducer(cls) or any(
        not locality.is_users(each) and each.__module__ not in ("collections", "enum") for each in hooks
    ):
        if omissions.is_value(cls) or omissions.may_be_interned(cls) or omissions.owns_a_resource(cls):
            return by_pickling
        return functools.partial(_by_pickling_unless_lossy, describe, ignore)
    plain = by_attributes(cls, ignore=ignore)
    if not any(map(locality.is_users, hooks)):
        has_form = base is (object if cls.__dictoffset__ else tuple) and not (ignore or slots_of(cls))
        has_form = has_form and not (omissions.cached_hashes(cls) or omissions.fixed_hash(cls))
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


def _without(ignore: frozenset[str], obj: object, attributes: dict[str, Any]) -> list[tuple[str, Any]]:
    items = attributes.items()
    return [each for each in items if each[0] not in ignore or cached_properties.is_state(obj, *each, attributes_of)]
