"""Hooks: a call to somebody else's function is seen, and nothing else about it changes.

An audit hook would see less (no native readers), could never be removed, and slows `id()` for the whole process.
"""

from __future__ import annotations

import signal
import sys
import traceback
from collections.abc import Callable, Mapping, Sized
from contextvars import ContextVar
from types import ModuleType
from typing import Any, Protocol

from nb_durable.errors import Refusal
from nb_durable.faults import contained, describe_fault
from nb_durable.patching import Patcher

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
After = Callable[[Any], None]
# Called before the real function with its arguments. What it returns is called with the result.
Hook = Callable[[Args, Kwargs], After | None]

QUIET = ContextVar("quiet", default=False)
ALWAYS = (True,)  # for `when`: also while no watch is on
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


class Listener(Protocol):
    """What hooks report to."""

    @property
    def active(self) -> Sized: ...

    def note_fault(self, fault: str) -> None: ...

    def note_lasting_fault(self, fault: str) -> None: ...

    def note_unseen_call(self, name: str) -> None: ...


class HookPatcher(Patcher):
    """Installs hooks. One that fails is reported as a fault, and the user's call or import goes ahead."""

    def __init__(self, listener: Listener) -> None:
        super().__init__()
        self._listener = listener

    def on_import(self, module: str, install: Callable[[ModuleType], object]) -> None:
        def try_to_install(loaded: ModuleType) -> None:
            with contained(self._listener.note_lasting_fault):
                install(loaded)

        super().on_import(module, try_to_install)

    def wrap(
        self,
        module: ModuleType,
        name: str,
        hook: Hook,
        *,
        when: Sized | None = None,
        through: Callable[[Any], Callable[..., Any]] = lambda real: real,
    ) -> None:
        """Hook `function` or `Class.method`, if this version of the module has it."""
        self.replace(module, name, lambda real: hooked(through(real), name, hook, self._listener, when))

    def wrap_on_import(self, module: str, name: str, hook: Hook, *, when: Sized | None = None) -> None:
        self.on_import(module, lambda loaded: self.wrap(loaded, name, hook, when=when))


def hooked(
    real: Callable[..., Any], name: str, hook: Hook, listener: Listener, when: Sized | None = None
) -> Callable[..., Any]:
    """`real`, with `hook` called first while `when` is not empty: by default, while any watch is on.

    Hooks count frames to find the caller, and every `open` comes through here, so no helper stands in between.
    """
    when = listener.active if when is None else when

    def call(*args: Any, **kwargs: Any) -> Any:
        after = None
        if when and not QUIET.get():
            token = QUIET.set(True)
            try:
                after = hook(args, kwargs)
            except Exception as error:
                if _must_pass(error):
                    raise
                listener.note_fault(describe_fault(error))
                listener.note_unseen_call(name)
            finally:
                QUIET.reset(token)
        try:
            result = real(*args, **kwargs)
        except BaseException as error:
            _hide_frame(error)
            raise
        if after:
            token = QUIET.set(True)
            try:
                after(result)
            except Exception as error:
                if _must_pass(error):
                    raise
                listener.note_fault(describe_fault(error))
            finally:
                QUIET.reset(token)
        return result

    return call


def _must_pass(error: Exception) -> bool:
    """A refusal, or what a signal handler raised while the hook happened to run, such as the user's own timeout."""
    handlers = [getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()]
    frames = traceback.walk_tb(error.__traceback__)
    return isinstance(error, Refusal) or any(frame.f_code in handlers for frame, _ in frames)


def _hide_frame(error: BaseException) -> None:
    # A bare `raise` adds no entry of its own, so the traceback then reads as it would unwrapped.
    error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next


def from_callers_frame(real: Callable[..., Any], *, with_locals: bool = False) -> Callable[..., Any]:
    """`real`, for `hooked`, called from a copy of the caller's frame: warnings name it, and duckdb searches it."""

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
