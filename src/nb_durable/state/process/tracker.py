"""Keeps all settings and streams, and compares them across a step."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from nb_durable.errors import DurableError, Problem
from nb_durable.inputs import InputKey, InputKind, Inputs, kind_of, subject_of
from nb_durable.patching import Patcher
from nb_durable.state.adapters import registry
from nb_durable.state.adapters.setting import Parts, Setting, SettingSnapshot
from nb_durable.state.adapters.stream import UNSEEDED, Mark, Stream
from nb_durable.state.process import interpreter
from nb_durable.state.process.libraries import Libraries, Workspace, lies_in
from nb_durable.state.process.logs import Logging
from nb_durable.state.process.tracked import Tracked
from nb_durable.state.values import library

_FOLDER, _ENVIRONMENT, _IMPORT_PATH = map(InputKind.SETTING.key, ("cwd", "os.environ", "sys.path"))
BEFORE_IMPORTS = (_FOLDER, _ENVIRONMENT, _IMPORT_PATH)
"""The changes that bear on imports, and so are applied before anything of a record is loaded."""

_UNTOUCHED = "default"
_TRACKED = "tracked "


class _Unreadable(Setting):
    """Of a library that its adapter does not understand. Steps that use it replay only in the process that ran them."""

    def __init__(self, patcher: Patcher) -> None:
        super().__init__(patcher)
        self._this_process = {"unreadable": os.urandom(8).hex()}

    def read(self) -> Parts:
        return {}

    def significant(self, parts: Parts) -> Parts:
        return self._this_process


class Process:
    """Settings and streams go by their input keys: `setting:pandas`, `stream:numpy.random`."""

    def __init__(self, fingerprint: Callable[[object], str]) -> None:
        self._fingerprint = fingerprint
        self._patcher = patcher = Patcher()
        self._closed = False
        self.workspace = workspace = Workspace()
        self.libraries = Libraries(workspace)
        self.settings: dict[InputKey, Setting] = {
            _FOLDER: interpreter.WorkingFolder(patcher, workspace),
            _ENVIRONMENT: interpreter.Environment(patcher),
            _IMPORT_PATH: interpreter.ImportPath(patcher, workspace),
            InputKind.SETTING.key("warnings"): interpreter.WarningFilters(patcher),
            InputKind.SETTING.key("recursion limit"): interpreter.RecursionLimit(patcher),
            InputKind.SETTING.key("umask"): interpreter.FileMask(patcher),
            InputKind.SETTING.key("locale"): interpreter.Locale(patcher),
            InputKind.SETTING.key("time zone"): interpreter.TimeZone(patcher),
            InputKind.SETTING.key("logging"): Logging(patcher),
        }
        self.streams: dict[InputKey, Stream] = {}
        self.at_import: dict[InputKey, Mark] = {}  # each stream as its import left it
        self.brings: dict[str, tuple[str, ...]] = {}
        import wrapt  # which brings asyncio, a third of what `durable.open` would import

        for module in registry.MODULES:
            wrapt.register_post_import_hook(partial(self._adopt, module), module)

    def _adopt(self, module: str, imported: object) -> None:
        if self._closed:
            return
        try:
            self._adapt(module)
        except Exception:  # the user's import must not fail for our sake
            self.settings[InputKind.SETTING.key(module)] = _Unreadable(self._patcher)

    def _adapt(self, module: str) -> None:
        adapter = registry.adapter_for(module)
        self.brings[module] = adapter.brings
        if adapter.setting:
            setting = adapter.setting(self._patcher)
            setting.read()
            self.settings[InputKind.SETTING.key(module)] = setting
        for name, kind in adapter.streams.items():
            stream = kind(self._patcher)
            self.at_import[InputKind.STREAM.key(name)] = stream.mark()
            self.streams[InputKind.STREAM.key(name)] = stream

    def track(self, name: str, get: Callable[[], Any], set: Callable[[Any], object]) -> None:
        if not (isinstance(name, str) and callable(get) and callable(set)):
            raise DurableError(Problem.USAGE, "track takes a name and two functions: track(name, get, set).")
        setting = Tracked(self._patcher, get, set, self._fingerprint)
        setting.read()  # a getter that fails should fail here, not in every later step
        self.settings[InputKind.SETTING.key(_TRACKED + name)] = setting

    def token(self, key: InputKey) -> str | None:
        """None for a kind of input that is not the process's."""
        kind, name = kind_of(key), subject_of(key)
        if kind is InputKind.PYTHON:
            return library.PYTHON
        if kind is InputKind.LIBRARY:
            return self.libraries.version(name)
        if kind is InputKind.STREAM:
            return self.streams[key].mark().token if key in self.streams else UNSEEDED
        if kind is not InputKind.SETTING:
            return None
        return self.token_of(self.settings[key], self.settings[key].read()) if key in self.settings else _UNTOUCHED

    def token_of(self, setting: Setting, parts: Parts) -> str:
        significant = sorted(setting.significant(parts).items(), key=lambda item: repr(item[0]))
        return self._fingerprint(significant) if significant else _UNTOUCHED

    def options_of(self, libraries: Collection[str]) -> list[tuple[InputKey, str]]:
        """The tokens of those options of these libraries that are not at their defaults."""
        keys = (InputKind.SETTING.key(name) for name in sorted(libraries) if name in registry.MODULES)
        tokens = ((key, self.token(key) or _UNTOUCHED) for key in keys if subject_of(key) != "logging")
        return [(key, token) for key, token in tokens if token != _UNTOUCHED]

    def baseline(self) -> Baseline:
        return Baseline(self)

    def apply(self, changes: Mapping[InputKey, Any]) -> Callable[[], None]:
        """Make all of these changes or none. Returns what undoes them."""
        if not changes:
            return lambda: None
        before = self.baseline()
        try:
            for key, change in changes.items():
                self._apply(key, change)
        except BaseException:
            before.undo()
            raise
        return before.undo

    def _apply(self, key: InputKey, change: Any) -> None:
        kind, name = kind_of(key), subject_of(key)
        if kind is InputKind.STREAM or name in registry.MODULES:
            importlib.import_module(name)
        elif name.startswith(_TRACKED) and "get" in change:
            self.track(name.removeprefix(_TRACKED), change["get"], change["set"])
        (self.streams[key] if kind is InputKind.STREAM else self.settings[key]).apply(change)

    def seeded_streams(self) -> dict[InputKey, object]:
        """The state of each seeded stream. States compare with `==`."""
        return {key: stream.state() for key, stream in list(self.streams.items()) if stream.seeded()}

    def set_streams(self, states: Mapping[InputKey, object]) -> None:
        """Move streams on, as a call that drew from them did."""
        for key, state in states.items():
            importlib.import_module(subject_of(key))
            self.streams[key].advance(state)

    def close(self) -> None:
        self._closed = True
        self._patcher.undo()


class Baseline:
    """The process just before a step's body. A library imported since then counts as having had its defaults."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._settings = dict(process.settings)
        self._snapshots = {key: setting.snapshot() for key, setting in self._settings.items()}
        self._uses = {key: setting.uses for key, setting in self._settings.items()}
        self._marks = {key: stream.mark() for key, stream in list(process.streams.items())}

    def _each_setting(self) -> list[tuple[InputKey, Setting, SettingSnapshot | None]]:
        """With None for one that the step began to track."""
        return [
            (key, setting, self._snapshots[key])
            if setting is self._settings.get(key)
            else (key, setting, None if isinstance(setting, Tracked) else SettingSnapshot(setting.defaults, {}))
            for key, setting in list(self._process.settings.items())
        ]

    def _each_stream(self) -> list[tuple[InputKey, Stream, Mark]]:
        marks = self._process.at_import | self._marks
        return [(key, stream, marks[key]) for key, stream in list(self._process.streams.items())]

    def changes(self) -> dict[InputKey, object]:
        """Only the parts that have changed, in the order in which to apply them."""
        changes: dict[InputKey, object] = {}
        for key, setting, before in self._each_setting():
            if before:
                changes[key] = setting.changes(before)
            elif isinstance(setting, Tracked):
                changes[key] = {"get": setting.get, "set": setting.set, "value": setting.read()["value"]}
        changes |= {key: stream.changes(mark) for key, stream, mark in self._each_stream()}
        return {key: change for key, change in changes.items() if change}

    def inputs(self, libraries: Collection[str]) -> Inputs:
        """The tokens, as they were, of all that bears on a step that used these top-level modules."""
        process = self._process
        inputs = {InputKind.PYTHON.key(): library.PYTHON}
        added = self._folders_added()
        for name in libraries:
            # Before the step, a module in a folder that the step adds is nowhere to be found.
            if name not in sys.stdlib_module_names and name != "__main__" and not (added and lies_in(name, added)):
                inputs[InputKind.LIBRARY.key(name)] = process.libraries.version(name)
        used = set(libraries).union(*(process.brings.get(name, ()) for name in libraries))
        for key, setting, before in self._each_setting():
            named = setting.users is None or not used.isdisjoint((subject_of(key), *setting.users))
            if before and (named or setting.uses != self._uses.get(key, 0)):
                inputs[key] = process.token_of(setting, before.parts)
        return inputs | {key: mark.token for key, stream, mark in self._each_stream() if stream.drew_since(mark)}

    def _folders_added(self) -> set[str]:
        """Where imports now look and did not before."""
        folder, path = self._snapshots[_FOLDER].parts, self._snapshots[_IMPORT_PATH].parts["entries"]
        folder_now = self._process.settings[_FOLDER].read()
        if (path, folder) == (sys.path, folder_now):
            return set()

        def resolved(entries: list[str], parts: Parts) -> set[str]:
            base = os.path.join(self._process.workspace.root, parts.get("folder", ""))
            return {os.path.normpath(os.path.join(base, str(entry))) for entry in entries}

        return resolved(sys.path, folder_now) - resolved(path, folder)

    def undo(self) -> None:
        for _, setting, before in self._each_setting():
            if before:
                setting.undo(before)
        for _, stream, mark in self._each_stream():
            stream.undo(mark)
