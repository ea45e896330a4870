"""The settings that every Python process has."""

from __future__ import annotations

import locale
import os
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

from nb_durable.locality import is_local_file
from nb_durable.patching import Patcher
from nb_durable.state.adapters.setting import GONE, ListSetting, Parts, Setting, SettingSnapshot
from nb_durable.state.process.libraries import Workspace


class WorkingFolder(Setting):
    """An input of every step, since it gives each relative path its meaning."""

    users = None

    def __init__(self, patcher: Patcher, workspace: Workspace) -> None:
        super().__init__(patcher)
        self._workspace = workspace
        self.defaults = {"folder": os.curdir}

    def read(self) -> Parts:
        try:
            return {"folder": self._workspace.shorten(os.getcwd())}
        except FileNotFoundError:  # it has been removed
            return {}

    def write(self, parts: Parts) -> None:
        if parts["folder"] is not GONE:
            os.chdir(os.path.join(self._workspace.root, parts["folder"]))


class Environment(Setting):
    """Read from the table behind `os.environ`: that is quick, and is not seen as a read by the step."""

    def __init__(self, patcher: Patcher) -> None:
        super().__init__(patcher)
        self._table: dict[Any, Any] = os.environ._data  # type: ignore[attr-defined]
        patcher.after(os, "putenv", lambda name, value: self.assigned(name))
        patcher.after(os, "unsetenv", self.assigned)

    def read(self) -> Parts:
        return self._table.copy()

    def changes(self, before: SettingSnapshot) -> Parts:
        if self.assignments == before.assignments:
            return {}
        return {
            os.fsdecode(name): value if value is GONE else os.fsdecode(value)
            for name, value in super().changes(before).items()
            if self.assignments.get(name) != before.assignments.get(name)
            and (name in self._table or name in before.parts)
        }

    def write(self, parts: Parts) -> None:
        for name, value in parts.items():
            if value is GONE:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    def undo(self, before: SettingSnapshot) -> None:
        old = {os.fsdecode(name): os.fsdecode(value) for name, value in before.parts.items()}
        self.write({name: old.get(name, GONE) for name in self.changes(before)})
        self.assignments = dict(before.assignments)


class ImportPath(ListSetting):
    users = ("sys", "site")  # `if folder not in sys.path: …`

    def __init__(self, patcher: Patcher, workspace: Workspace) -> None:
        super().__init__(patcher)
        self._workspace = workspace

    def entries(self) -> list[Any]:
        return sys.path

    def significant(self, parts: Parts) -> Parts:
        own = {self._workspace.shorten(str(entry)) for entry in parts["entries"] if is_local_file(str(entry))}
        return dict.fromkeys(own - {"", os.curdir})


class WarningFilters(ListSetting):
    users = ("warnings",)

    def identify(self, entry: object) -> int:
        return id(entry)  # a filter that is set again is a new tuple

    def entries(self) -> list[Any]:
        return warnings.filters  # type: ignore[return-value]

    def write(self, parts: Parts) -> None:
        with warnings.catch_warnings():  # leaving it makes Python forget which warnings it has shown
            pass
        super().write({"entries": list(dict.fromkeys(parts["entries"]))})

    def significant(self, parts: Parts) -> Parts:
        """Libraries add filters as they are imported, but for their own categories, messages or modules."""
        general = [
            (action, category.__name__)
            for action, message, category, module, _ in parts["entries"]
            if message is None and module is None and getattr(category, "__module__", None) == "builtins"
        ]
        return dict(enumerate(general))


class RecursionLimit(Setting):
    def __init__(self, patcher: Patcher) -> None:
        super().__init__(patcher)
        patcher.after(sys, "setrecursionlimit", lambda limit: self.assigned("limit"))

    def read(self) -> Parts:
        return {"limit": sys.getrecursionlimit()}

    def write(self, parts: Parts) -> None:
        sys.setrecursionlimit(parts["limit"])


class FileMask(Setting):
    """The umask. It can be read only by setting it, so the calls are followed."""

    def __init__(self, patcher: Patcher) -> None:
        super().__init__(patcher)
        self._mask: Parts = {}
        self._first: int | None = None
        patcher.around(os, "umask", self._set)

    def _set(self, umask: Callable[[int], int], mask: int) -> int:
        old = umask(mask)
        self._first = old if self._first is None else self._first
        self._mask = {} if mask == self._first else {"mask": mask}
        self.assigned("mask")
        return old

    def read(self) -> Parts:
        return self._mask

    def write(self, parts: Parts) -> None:
        if (mask := self._first if parts["mask"] is GONE else parts["mask"]) is not None:
            os.umask(mask)


class Locale(Setting):
    users = ("locale", "calendar")

    def read(self) -> Parts:
        return {name: locale.setlocale(getattr(locale, name)) for name in _LOCALE_CATEGORIES}

    def significant(self, parts: Parts) -> Parts:
        # Python sets LC_CTYPE by itself, from the machine's environment.
        return {name: value for name, value in parts.items() if name != "LC_CTYPE" and value != "C"}

    def write(self, parts: Parts) -> None:
        for name, value in parts.items():
            locale.setlocale(getattr(locale, name), value)


_LOCALE_CATEGORIES = [name for name in dir(locale) if name.startswith("LC_") and name != "LC_ALL"]


class TimeZone(Setting):
    """The zone itself is the environment's TZ; this is whether `time.tzset` has taken it up."""

    users = ("time", "datetime")

    def __init__(self, patcher: Patcher) -> None:
        super().__init__(patcher)
        self.defaults = self.read()

    def read(self) -> Parts:
        return {"zone": (time.tzname, time.timezone, time.altzone)}

    def write(self, parts: Parts) -> None:
        time.tzset()
