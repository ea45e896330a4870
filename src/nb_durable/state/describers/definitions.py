"""Functions, classes and modules. A library's go by name; the user's are state like any other."""

from __future__ import annotations

import abc
import builtins
import linecache
import marshal
import sys
import types
import typing
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from nb_durable import locality, patching
from nb_durable.analysis import analyse_function
from nb_durable.state.describers import containers, lazy_annotations
from nb_durable.state.describers.containers import flatten, pairs
from nb_durable.state.values import library
from nb_durable.state.values.leaves import Packed
from nb_durable.state.values.shape import Describer, Description, Handle, Named, Shape, Unrestorable, call
from nb_durable.state.values.stable_ids import stable_id

# Stands for the notebook's namespace, which the loader puts in its place.
NAMESPACE = Named("__main__", "__dict__")
_FUNCTION_FIELDS = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__")
# A wrapper of our own says how to make it, as (function, *arguments). So an upgrade changes no fingerprint.
RECIPE = "nb_durable_recipe"
_OURS = frozenset({RECIPE, "nb_durable_step", "nb_durable_write", "defer"})
# What the interpreter and copyreg put on a class by themselves.
_BOOKKEEPING = frozenset(
    {"__dict__", "__weakref__", "_abc_impl", "__slotnames__", "__firstlineno__", "__classdictcell__"}
)
_AT_CREATION = ("__module__", "__slots__", "__orig_bases__")
_OWN_DESCRIPTORS = (types.MemberDescriptorType, types.GetSetDescriptorType)


def _pack_code(code: types.CodeType) -> list[Any]:
    """Constants stay outside marshal's bytes, where a secret among them can be masked."""
    constants = [_pack_code(each) if isinstance(each, types.CodeType) else each for each in code.co_consts]
    return [marshal.dumps(code.replace(co_consts=())), constants]


def _unpack_code(packed: list[Any]) -> types.CodeType:
    constants = tuple(_unpack_code(each) if isinstance(each, list) else each for each in packed[1])
    code: types.CodeType = marshal.loads(packed[0])
    return code.replace(co_consts=constants)


class _PackedCode(Packed):
    __slots__ = ()

    def parts(self) -> Iterable[Any]:
        code: Any = self.value
        lines = locality.lines_of_cell(code.co_filename)
        return Packed((_pack_code(code), lines, library.PYTHON)).parts()


def make_code(packed: Any) -> types.CodeType:
    if packed[2] != library.PYTHON:  # byte code that another version made would run as nonsense
        raise Unrestorable(f"it holds a function that was compiled by Python {packed[2]}")
    code, lines = _unpack_code(packed[0]), packed[1]
    if lines:
        linecache.cache.setdefault(code.co_filename, (sum(map(len, lines)), None, lines, code.co_filename))
    return code


def _describe_code(code: types.CodeType) -> Shape:
    return Shape(make_code, (_PackedCode(code, analyse_function(code).digest),), value=True)


def make_function(code: types.CodeType, home: Any, *cells: types.CellType) -> types.FunctionType:
    scope = vars(home) if locality.is_a(home, types.ModuleType) else home
    if lazy_annotations.CLASS_SCOPE in code.co_freevars:
        at = code.co_freevars.index(lazy_annotations.CLASS_SCOPE)
        cells = (*cells[:at], types.CellType({}), *cells[at:])
    return types.FunctionType(code, {"__builtins__": builtins} if scope is None else scope, closure=cells or None)


def fill_function(function: Any, attributes: Any, annotations: Any, private: Any, *fields: Any) -> None:
    function.__dict__ = {} if attributes is None else attributes
    setattr(function, "__annotate__" if callable(annotations) else "__annotations__", annotations)
    function.__globals__.update(private or ())
    for name, value in zip(_FUNCTION_FIELDS, fields, strict=True):
        setattr(function, name, value)


def fill_generic(function: Any, parameters: tuple[Any, ...], *flat: Any) -> None:
    """One that has type parameters, or that evaluates annotations with names from its class."""
    common = 3 + len(_FUNCTION_FIELDS)
    fill_function(function, *flat[:common])
    function.__type_params__ = parameters
    lazy_annotations.set_class_names(function, dict(pairs(flat[common:])))


def fill_wrapper(wrapper: Any, annotations: Any, *flat: Any) -> None:
    ours = {name: value for name, value in vars(wrapper).items() if name in _OURS}
    fill_function(wrapper, ours | dict(pairs(flat[4:])), annotations, None, *flat[:4], None, None)


def home_of(function: Any) -> str | None:
    """The name of the module whose globals the function uses."""
    name = function.__globals__.get("__name__")
    return name if locality.attributes_of(sys.modules.get(name)) is function.__globals__ else None


def make_patch(module: str, name: str) -> Any:
    """Our wrapper of a library's function, which the notebook may have wrapped in turn."""
    library.find(module)  # its import installs the patches
    return patching.PATCHES.get((module, name)) or library.find(module, name)


def describe_function(function: Any, namespace: dict[str, Any]) -> Description:
    home: object = None
    code = private = None
    fields = [getattr(function, name) for name in _FUNCTION_FIELDS]
    if function.__globals__ is namespace:
        home, code = NAMESPACE, analyse_function(function.__code__)
    else:
        module = home_of(function)
        if not locality.is_local(module) and function.__module__ != "__main__":
            named = library.own_name(function, function.__module__, function.__qualname__)
            if module and function.__qualname__ == "<lambda>":  # its library may compare it by identity
                named = library.name_in(module, function)
            if named and not locality.is_local(named.module):
                return named
        if patching.is_patch(function):
            return Shape(make_patch, (function.__module__, function.__qualname__), value=True)
        if module is not None:
            home = sys.modules[module]
            if function.__module__ == module:  # it may be a closure of ours
                fields[_FUNCTION_FIELDS.index("__module__")] = stable_id(module)[0]
        else:  # made by exec, as the methods of named tuples are
            used = sorted(analyse_function(function.__code__).reads & function.__globals__.keys())
            private = {name: function.__globals__[name] for name in used}
    annotations = lazy_annotations.of_function(function)
    if (recipe := vars(function).get(RECIPE)) and recipe[0].__globals__ is function.__globals__:
        given = (item for item in vars(function).items() if item[0] not in _OURS)
        return Shape(recipe[0], recipe[1:], fill_wrapper, (annotations, *fields[:4], *flatten(given)))
    state = (function.__dict__ or None, annotations, private, *fields)
    made_of = (function.__code__, home, *(lazy_annotations.cells_of(function).values() if function.__closure__ else ()))
    parameters, names = getattr(function, "__type_params__", ()), lazy_annotations.class_names(function)
    if parameters or names:
        more = (parameters, *state, *flatten(names.items()))
        return Shape(make_function, made_of, fill_generic, more, code=code)
    return Shape(make_function, made_of, fill_function, state, code=code)


def make_cell() -> types.CellType:
    return types.CellType()


def fill_cell(cell: types.CellType, *content: Any) -> None:
    cell.cell_contents = content[0] if content else None
    if not content:
        del cell.cell_contents


def _describe_cell(cell: types.CellType) -> Shape:
    try:
        return Shape(make_cell, (), fill_cell, (cell.cell_contents,))
    except ValueError:
        return Shape(make_cell, (), fill_cell)


def make_class(meta: Any, name: str, bases: tuple[type, ...], *flat: Any) -> type:
    """An empty class. What its metaclass and its bases' hooks did is part of the recorded state, so they do not run."""
    ancestors = {each for base in bases for each in base.__mro__ if locality.is_users(each)}
    hooks = {each: vars(each)["__init_subclass__"] for each in ancestors if "__init_subclass__" in vars(each)}
    try:
        for each in hooks:
            type.__delattr__(each, "__init_subclass__")
        maker: Any = abc.ABCMeta if issubclass(meta, abc.ABCMeta) else type
        return typing.cast(type, maker.__new__(meta, name, bases, dict(pairs(flat))))
    finally:
        for each, hook in hooks.items():
            type.__setattr__(each, "__init_subclass__", hook)


def class_attributes(cls: type) -> dict[str, Any]:
    """In an order that making the class again does not disturb."""
    found = {
        name: value
        for name, value in vars(cls).items()
        if name not in _BOOKKEEPING
        and not (type(value) in _OWN_DESCRIPTORS and value.__objclass__ is cls)
        and not (name in ("__annotations__", lazy_annotations.FUNCTION) and not value)  # merely asking adds these
        and not (name == lazy_annotations.CACHE and lazy_annotations.is_mere_cache(cls))
    }
    return {name: found[name] for name in sorted(found) if name.startswith("__")} | found


def _registered(cls: type) -> tuple[type, ...]:
    """The virtual subclasses of an abstract class."""
    references = vars(abc)["_get_dump"](cls)[0] if "_abc_impl" in vars(cls) else ()
    return tuple(sorted(filter(None, (each() for each in references)), key=lambda each: each.__qualname__))


def fill_class(cls: Any, qualname: str, registered: tuple[type, ...], *flat: Any) -> None:
    for each in registered:
        abc.ABCMeta.register(cls, each)
    attributes = dict(pairs(flat))
    type.__setattr__(cls, "__qualname__", qualname)
    present = class_attributes(cls)
    # A library's `__init_subclass__` may have set some already, which would then stand out of their order.
    ours, wanted = ([name for name in each if not name.startswith("__")] for each in (present, attributes))
    misplaced = () if ours == wanted[: len(ours)] else ours
    for name in (present.keys() - attributes.keys() - {"__doc__"}).union(misplaced):
        type.__delattr__(cls, name)
    for name, value in attributes.items():
        if name not in vars(cls) or vars(cls)[name] is not value:
            type.__setattr__(cls, name, value)


def library_name(cls: type) -> Named | None:
    if locality.is_users(cls):
        return None
    module = cls.__module__
    named = library.own_name(cls, module, cls.__qualname__) or library.name_in(module, cls)
    return named or library.name_in("types", cls) or _made_at_import(cls)


def _made_at_import(cls: type) -> Named | None:
    """A class that a library's own object has made, as each of mpmath's contexts makes a `matrix`."""
    package = str(cls.__module__).partition(".")[0]
    for name, owner in list(locality.attributes_of(sys.modules.get(package)).items()):
        if str(type(owner).__module__).partition(".")[0] == package and not locality.is_a(owner, type):
            with suppress(AttributeError):
                if object.__getattribute__(owner, "__dict__").get(cls.__name__) is cls:
                    return Named(package, f"{name}.{cls.__name__}")
    return None


def describe_class(cls: type, *, ignore: frozenset[str] = frozenset()) -> Shape:
    if cls.__flags__ & library.IMMUTABLE_TYPE:
        return Handle(f"the class {cls.__qualname__}")
    attributes = {name: value for name, value in class_attributes(cls).items() if name not in ignore}
    created = flatten((name, attributes[name]) for name in _AT_CREATION if name in attributes)
    args = (type(cls), cls.__name__, cls.__bases__, *created)
    return Shape(make_class, args, fill_class, (cls.__qualname__, _registered(cls), *flatten(attributes.items())))


def fill_module(module: types.ModuleType, *flat: Any) -> None:
    containers.fill_dict(vars(module), *flat)


def describe_module(module: types.ModuleType) -> Description:
    attributes = locality.attributes_of(module)
    name = attributes.get("__name__")
    if isinstance(name, str) and sys.modules.get(name) is module:
        return Named(*stable_id(name))
    with suppress(StopIteration):
        return Named(next(key for key, value in list(sys.modules.items()) if value is module))
    file, current = attributes.get("__file__"), locality.attributes_of(sys.modules.get(str(name)))
    if file and file == current.get("__file__") and not locality.is_local(name):
        return Named(str(name))  # a library has loaded itself again, as transformers does
    return Shape(types.ModuleType, (name,), fill_module, flatten(attributes.items()))


def make_variable(name: str, bound: Any, covariant: bool, contravariant: bool, *constraints: Any) -> Any:
    make: Any = typing.TypeVar
    return make(name, *constraints, bound=bound, covariant=covariant, contravariant=contravariant)


def make_parameter(name: str, bound: Any, has_default: bool, default: Any, *constraints: Any) -> Any:
    make: Any = typing.TypeVar
    return make(name, *constraints, bound=bound, infer_variance=True, **{"default": default} if has_default else {})


def _describe_variable(var: Any) -> Shape:
    if getattr(var, "__infer_variance__", False):  # the T of `class Box[T]`
        default = (True, var.__default__) if getattr(var, "has_default", bool)() else (False, None)
        return Shape(make_parameter, (var.__name__, var.__bound__, *default, *var.__constraints__))
    return Shape(
        make_variable, (var.__name__, var.__bound__, var.__covariant__, var.__contravariant__, *var.__constraints__)
    )


EXACT: dict[Any, Describer] = {
    types.CodeType: _describe_code,
    types.CellType: _describe_cell,
    types.MethodType: lambda bound: Shape(call, (types.MethodType, bound.__func__, bound.__self__), value=True),
    classmethod: lambda wrapper: Shape(classmethod, (wrapper.__func__,), value=True),
    staticmethod: lambda wrapper: Shape(staticmethod, (wrapper.__func__,), value=True),
    property: lambda each: Shape(property, (each.fget, each.fset, each.fdel, each.__doc__), value=True),
    typing.TypeVar: _describe_variable,
}
