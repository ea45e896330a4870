"""Replaces attributes of other people's modules, classes and objects, and puts them back."""

from __future__ import annotations

import copyreg
import functools
import pkgutil
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from types import BuiltinFunctionType, ClassMethodDescriptorType, FunctionType, ModuleType
from typing import Any

from nb_durable.locality import attributes_of

_INHERITED = object()
# The outermost wrapper of each function, by its module and name. They hold much of nb_durable, which is not state.
PATCHES: weakref.WeakValueDictionary[tuple[str, str], Any] = weakref.WeakValueDictionary()


def is_patch(function: Any) -> bool:
    return PATCHES.get((function.__module__, function.__qualname__)) is function


class Patcher:
    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []
        # For the functions given to `replace`, which may be bound under any number of names. Both go by id.
        self._wrappers: dict[int, Any] = {}
        self._originals: dict[int, Any] = {}
        self._rebound: dict[int, dict[str, Any]] = {}

    def put(self, owner: Any, name: str, replacement: Any) -> Any:
        """Returns what stood there."""
        original, own = getattr(owner, name), vars(owner).get(name, _INHERITED)
        setattr(owner, name, replacement)

        def undo() -> None:
            if vars(owner).get(name) is not replacement:
                return  # somebody has wrapped ours, and still calls it
            if own is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, own)

        self.on_undo(undo)
        return original

    def around(self, owner: object, name: str, call: Callable[..., Any]) -> None:
        """Have `owner.name(…)` go through `call(original, …)`."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            return call(original, *args, **kwargs)

        if isinstance(owner, ModuleType):  # so that it pickles by name, and a worker gets the real function
            wrapper.__module__, wrapper.__qualname__ = owner.__name__, name
        PATCHES[wrapper.__module__, wrapper.__qualname__] = wrapper
        self.put(owner, name, wrapper)

    def after(self, owner: object, name: str, note: Callable[..., object]) -> None:
        """Call `note` with the same arguments whenever `owner.name(…)` has succeeded."""

        def call(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            result = original(*args, **kwargs)
            note(*args, **kwargs)
            return result

        self.around(owner, name, call)

    def replace(self, module: ModuleType, name: str, wrap: Callable[[Any], Callable[..., Any]]) -> None:
        """Put `wrap(real)` in place of `function` or `Class.method`, if this version of the module has it."""
        class_name, _, attribute = name.rpartition(".")
        owner = getattr(module, class_name, None) if class_name else module
        real = getattr(owner, attribute, None)
        if real is None or (id(real) in self._originals and not class_name):
            return
        # A native class may do all in `__new__`. Once it has an `__init__`, that of `object` refuses arguments.
        wrapper: Any = wrap((lambda *args, **kwargs: None) if real is object.__init__ else real)
        if not class_name and not isinstance(real, FunctionType):
            wrapper = _NativeWrapper(wrapper)
            wrapper.address = f"{module.__name__}:{name}"
        functools.update_wrapper(wrapper, real)
        if isinstance(wrapper, FunctionType):
            PATCHES[wrapper.__module__, wrapper.__qualname__] = wrapper
        if isinstance(owner, type):
            takes_no_instance = isinstance(vars(owner).get(attribute), staticmethod | ClassMethodDescriptorType)
            with suppress(TypeError):  # a native class that takes no attributes
                self.put(owner, attribute, staticmethod(wrapper) if takes_no_instance else wrapper)
        else:
            self._replace_function(module, real, wrapper)

    def _replace_function(self, module: ModuleType, real: Any, wrapper: Any) -> None:
        if not self._wrappers:
            # The real `open` pickles as "io.open", which is now another object. IPython's own `open` holds it.
            copyreg.pickle(BuiltinFunctionType, lambda builtin: self._wrappers.get(id(builtin), builtin).__reduce__())
            self.on_undo(self._restore_functions)
        self._wrappers[id(real)], self._originals[id(wrapper)] = wrapper, real
        self.rebind(attributes_of(module))
        # Pickle finds a Python function where it was defined.
        if isinstance(real, FunctionType) and (home := sys.modules.get(real.__module__)):
            self.rebind(vars(home))

    def _restore_functions(self) -> None:
        copyreg.dispatch_table.pop(BuiltinFunctionType, None)
        # Whatever was imported meanwhile may have bound a wrapper too.
        for names in (*self._rebound.values(), *_loaded_namespaces()):
            _swap(names, self._originals)
        self._wrappers, self._originals, self._rebound = {}, {}, {}

    def rebind(self, names: dict[str, Any]) -> None:
        """Point the names that are bound to a replaced function at its wrapper."""
        self._rebound[id(names)] = names
        _swap(names, self._wrappers)

    @contextmanager
    def everywhere(self) -> Iterator[None]:
        """What is replaced in this block is also rebound in the libraries that have imported it already."""
        older = set(self._wrappers)
        yield
        if wrappers := {real: wrapper for real, wrapper in self._wrappers.items() if real not in older}:
            for names in _loaded_namespaces():
                _swap(names, wrappers)

    def on_import(self, module: str, install: Callable[[ModuleType], object]) -> None:
        """Call `install` with that module: now, or once something else imports it."""
        import wrapt

        wanted = [True]  # wrapt cannot take a hook back
        self.on_undo(wanted.clear)
        wrapt.register_post_import_hook(lambda loaded: wanted and install(loaded), module)

    def on_undo(self, undo: Callable[[], object]) -> None:
        self._undo.append(undo)

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()


class _NativeWrapper(functools.partial[Any]):
    """Stands for a native function: it never binds as a method, and prints, compares and pickles as the real one."""

    __wrapped__: Any
    address: str

    def __get__(self, instance: object, owner: type | None = None) -> _NativeWrapper:
        return self

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __eq__(self, other: object) -> bool:  # os.supports_fd and its kin are sets of functions
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self.address,)


def _loaded_namespaces() -> Iterable[dict[str, Any]]:
    return map(attributes_of, list(sys.modules.values()))


def _swap(names: dict[str, Any], table: Mapping[int, Any]) -> None:
    found = {name: table[id(value)] for name, value in list(names.items()) if id(value) in table}
    names.update(found)
