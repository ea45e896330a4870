"""A call whose result is dropped may set what Python cannot see. A probe learns whether that is all it does."""

from __future__ import annotations

import copy
import dis
import os
import sys
import time
from contextlib import suppress
from enum import Enum, IntEnum
from types import BuiltinFunctionType, FrameType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from nb_durable.locality import attributes_of, is_a
from nb_durable.patterns import regex
from nb_durable.state.describers.by_name import is_atom
from nb_durable.state.setup.places import Place, dotted, is_spared, library_of, peek
from nb_durable.state.setup.scopes import identify, is_users
from nb_durable.state.values.atoms import ATOMS

_MOST_EVENTS, _MOST_SECONDS, _MOST_ITEMS = 20_000, 0.5, 1000  # beyond these it is work, or data
_FEW_EVENTS = 100
# Python's own ways out of the process, or to another thread. For those of native code, the system's counts stand in.
_NATIVE_DOORS = frozenset({"posix", "nt", "io", "_io", "_socket", "_ssl", "select", "_posixsubprocess", "_winapi"})
_DOORS = frozenset({"queue", "asyncio", "concurrent", "multiprocessing", "ipykernel", "IPython"})
_OURS = ("nb_durable.state", "nb_durable.inside", "nb_durable.kernel")  # an adapter follows it, or it is recorded
_ACTS = frozenset({"sleep", "start_new_thread", "start_joinable_thread", "print", "notify", "emit"})
_HARMLESS = frozenset({"fspath", "getpid", "cpu_count", "_path_normpath", "getdefaulttimeout", "setdefaulttimeout"})
_LOOKS = ("open", "read", "stat", "lstat", "fstat", "getcwd", "listdir", "scandir", "close", "__exit__", "text_enc")
_KNOWN = sys.stdlib_module_names | {"numpy", "scipy", "pandas", "polars", "sklearn", "torch", "jax", "sympy"}
_SETTER = regex(r"(?i)(set|swap|enable|disable|register|use_|signal$)")
_QUESTION = regex(
    r"(?i)(get|is|has|list|show|find|current|parse|dump|(en|de)code|(un)?escape|from_)|.*(hash|digest|to_)"
    r"|.*(version|count|available|info|name|fourcc|distance|ratio|percent)$"
)
_TEXT = regex(r"\s|://|.{65}")  # a message or an address, rather than the name of an option
_FOREIGN = regex(r"ctypes\.|_cffi_backend\.|.*cython_function")
_MOST_FIELDS = 50


class SetUpCall(NamedTuple):
    """Records hold these as plain tuples."""

    callee: Place
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    is_input: bool
    """False if the values that it set stand for it, or if it may only have looked."""


class Conduct(IntEnum):
    REPEATABLE = 0
    COSTLY = 1  # it read a file, or worked for too long
    ACTED = 2  # it wrote, sent, showed, waited, or ran the user's code


def is_named_as_setter(place: Place) -> bool:
    return bool(_SETTER.match(dotted(place).rpartition(".")[2]))


def is_question(place: Place) -> bool:
    """Spares a call that returns something from being taken for set-up. In the libraries that we know, few are."""
    if library_of(place) in _KNOWN:
        return not is_named_as_setter(place)
    return bool(_QUESTION.match(dotted(place).rpartition(".")[2]))


def key_of(value: Any) -> object:
    """Equal for equal arguments. Raises ValueError for data, which a call works on rather than keeps."""
    kind = type(value)
    if is_atom(kind):
        return repr(value)
    if kind in (tuple, list, set, frozenset, dict) and len(value) <= _MOST_ITEMS:
        return kind, *map(key_of, value.items() if kind is dict else value)
    if issubclass(kind, (type, FunctionType, BuiltinFunctionType)):
        return value.__module__, value.__qualname__, getattr(value, "__code__", None)
    if issubclass(kind, (Enum, ModuleType)) or identify(value, {}).place:
        return id(value)
    if not issubclass(kind, (tuple, frozenset, MethodType)) and not is_users(kind.__module__):
        with suppress(TypeError):  # it cannot be hashed
            if hash(value) not in (id(value), object.__hash__(value)):
                return kind, value  # it is a value in its own right, as a time zone or a data type is
    if is_record(value):
        return key_of(kind), key_of(vars(value))
    raise ValueError(kind)


def is_record(value: object) -> bool:
    """Whether it is a few attributes and nothing more, as an object of options is."""
    kind = type(value)
    is_bare = all(vars(each).keys().isdisjoint(("__new__", "__slots__", "__del__")) for each in kind.__mro__[:-1])
    fields = peek(value, "__dict__") if is_bare or kind is SimpleNamespace else None
    return type(fields) is dict and 0 < len(fields) <= _MOST_FIELDS


def may_be_a_setting(value: object) -> bool:
    return type(value) in ATOMS or is_a(value, Enum) or callable(value)


def copy_of(value: Any) -> Any:
    if type(value) is dict:
        return {key: copy_of(each) for key, each in value.items()}
    if is_record(value) and not identify(value, {}).place and not is_a(value, Enum | ModuleType | type):
        vars(twin := copy.copy(value)).update(copy_of(vars(value)))
        return twin
    return type(value)(map(copy_of, value)) if type(value) in (tuple, list, set) else value


class Probe:
    """A profile function for one call. It takes itself off as soon as the call has shown that it is no set-up."""

    def __init__(self, callee: Any, args: tuple[Any, ...], ends_at: object) -> None:
        self._conduct, self._args, self._ends_at = Conduct.REPEATABLE, args, ends_at
        self._events, self._has_imported, self._ran_an_extension = 0, False, False
        self._skipped: FrameType | None = None
        self._is_native = type(callee) not in (FunctionType, MethodType) and not is_a(callee, type)
        self._left_python = self._is_native  # for a place where a setting could be kept
        self._has_path = any(map(_is_path, args))
        own = peek(callee.__self__, "__dict__") if type(callee) is MethodType else None
        self._module = _Attributes(attributes_of(sys.modules.get(getattr(callee, "__module__", ""))))
        self._owner = _Attributes(own if type(own) is dict else {})
        if type(callee) is BuiltinFunctionType:
            self._native(callee)
        self._counts, self._began = _system_counts(), time.perf_counter()

    def __call__(self, frame: FrameType, event: str, arg: Any) -> None:
        if self._skipped:
            if event == "return" and frame is self._skipped:
                self._skipped = None
            return
        self._events += 1
        if event == "c_call":
            self._native(arg)
            if self._events < _FEW_EVENTS and type(arg.__self__) is ModuleType and _drops_result(frame):
                self._left_python |= not is_spared((arg.__self__.__name__.lstrip("_"),))
        elif event == "call":
            self._python(frame)
        if self._conduct is Conduct.ACTED or self._events > _MOST_EVENTS:
            sys.setprofile(None)

    def _native(self, function: Any) -> None:
        name, owner = function.__name__, type(function.__self__)
        modules = [function.__module__] if owner is ModuleType else [each.__module__ for each in owner.__mro__]
        self._ran_an_extension |= str(modules[0]).partition(".")[0] not in sys.stdlib_module_names
        if name in _ACTS:
            self._conduct = Conduct.ACTED
        elif name not in _HARMLESS and not _NATIVE_DOORS.isdisjoint(modules):
            self._conduct = max(self._conduct, Conduct.COSTLY if name.startswith(_LOOKS) else Conduct.ACTED)

    def _python(self, frame: FrameType) -> None:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        if code is self._ends_at:
            sys.setprofile(None)
        elif code.co_name == "_find_and_load":  # a replay imports it first
            self._skipped, self._has_imported = frame, True
        elif module.startswith("nb_durable.observe"):
            caller = frame.f_back.f_globals.get("__name__") if frame.f_back else None
            if caller in ("os", "collections.abc") or code.co_name in ("__getitem__", "get"):
                self._skipped = frame  # it looks up an environment variable
            else:
                self._conduct = max(self._conduct, Conduct.COSTLY)
        elif (
            module.startswith(_OURS) or module.partition(".")[0] in _DOORS or code.co_name in _ACTS or is_users(module)
        ):
            self._conduct = Conduct.ACTED
        elif self._events < _FEW_EVENTS:  # a profiler is not told of calls through ctypes or to Cython
            self._left_python |= any(map(_is_foreign, map(frame.f_globals.get, code.co_names)))

    def conduct(self) -> Conduct:
        """Once the call has returned."""
        self._has_path |= any(map(_is_path, self._args))
        is_costly = self._has_path or self._events > _MOST_EVENTS
        if not self._counts:  # so nothing tells what native code has touched
            is_costly |= self._is_native or self._ran_an_extension
        elif not self._has_imported and (counts := _system_counts()):
            reads, writes, children, descriptors = (now - then for then, now in zip(self._counts, counts, strict=True))
            if writes or children:
                return Conduct.ACTED
            is_costly |= reads > 2 or descriptors != 0  # two reads are our own
        is_costly |= not self._has_imported and time.perf_counter() - self._began > _MOST_SECONDS
        return max(self._conduct, Conduct(is_costly))

    def has_set_something(self) -> bool:
        """Whether its module or its object has kept an argument, or its object has replaced a value that it had."""
        changed = [*self._module.changed(), *self._owner.changed()]
        if any(new is each for _, new in changed for each in self._args):
            return True
        return any(old is not None and not is_a(old, int) for old, _ in self._owner.changed())

    def may_have_set_something(self) -> bool:
        """For a call that returned nothing, and so had some other purpose."""
        has_rebound = any(not is_a(old, int) for old, _ in self._module.changed())
        is_opaque = self._is_native or (self._ran_an_extension and not self._counts)
        return has_rebound or self.has_set_something() or (is_opaque and not self._has_path)

    def may_return_what_it_replaced(self, result: object) -> bool:
        """As `signal.signal` does."""
        return may_be_a_setting(result) and bool(self._args) and self._events < _FEW_EVENTS

    def may_be_a_native_setter(self, result: object) -> bool:
        """Nothing tells one that returns a status, or the old value, from a question with a plain answer."""
        is_quick = self._conduct is Conduct.REPEATABLE and self._events < _FEW_EVENTS
        values = (result, *self._args)
        are_settings = all(may_be_a_setting(each) and not (type(each) is str and _TEXT.search(each)) for each in values)
        return self._left_python and is_quick and are_settings


class _Attributes:
    def __init__(self, names: dict[str, Any]) -> None:
        self._names, self._before = names, dict(names)

    def changed(self) -> list[tuple[Any, Any]]:
        """The old value and the new one."""
        return [(old, new) for name, old in self._before.items() if (new := self._names.get(name)) is not old]


def _drops_result(frame: FrameType) -> bool:
    """Of the call that it is making."""
    following = frame.f_code.co_code[frame.f_lasti + 2 :: 2].lstrip(b"\0")  # less the room for caches
    return following[:1] == bytes([dis.opmap["POP_TOP"]])


def _is_foreign(value: object) -> bool:
    """Whether it is a library's native module, or something that calls into one."""
    if type(value) is BuiltinFunctionType:
        value = value.__self__
    if is_a(value, ModuleType):
        names = attributes_of(value)
        return str(names.get("__file__")).endswith((".so", ".pyd")) and names["__name__"] not in sys.stdlib_module_names
    return bool(_FOREIGN.match(f"{type(value).__module__}.{type(value).__name__}"))


def _is_path(value: Any) -> bool:
    with suppress(TypeError, ValueError):
        return os.fsdecode(value).strip("./") != "" and os.path.lexists(value)
    return False


def _system_counts() -> tuple[int, ...]:
    """This thread's reads and writes, the page faults of ended children, and the first free descriptor. Linux only."""
    with suppress(OSError), open("/proc/thread-self/io", "rb", 0) as io, open("/proc/self/stat", "rb", 0) as stat:
        counts, status = io.read(512).split(), stat.read(1024).rpartition(b")")[2].split()
        return int(counts[5]), int(counts[7]), int(status[8]), io.fileno()
    return ()
