"""Wrapping functions so that a call is seen and nothing else about it changes.

An audit hook would see less (no native readers), could never be removed, and slows `id()` for the whole process.
"""

from __future__ import annotations

import copyreg
import functools
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from types import BuiltinFunctionType, ClassMethodDescriptorType, FunctionType, ModuleType
from typing import Any

import wrapt

from nb_durable.locality import attributes_of

Args = tuple[Any, ...]
After = Callable[[Any], None]
# Called before the real function with its arguments. What it returns is called with the result.
Hook = Callable[[Args, dict[str, Any]], After | None]

QUIET = ContextVar("quiet", default=False)
ALWAYS = (True,)
_CALL = compile("_nbd_function(*_nbd_args, **_nbd_kwargs)", "", "eval")


class quiet:
    """This thread or task is doing nb_durable's own work: nothing is seen."""

    def __enter__(self) -> None:
        self._token = QUIET.set(True)

    def __exit__(self, *error: object) -> None:
        QUIET.reset(self._token)


def argument(args: Args, kwargs: Mapping[str, Any], index: int, *names: str, default: Any = None) -> Any:
    if index < len(args):
        return args[index]
    return next((kwargs[name] for name in names if name in kwargs), default)


def hooked(real: Callable[..., Any], hook: Hook, when: Sized) -> Callable[..., Any]:
    """`real`, with `hook` called first while `when` is not empty."""

    def call(*args: Any, **kwargs: Any) -> Any:
        after = None
        if when and not QUIET.get():
            token = QUIET.set(True)
            try:
                after = hook(args, kwargs)
            finally:
                QUIET.reset(token)
        try:
            result = real(*args, **kwargs)
        except BaseException as error:
            _hide_frame(error)
            raise
        if after:
            after(result)
        return result

    return call


def _hide_frame(error: BaseException) -> None:
    # A bare `raise` adds no entry of its own, so the traceback then reads as it would unwrapped.
    error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next


def from_callers_frame(real: Callable[..., Any], *, with_locals: bool = False) -> Callable[..., Any]:
    """`real`, for `hooked`, called from a likeness of the caller's frame: warnings name it, and duckdb searches it."""

    def call(*args: Any, **kwargs: Any) -> Any:
        frame = sys._getframe(1).f_back or sys._getframe(1)  # the first frame of a bare thread has no caller
        code = _CALL.replace(co_filename=frame.f_code.co_filename, co_firstlineno=frame.f_lineno or 1)
        names = {
            **(frame.f_locals if with_locals and frame.f_locals is not frame.f_globals else {}),
            "_nbd_function": real,
        }
        try:
            return eval(code, frame.f_globals, names | {"_nbd_args": args, "_nbd_kwargs": kwargs})
        except BaseException as error:
            _hide_frame(error)
            _hide_frame(error)
            raise

    return call


class _Native(functools.partial[Any]):
    """Stands for a native function: it never binds as a method, and prints, compares and pickles as the real one."""

    __wrapped__: Any
    address: str

    def __get__(self, instance: object, owner: type | None = None) -> _Native:
        return self

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __eq__(self, other: object) -> bool:  # os.supports_fd and its kin are sets of functions
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self.address,)


class Patches:
    """Every replacement made, and the way back."""

    def __init__(self, watching: Sized, users: Callable[[], Iterable[dict[str, Any]]]) -> None:
        self._watching = watching
        self._users = users  # the namespaces in which the user's code may have bound a function already
        self._wrappers: dict[int, Any] = {}
        self._originals: dict[int, Any] = {}
        self._undo: list[Callable[[], object]] = []
        self.closed = False
        # The real `open` pickles as "io.open", which is now another object. IPython's own `open` holds it.
        copyreg.pickle(BuiltinFunctionType, self._reduce_builtin)
        self.on_close(lambda: copyreg.dispatch_table.pop(BuiltinFunctionType, None))

    def _reduce_builtin(self, function: Any) -> Any:
        return self._wrappers.get(id(function), function).__reduce__()

    def on_import(self, module: str, install: Callable[[ModuleType], object]) -> None:
        """Call `install` with that module: now, or once something else imports it."""
        wrapt.register_post_import_hook(lambda loaded: self.closed or install(loaded), module)

    def on_close(self, undo: Callable[[], object]) -> None:
        self._undo.append(undo)

    def wrap(
        self,
        module: ModuleType,
        name: str,
        hook: Hook,
        *,
        when: Sized | None = None,
        through: Callable[[Any], Callable[..., Any]] = lambda real: real,
    ) -> None:
        """Hook `function` or `Class.method`, if this version of the module has it; by default while any watch is on."""
        self._replace(module, name, lambda real: hooked(through(real), hook, self._watching if when is None else when))

    def wrap_on_import(self, module: str, name: str, hook: Hook, *, when: Sized | None = None) -> None:
        self.on_import(module, lambda loaded: self.wrap(loaded, name, hook, when=when))

    def _replace(self, module: ModuleType, name: str, make: Callable[[Any], Callable[..., Any]]) -> None:
        class_name, _, attribute = name.rpartition(".")
        owner = getattr(module, class_name, None) if class_name else module
        real = getattr(owner, attribute, None)
        if real is None or (id(real) in self._originals and not class_name):
            return
        # A native class may do all in `__new__`. Once it has an `__init__`, that of `object` refuses arguments.
        wrapper: Any = make((lambda *args, **kwargs: None) if real is object.__init__ else real)
        if not class_name and not isinstance(real, FunctionType):
            wrapper = _Native(wrapper)
            wrapper.address = f"{module.__name__}:{name}"
        functools.update_wrapper(wrapper, real)
        if isinstance(owner, type):
            return self._set_method(owner, attribute, wrapper)
        self._wrappers[id(real)], self._originals[id(wrapper)] = wrapper, real
        self.rebind(attributes_of(module))
        # Pickle finds a Python function where it was defined.
        if isinstance(real, FunctionType) and (home := sys.modules.get(real.__module__)):
            self.rebind(vars(home))

    def _set_method(self, owner: type, name: str, wrapper: Any) -> None:
        own = vars(owner).get(name)
        if isinstance(own, staticmethod | ClassMethodDescriptorType):  # `real` needs no instance
            wrapper = staticmethod(wrapper)
        try:
            setattr(owner, name, wrapper)
        except TypeError:  # a native class that takes no attributes
            return

        def undo() -> None:
            if vars(owner).get(name) is wrapper:
                delattr(owner, name) if own is None else setattr(owner, name, own)

        self.on_close(undo)

    def rebind(self, names: dict[str, Any]) -> None:
        """Point names that were bound to a real function at its wrapper."""
        _swap(names, self._wrappers)

    @contextmanager
    def everywhere(self) -> Iterator[None]:
        """What is wrapped in this block is also replaced in the libraries that have imported it already."""
        older = set(self._wrappers)
        yield
        if wrappers := {real: wrapper for real, wrapper in self._wrappers.items() if real not in older}:
            for names in _loaded():
                _swap(names, wrappers)

    def rebind_users(self) -> None:
        for names in self._users():
            self.rebind(names)

    def close(self) -> None:
        self.closed = True
        while self._undo:
            self._undo.pop()()
        # Whatever was imported meanwhile may have bound a wrapper too.
        for names in (*self._users(), *_loaded()):
            _swap(names, self._originals)


def _loaded() -> Iterable[dict[str, Any]]:
    return map(attributes_of, list(sys.modules.values()))


def _swap(names: dict[str, Any], table: Mapping[int, Any]) -> None:
    found = {name: table[id(value)] for name, value in list(names.items()) if id(value) in table}
    names.update(found)
