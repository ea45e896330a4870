"""A call whose result is dropped may set what Python cannot see. It is watched, to learn whether that is all it does."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from enum import Enum, IntEnum
from types import BuiltinFunctionType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from nb_durable.locality import is_a
from nb_durable.state.setup.places import Place
from nb_durable.state.setup.scopes import identify, is_users
from nb_durable.state.values.atoms import ATOMS

_MOST_EVENTS, _MOST_SECONDS, _MOST_ITEMS = 20_000, 0.5, 1000  # beyond these it is work, or data
# Python's own ways out of the process. Native code has others, for which the thread's counts of I/O stand.
_NATIVE_DOORS = frozenset({"posix", "nt", "io", "_io", "_socket", "_ssl", "select", "_posixsubprocess", "_winapi"})
_DOORS = frozenset(
    {"queue", "asyncio", "concurrent", "multiprocessing", "subprocess", "ipykernel", "IPython", "ctypes"}
)
_ACTS = frozenset({"sleep", "start_new_thread", "start_joinable_thread", "print", "notify", "emit"})
_HARMLESS = frozenset({"fspath", "getpid", "cpu_count", "_path_normpath", "getdefaulttimeout", "setdefaulttimeout"})
_LOOKS = (
    "open",
    "read",
    "stat",
    "lstat",
    "fstat",
    "getcwd",
    "listdir",
    "scandir",
    "close",
    "__exit__",
    "text_encoding",
)


class SetUpCall(NamedTuple):
    """Records hold these as plain tuples."""

    callee: Place
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    is_input: bool


class Contact(IntEnum):
    """How far a call reached beyond its library."""

    NONE = 0
    READ = 1
    ACTED = 2


def key_of(value: Any) -> object:
    """Equal for equal arguments. Raises ValueError for data, which a call works on rather than keeps."""
    kind = type(value)
    if kind in ATOMS:
        return repr(value)
    if kind in (tuple, list, set, frozenset, dict) and len(value) <= _MOST_ITEMS:
        return kind, *map(key_of, value.items() if kind is dict else value)
    if issubclass(kind, (type, FunctionType, BuiltinFunctionType)):
        return value.__module__, value.__qualname__, getattr(value, "__code__", None)
    if issubclass(kind, (Enum, ModuleType)) or identify(value, {}).place:
        return id(value)
    raise ValueError(kind)


def copy_of(value: Any) -> Any:
    if type(value) is dict:
        return {key: copy_of(each) for key, each in value.items()}
    return type(value)(map(copy_of, value)) if type(value) in (tuple, list, set) else value


class Probe:
    """A profile function for one call. It takes itself off as soon as the call has shown that it is no set-up."""

    def __init__(self, callee: object, args: tuple[Any, ...], ends_at: object) -> None:
        self.contact = Contact.NONE
        self._ends_at, self._events = ends_at, 0
        self._skipped: FrameType | None = None
        self._imports = False
        self._paths = [each for each in args if is_a(each, str | bytes | os.PathLike) and _is_path(each)]
        if type(callee) is BuiltinFunctionType:
            self._native(callee)
        self._counts, self._began = _io_counts(), time.perf_counter()

    def __call__(self, frame: FrameType, event: str, arg: Any) -> None:
        if self._skipped:
            if event == "return" and frame is self._skipped:
                self._skipped = None
            return
        self._events += 1
        if event == "c_call":
            self._native(arg)
        elif event == "call":
            self._python(frame)
        if self.contact is Contact.ACTED or self._events > _MOST_EVENTS:
            self.contact = Contact.ACTED
            sys.setprofile(None)

    def _native(self, function: Any) -> None:
        name, owner = function.__name__, type(function.__self__)
        module = function.__module__ if owner is ModuleType else owner.__mro__[-2].__module__ if owner.__base__ else ""
        if name in _ACTS:
            self.contact = Contact.ACTED
        elif module in _NATIVE_DOORS and name not in _HARMLESS:
            self.contact = max(self.contact, Contact.READ if name.startswith(_LOOKS) else Contact.ACTED)

    def _python(self, frame: FrameType) -> None:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        if code is self._ends_at:
            sys.setprofile(None)
        elif code.co_name == "_find_and_load":  # a replay imports it first
            self._skipped, self._imports = frame, True
        elif module.startswith("nb_durable.observe"):
            caller = frame.f_back.f_globals.get("__name__") if frame.f_back else None
            if caller in ("os", "collections.abc") or code.co_name in ("__getitem__", "get"):
                self._skipped = frame  # it looks up an environment variable
            else:
                self.contact = max(self.contact, Contact.READ)
        elif module.partition(".")[0] in (*_DOORS, "nb_durable") or code.co_name in _ACTS or is_users(module):
            self.contact = Contact.ACTED

    def finish(self) -> Contact:
        if self.contact is Contact.ACTED or self._imports:
            return max(self.contact, Contact.READ) if self._paths else self.contact
        reads, writes = (after - before for before, after in zip(self._counts, _io_counts(), strict=True))
        if writes or time.perf_counter() - self._began > _MOST_SECONDS:
            return Contact.ACTED
        return Contact.READ if reads > 1 or self._paths else self.contact  # one read is our own


def _is_path(value: Any) -> bool:
    with suppress(ValueError):
        return os.fsdecode(value).strip("./") != "" and os.path.lexists(value)
    return False


def _io_counts() -> tuple[int, int]:
    """How many reads and writes this thread has asked of the system. Only Linux says."""
    with suppress(OSError), open("/proc/thread-self/io", "rb", buffering=0) as file:
        words = file.read(512).split()
        return int(words[5]), int(words[7])
    return 0, 0
