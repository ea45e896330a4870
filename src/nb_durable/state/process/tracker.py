"""Keeps all settings and streams, and compares them across a step."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import wrapt

from nb_durable.errors import DurableError, Problem
from nb_durable.patching import Patcher
from nb_durable.state.adapters import registry
from nb_durable.state.adapters.setting import Parts, Setting, Snapshot
from nb_durable.state.adapters.stream import UNSEEDED, Mark, Stream
from nb_durable.state.process import interpreter
from nb_durable.state.process.libraries import Libraries, Workspace, lies_in
from nb_durable.state.process.logs import Logging
from nb_durable.state.process.tracked import Tracked
from nb_durable.state.values import library

BEFORE_IMPORTS = ("setting:cwd", "setting:os.environ", "setting:sys.path")
"""The changes that bear on imports, and so are applied before anything of a record is loaded."""

_UNTOUCHED = "default"
_TRACKED = "setting:tracked "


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
        self.settings: dict[str, Setting] = {
            "setting:cwd": interpreter.WorkingFolder(patcher, workspace),
            "setting:os.environ": interpreter.Environment(patcher),
            "setting:sys.path": interpreter.ImportPath(patcher, workspace),
            "setting:warnings": interpreter.WarningFilters(patcher),
            "setting:recursion limit": interpreter.RecursionLimit(patcher),
            "setting:locale": interpreter.Locale(patcher),
            "setting:time zone": interpreter.TimeZone(patcher),
            "setting:logging": Logging(patcher),
        }
        self.streams: dict[str, Stream] = {}
        self.origins: dict[str, Mark] = {}  # each stream as its import left it
        self.brings: dict[str, tuple[str, ...]] = {}
        for module in registry.MODULES:
            wrapt.register_post_import_hook(partial(self._adopt, module), module)

    def _adopt(self, module: str, imported: object) -> None:
        if self._closed:
            return
        try:
            self._adapt(module)
        except Exception:  # the user's import must not fail for our sake
            self.settings[f"setting:{module}"] = _Unreadable(self._patcher)

    def _adapt(self, module: str) -> None:
        adapter = registry.adapter_for(module)
        self.brings[module] = adapter.brings
        if adapter.setting:
            setting = adapter.setting(self._patcher)
            setting.read()
            self.settings[f"setting:{module}"] = setting
        for name, kind in adapter.streams.items():
            stream = kind(self._patcher)
            self.origins[f"stream:{name}"] = stream.mark()
            self.streams[f"stream:{name}"] = stream

    def track(self, name: str, get: Callable[[], Any], set: Callable[[Any], object]) -> None:
        if not (isinstance(name, str) and callable(get) and callable(set)):
            raise DurableError(Problem.USAGE, "track takes a name and two functions: track(name, get, set).")
        setting = Tracked(self._patcher, get, set, self._fingerprint)
        setting.read()  # a getter that fails should fail here, not in every later step
        self.settings[_TRACKED + name] = setting

    def token(self, key: str) -> str:
        kind, _, name = key.partition(":")
        if kind == "python":
            return library.PYTHON
        if kind == "lib":
            return self.libraries.version(name)
        if kind == "stream":
            return self.streams[key].mark().token if key in self.streams else UNSEEDED
        return self.token_of(self.settings[key], self.settings[key].read()) if key in self.settings else _UNTOUCHED

    def token_of(self, setting: Setting, parts: Parts) -> str:
        significant = setting.significant(parts)
        return (
            self._fingerprint(sorted(significant.items(), key=lambda item: repr(item[0])))
            if significant
            else _UNTOUCHED
        )

    def baseline(self) -> Baseline:
        return Baseline(self)

    def apply(self, changes: Mapping[str, Any]) -> Callable[[], None]:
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

    def _apply(self, key: str, change: Any) -> None:
        kind, _, name = key.partition(":")
        if kind == "stream" or name in registry.MODULES:
            importlib.import_module(name)
        elif key.startswith(_TRACKED) and "get" in change:
            self.track(key.removeprefix(_TRACKED), change["get"], change["set"])
        (self.streams[key] if kind == "stream" else self.settings[key]).apply(change)

    def seeded_streams(self) -> dict[str, object]:
        """The state of each seeded stream. States compare with `==`."""
        return {key: stream.state() for key, stream in list(self.streams.items()) if stream.seeded()}

    def set_streams(self, states: Mapping[str, object]) -> None:
        """Move streams on, as a call that drew from them did."""
        for key, state in states.items():
            importlib.import_module(key.partition(":")[2])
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

    def _each_setting(self) -> list[tuple[str, Setting, Snapshot | None]]:
        """With None for one that the step began to track."""
        return [
            (key, setting, self._snapshots[key])
            if setting is self._settings.get(key)
            else (key, setting, None if isinstance(setting, Tracked) else Snapshot(setting.defaults, {}))
            for key, setting in list(self._process.settings.items())
        ]

    def _each_stream(self) -> list[tuple[str, Stream, Mark]]:
        marks = self._process.origins | self._marks
        return [(key, stream, marks[key]) for key, stream in list(self._process.streams.items())]

    def changes(self) -> dict[str, object]:
        """Only the parts that have changed, in the order in which to apply them."""
        changes: dict[str, object] = {}
        for key, setting, before in self._each_setting():
            if before:
                changes[key] = setting.changes(before)
            elif isinstance(setting, Tracked):
                changes[key] = {"get": setting.get, "set": setting.set, "value": setting.read()["value"]}
        changes |= {key: stream.changes(mark) for key, stream, mark in self._each_stream()}
        return {key: change for key, change in changes.items() if change}

    def inputs(self, libraries: Collection[str]) -> dict[str, str]:
        """The tokens, as they were, of all that bears on a step that used these top-level modules."""
        process = self._process
        inputs = {"python:": library.PYTHON}
        added = self._folders_added()
        for name in libraries:
            # Before the step, a module in a folder that the step adds is nowhere to be found.
            if name not in sys.stdlib_module_names and name != "__main__" and not (added and lies_in(name, added)):
                inputs[f"lib:{name}"] = process.libraries.version(name)
        used = set(libraries).union(*(process.brings.get(name, ()) for name in libraries))
        for key, setting, before in self._each_setting():
            named = setting.users is None or not used.isdisjoint((key.removeprefix("setting:"), *setting.users))
            if before and (named or setting.uses != self._uses.get(key, 0)):
                inputs[key] = process.token_of(setting, before.parts)
        return inputs | {key: mark.token for key, stream, mark in self._each_stream() if stream.drew_since(mark)}

    def _folders_added(self) -> set[str]:
        """Where imports now look and did not before."""
        folder, path = self._snapshots["setting:cwd"].parts, self._snapshots["setting:sys.path"].parts["entries"]
        folder_now = self._process.settings["setting:cwd"].read()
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
