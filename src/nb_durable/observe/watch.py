"""One stretch of execution being watched, and what was seen in it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from nb_durable.observe import open_files
from nb_durable.observe.environment import variable_token
from nb_durable.observe.file_log import FileLog
from nb_durable.observe.named_files import is_installed, named_files
from nb_durable.observe.patches import quiet
from nb_durable.observe.places import Place
from nb_durable.observe.versions import UNSETTLED, Stamp, State
from nb_durable.redact import redact
from nb_durable.secrets.keyring import keyring

if TYPE_CHECKING:
    from nb_durable.observe.events import Events
    from nb_durable.observe.survey import Survey

_MOST_MARKS = 20  # each is a synced record, and the first one already decides


@dataclass
class Command:
    text: str
    exit: int | None = None
    installs: bool = False
    sandboxed: bool = False


@dataclass
class Seen:
    inputs: dict[str, str] = field(default_factory=dict)
    wrote: dict[str, str] = field(default_factory=dict)
    commands: list[Command] = field(default_factory=list)
    marks: list[str] = field(default_factory=list)
    remote: bool = False  # it talked to a server


class Watch:
    def __init__(
        self,
        events: Events,
        digest: Callable[[bytes], str] | None,
        on_mark: Callable[[str], None] | None = None,
        on_read: Callable[[str], None] | None = None,
        only: Container[str] | None = None,
        files: type[FileLog] = FileLog,
    ) -> None:
        self._events, self._digest, self._on_mark, self._on_read = events, digest, on_mark, on_read
        self._inputs: dict[str, str] = {}
        self._marks: dict[str, str] = {}
        self._named: list[tuple[str, str, State]] = []
        self._open_files: list[open_files.OpenFile] = []
        self.only = only
        self.remote = False
        self.files = files(events.versions)
        self.commands: list[Command] = []
        self.on_command: Callable[[Command], None] | None = None  # called before it starts
        self.variables: set[str] = set()  # read already, or set by the step itself
        self.statements: set[tuple[str, str | None, bool]] = set()  # kinds of database use that need no second look
        self.trees: set[str] = set()  # folders read whole
        self.survey: Survey | None = None

    def add_file(self, path: str | os.PathLike[str]) -> None:
        """A database or other file that is open already, and may be read or changed out of sight."""
        path = os.path.abspath(path)
        with quiet():
            if self.tracks(path):
                self.read(path)
                self.files.change(path, certain=False)

    def add_handles(self, handles: Iterable[object]) -> None:
        """Live objects that the code can reach: it may write through the open files among them."""
        with quiet():
            self._open_files += open_files.follow(handles, self._events.written)

    def add_module(self, path: str | os.PathLike[str]) -> None:
        path = os.path.abspath(path)
        if self.only is None and f"module:{path}" not in self._inputs:
            with quiet():
                for file in self._events.modules.closure([path]):
                    self._inputs.setdefault(f"module:{file}", self._events.modules.token(file))

    def add_script(self, path: str) -> None:
        """A Python script that another process will load from disk, with what it imports."""
        for file in self._events.modules.closure([path], [os.path.dirname(path)]) if self.only is None else ():
            self._inputs[f"module:{file}"] = self._events.modules.token(file, loads=True)

    def add_imports(self, names: Iterable[str]) -> None:
        """The local modules among these dotted names, loaded yet or not."""
        with quiet():
            for name in names:
                for path in self._events.modules.files(name, sys.path):
                    self.add_module(path)

    def add_source(self, source: str) -> None:
        """The Python about to run: a file that it names to a library counts, even if no hook sees it used."""
        with quiet():
            for name, path in named_files(source, self._events.namespace):
                if self._events.places.of(path) is not Place.NEVER:
                    self._named.append((name, path, self._events.versions.state(path)))

    def add_watched(self, spec: str) -> None:
        with quiet():
            self._inputs[f"watch:{spec}"] = self._events.watched.token(spec)

    def stop(self) -> Seen:
        try:
            return self.peek()
        finally:
            self._events.stop(self)
            for file in self._open_files:
                file.release()

    def peek(self) -> Seen:
        files = self.files
        keyring().save()
        for file in self._open_files:
            file.flush()
        if self in self._events.on_all_threads:
            with quiet():
                self._events.workers.collect()
                self._take_named()
        if not (self.survey or files.reads or files.changes or files.checks or files.listings):
            return Seen(dict(self._inputs), {}, list(self.commands), list(self._marks.values()), self.remote)
        with quiet():
            if self.survey:
                self.survey.report(files)
            wrote = files.wrote()
            inputs = {key: token for key, token in self._inputs.items() if key.removeprefix("module:") not in wrote}
            inputs |= files.inputs(wrote)
        return Seen(inputs, wrote, list(self.commands), list(self._marks.values()), self.remote)

    def _take_named(self) -> None:
        files = self.files
        for name, path, before in self._named:
            if files.knows(path) or path in files.checks or not is_installed(self._events.namespace.get(name)):
                continue
            if self._events.versions.state(path) != before:
                files.found_change(path, before)
            elif isinstance(before, Stamp):
                files.read(path, before)

    def tracks(self, path: str) -> bool:
        return self.only is None or path in self.only

    def read(self, path: str) -> None:
        if not self.files.knows(path):
            if self._on_read:
                self._on_read(path)
            if self.only is None:
                self.files.read(path)
            else:
                self.files.reads[path] = UNSETTLED

    def read_variable(self, name: str) -> None:
        if self._digest and self.only is None and name not in self.variables:
            self.variables.add(name)
            self._inputs[f"env:{name}"] = variable_token(name, self._digest)

    def loaded_module(self, path: str) -> None:
        if self.only is None:
            self.add_module(path)
            self._inputs[f"module:{path}"] = self._events.modules.token(path, loads=True)

    def wants_mark(self, text: str) -> bool:
        return text not in self._marks and len(self._marks) < _MOST_MARKS

    def mark(self, text: str) -> None:
        shown = redact(text)
        if self._on_mark:
            self._on_mark(shown)
        self._marks[text] = shown
