"""Who reads and sets environment variables, and whether the user's code asks for the working folder."""

from __future__ import annotations

import importlib
import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import PurePath
from types import CodeType, FrameType
from typing import Any

from nb_durable.faults import contained
from nb_durable.locality import is_a
from nb_durable.observe.events import EventHub
from nb_durable.observe.hooking import ALWAYS, QUIET, After, Args, HookPatcher, Kwargs, hooked
from nb_durable.observe.modules import local_modules
from nb_durable.observe.places import Packages
from nb_durable.observe.variables import ALL_NAMES, USER, VOLATILE, counts_for_libraries, history, sought_in_copy
from nb_durable.secrets.known import Use, known

_PASS_THROUGH = Packages(
    "nb_durable.observe os collections.abc _collections_abc posixpath ntpath string pydantic_settings decouple environs"
)
_SETS_FOR_THE_USER = Packages("nb_durable os collections.abc _collections_abc dotenv IPython")
_MAPPING_METHODS = Mapping.get.__globals__
_IMPORTS_UNDER_WAY = importlib._bootstrap._module_locks  # type: ignore[attr-defined]
_NEAREST_FRAMES, _LONGEST_NAME = 3, 64
_PATH_FUNCTIONS = Packages("nb_durable.observe os posixpath ntpath pathlib")


class _CopyDetector(threading.local):
    """Tells a copy of the whole environment from a look-up by name: it asks for every name, in their order."""

    def __init__(self) -> None:
        self._coming: list[str] = []

    def begin(self) -> None:
        self._coming = list(reversed(known.environment()))

    def is_next(self, name: str) -> bool:
        if self._coming and self._coming.pop() == name:
            return True
        self._coming = []
        return False


class _VariableHooks:
    def __init__(self, events: EventHub) -> None:
        self._events, self._copying = events, _CopyDetector()

    def reading(self, args: Args, kwargs: Kwargs, *, watched: bool = True) -> None:
        if not (name := _name_in(args)):
            return
        events, by_name, is_secret = self._events, not self._copying.is_next(name), known.has(name)
        frame, asked_by = _caller()
        by_name &= asked_by != "__iter__"
        if (reader := self._owner(frame)) == USER:
            use, counts = Use.USER, by_name or not VOLATILE.fullmatch(name)
        else:
            by_name &= not (is_secret and asked_by == "__contains__")  # that wants no value
            use = Use.LIBRARY if by_name else Use.SEEN
            counts = by_name and reader != "nb_durable" and counts_for_libraries(name)
            if counts:
                self._remember(name, reader, frame)
        if is_secret and watched:
            known.note(name, use)
        if counts and watched and events.keeping_inputs:
            events.read_variable(name, reader)

    def _remember(self, name: str, reader: str, frame: FrameType | None) -> None:
        if _IMPORTS_UNDER_WAY:
            history.note_import(_being_imported(frame), name, reader)
        elif not known.has(name):
            history.note_lookup(self._libraries_running(), name, reader)

    def going_through(self, args: Args, kwargs: Kwargs, *, watched: bool = True) -> None:
        self._copying.begin()
        frame, is_input = _caller()[0], watched and bool(self._events.keeping_inputs)
        if (reader := self._owner(frame)) == USER:
            if is_input:
                self._events.read_variable(ALL_NAMES)
        elif reader != "nb_durable" and reader not in sys.stdlib_module_names:
            for name in sought_in_copy(reader, _texts_at_hand(frame, reader)):
                self._remember(name, reader, frame)
                if is_input:
                    self._events.read_variable(name, reader)

    def setting(self, args: Args, kwargs: Kwargs, *, watched: bool = True) -> After | None:
        if not (name := _name_in(args)):
            return None
        by = USER if self._events.places.only_through(_SETS_FOR_THE_USER) else self._owner(_caller()[0])
        value = _name_in(args[1:]) if len(args) > 2 else None
        history.note_assignment(name, USER if by == USER or self._passed_by_user(value) else by, value)

        def assigned(_: object) -> None:
            for watch in self._events.watches:
                watch.variables.assigned(name, by)
            if name in known.secrets():
                known.note(name, Use.SEEN)

        return assigned

    def _passed_by_user(self, value: str | None) -> bool:
        """As in `cloud.set_region("south")`, where the library sets a variable but did not choose its value."""
        entry = self._events.places.library_frames()[-1]
        given = map(entry.f_locals.get, inspect.getargs(entry.f_code).args)
        return any(is_a(each, str | int | float | PurePath) and str(each) == value for each in given)

    def _libraries_running(self) -> Iterator[str]:
        yield from map(_package_of, self._events.places.library_frames())

    def _owner(self, frame: FrameType | None) -> str:
        if frame is None or self._events.places.is_users(frame):
            return USER
        return _package_of(frame)


def install(patcher: HookPatcher, events: EventHub) -> None:
    hooks = _VariableHooks(events)

    def also_in_our_imports(hook: Callable[..., object], real: Callable[..., Any]) -> Callable[..., Any]:
        """Hooks are off during a replay, yet a library that it imports configures itself for the steps below."""

        def call(*args: Any) -> Any:
            if _IMPORTS_UNDER_WAY and QUIET.get():
                with contained(events.note_fault):
                    hook(args, {}, watched=False)
            try:
                return real(*args)
            except BaseException as error:
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # less this frame
                raise

        return call

    def asking_for_folder(args: Args, kwargs: Kwargs) -> None:
        if events.places.only_through(_PATH_FUNCTIONS):
            for watch in events.on_all_threads:
                watch.asked_for_folder = True

    patcher.wrap(os, "getcwd", asking_for_folder, when=events.keeping_inputs)
    methods = {
        "getitem": hooks.reading,
        "iter": hooks.going_through,
        "setitem": hooks.setting,
        "delitem": hooks.setting,
    }
    for name, hook in methods.items():
        # Always, since plain cells read secrets and import libraries too.
        patcher.wrap(os, f"_Environ.__{name}__", hook, when=ALWAYS, through=partial(also_in_our_imports, hook))
    _note_earlier_reads(events)


def _name_in(args: Args) -> str | None:
    name = args[1]
    return name if type(name) is str else os.fsdecode(name) if isinstance(name, str | bytes) else None


def _caller() -> tuple[FrameType | None, str]:
    """The code that wants the variable, and the name of the function that asked `os.environ` for it."""
    frame: FrameType | None = sys._getframe(3)  # above the hook and its wrapper
    if frame and frame.f_globals.get("__name__") == hooked.__module__:  # and a second wrapper, in our imports
        frame = frame.f_back
    asked_by = frame.f_code.co_name if frame and frame.f_globals is _MAPPING_METHODS else ""
    while frame and _PASS_THROUGH[frame.f_globals.get("__name__") or ""]:
        frame = frame.f_back
    return frame, asked_by


def _texts_at_hand(frame: FrameType | None, library: str) -> Iterator[str]:
    """In the library's innermost functions: their constants, their variables, and the attributes of their objects."""
    for _ in range(_NEAREST_FRAMES):
        if not frame or _package_of(frame) != library:
            return
        code, variables = frame.f_code, frame.f_locals
        pending = [code, *map(frame.f_globals.get, code.co_names), *variables.values()]
        if "self" in variables:
            pending += (inspect.getattr_static(variables["self"], name, None) for name in code.co_names)
        for each in pending:
            if type(each) is str and len(each) < _LONGEST_NAME:
                yield each
            elif type(each) is CodeType:
                pending += each.co_consts
            elif type(each) is tuple and len(each) < _LONGEST_NAME:
                pending += each
        frame = frame.f_back


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _being_imported(frame: FrameType | None) -> Iterator[str]:
    while frame:
        if frame.f_code.co_name == "<module>":
            yield _package_of(frame)
        frame = frame.f_back


def _note_earlier_reads(events: EventHub) -> None:
    """Code may have run before the hooks were there. IPython keeps the text of each cell in a variable too."""
    history.unwatched = {name for name in sys.modules.keys() - sys.stdlib_module_names if "." not in name}
    if secrets := known.secrets().values():
        scopes = [events.namespace, *(names for _, names in local_modules())]
        texts = [value for names in scopes for value in list(names.values()) if type(value) is str]
        for secret in secrets:
            if any(secret.name in text or (secret.distinctive and secret.text in text) for text in texts):
                known.note(secret.name, Use.USER)
