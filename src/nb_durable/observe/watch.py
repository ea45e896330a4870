"""One stretch of execution being watched, and what was seen in it."""

from __future__ import annotations

import ast
import glob
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Container, Iterable
from dataclasses import dataclass, field

from nb_durable.errors import Refusal
from nb_durable.inputs import InputKind, Inputs
from nb_durable.observe.files import open_files
from nb_durable.observe.files.listings import Listing
from nb_durable.observe.files.log import FileLog
from nb_durable.observe.files.versions import ABSENT, UNSETTLED
from nb_durable.observe.hooking import quiet
from nb_durable.observe.native.access import NativeAccess
from nb_durable.observe.native.texts import is_native_object, texts_in_source, texts_in_values
from nb_durable.observe.variables import Digest, VariableLog
from nb_durable.observe.world import World
from nb_durable.redact import redact
from nb_durable.secrets.keyring import keyring

_MOST_MARKS = 20  # each is a synced record, and the first one already decides


@dataclass
class Command:
    text: str
    exit: int | None = None
    installs: bool = False
    sandboxed: bool = False


@dataclass
class Seen:
    inputs: Inputs = field(default_factory=dict)
    wrote: dict[str, str] = field(default_factory=dict)  # path -> the version that it left
    commands: list[Command] = field(default_factory=list)
    marks: list[str] = field(default_factory=list)  # its undeclared writes, in words
    remote: bool = False  # it talked to a server
    fault: str | None = None  # a hook failed, so this may be incomplete and no record may rest on it
    asked_for_folder: bool = False  # so its values may hold absolute paths
    variables: VariableLog = field(default_factory=VariableLog, compare=False)


class WatchedWorld(World, ABC):
    """What a watch needs from the `EventHub` that feeds it."""

    native: NativeAccess

    @abstractmethod
    def stop(self, watch: Watch) -> None: ...

    @abstractmethod
    def collect(self, *, with_survey: bool = False) -> None: ...

    @abstractmethod
    def writing_open_file(self, path: str, appends: bool) -> None: ...


class Watch:
    def __init__(
        self,
        world: WatchedWorld,
        files: FileLog,
        digest: Digest | None,
        on_mark: Callable[[str], None] | None = None,
        on_read: Callable[[str], None] | None = None,
        only: Container[str] | None = None,
    ) -> None:
        self._world, self._on_mark, self._on_read = world, on_mark, on_read
        self._inputs: Inputs = {}
        self._modules: dict[str, str] = {}  # path -> token
        self._marks: dict[str, str] = {}
        self._patterns: set[str] = set()  # of files that native code may look for in vain
        self._refusal: Refusal | None = None  # of a read that was learnt of too late to prevent it
        self._open_files: list[open_files.OpenFile] = []
        self.only = only  # if given, just these paths are tracked and no inputs are kept
        self.on_all_threads = False
        self.remote = self.asked_for_folder = False
        self.files = files
        self.commands: list[Command] = []
        self.on_command: Callable[[Command], None] | None = None  # called before it starts
        self.on_append: Callable[[str, str], None] | None = None  # in place of `on_mark`, and given the path too
        self.variables = VariableLog(digest if only is None else None)
        self.statements: set[tuple[str, str | None, bool]] = set()  # kinds of database use that need no second look
        self.trees: set[str] = set()  # folders read whole
        self.sought: set[str] = set()  # files that a library may look for in vain
        self.began = 0  # on the clock of `NativeAccess`

    def add_file(self, path: str | os.PathLike[str]) -> None:
        """A database or other file that is open already, and may be read or changed out of sight."""
        path = os.path.abspath(path)
        with quiet():
            if self.tracks(path):
                self.read(path)
                self.files.change(path, certain=False)

    def add_handles(self, handles: Collection[object]) -> None:
        """Live objects that the code can reach: it may write through the open files among them, or read natively."""
        with quiet():
            self._open_files += open_files.follow(handles, self._world.writing_open_file)
            for path in self._world.native.held_open() if any(map(is_native_object, handles)) else ():
                self.found_read(path)

    def add_module(self, path: str | os.PathLike[str]) -> None:
        path = os.path.abspath(path)
        if self.only is None and path not in self._modules:
            with quiet():
                for file in self._world.modules.closure([path]):
                    self._modules.setdefault(file, self._world.modules.token(file))

    def add_script(self, path: str) -> None:
        """A Python script that another process will load from disk, with what it imports."""
        for file in self._world.modules.closure([path], [os.path.dirname(path)]) if self.only is None else ():
            self._modules[file] = self._world.modules.token(file, loads=True)

    def add_imports(self, names: Iterable[str]) -> None:
        """The local modules among these dotted names, loaded yet or not."""
        with quiet():
            for name in names:
                for path in self._world.modules.files(name, sys.path):
                    self.add_module(path)

    def add_source(self, source: str) -> None:
        """The Python about to run: native code may use the paths that it names."""
        if not any(sign in source for sign in "(\"'"):  # only for speed
            return
        native = self._world.native
        with quiet():
            if "(" in source:
                native.follow_open_files()
            for text, handed_over in texts_in_source(ast.parse(source), self._world.namespace):
                if not handed_over:
                    native.name([text])
                elif missing := native.handed_over(text):
                    (self._patterns if glob.has_magic(missing) else self.sought).add(missing)

    def seek_those_named(self, statements: list[ast.stmt], paths: Collection[str]) -> None:
        """Of these missing files, the statements may look for those that they name."""
        with quiet():
            found = texts_in_source(ast.Module(statements, []), self._world.namespace)
            names = {os.path.basename(text) for text, _ in found}
        self.sought.update(path for path in paths if os.path.basename(path) in names)

    def add_values(self, values: Iterable[object]) -> None:
        """What the code can reach: native code may use the paths in there."""
        with quiet():
            self._world.native.name(texts_in_values(values))

    def add_watched(self, spec: str) -> None:
        with quiet():
            self._inputs[InputKind.WATCH.key(spec)] = self._world.watched.token(spec)

    def stop(self) -> Seen:
        try:
            return self.peek()
        finally:
            self._world.stop(self)
            for file in self._open_files:
                file.release()

    def peek(self) -> Seen:
        """What has been seen so far."""
        files = self.files
        keyring().save()
        for file in self._open_files:
            file.flush()
        self._world.collect(with_survey=self.on_all_threads)
        if self.on_all_threads:
            if self._refusal:
                raise self._refusal
            with quiet():
                for name, reader in files.variables:
                    self.variables.read(name, reader)
        inputs, marks = self._inputs | self.variables.inputs, list(self._marks.values())
        seen = Seen(inputs, {}, list(self.commands), marks, self.remote, files.fault, variables=self.variables)
        seen.asked_for_folder = self.asked_for_folder
        if any((self._modules, self.sought, self._patterns, files.reads, files.changes, files.checks, files.listings)):
            with quiet():
                self._note_missing()
                seen.wrote = files.wrote()
                for path, token in self._modules.copy().items():
                    if path not in seen.wrote:
                        seen.inputs[InputKind.MODULE.key(path)] = token
                seen.inputs |= files.inputs(seen.wrote)
        return seen

    def _note_missing(self) -> None:
        for path in self.sought.copy():
            if not self.files.knows(path) and not os.path.lexists(path):
                self.files.check(path, 0, ABSENT)
        for pattern in filter(self._world.native.was_sought_in_vain, self._patterns):
            self.found_listing(pattern, Listing.GLOB)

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

    def found_read(self, path: str) -> None:
        try:
            self.read(path)
        except Refusal as refusal:
            self._refusal = refusal

    def found_listing(self, name: str, kind: Listing) -> None:
        if self.only is None:
            self.files.listing(name, kind)

    def read_variable(self, name: str, reader: str) -> None:
        self.variables.read(name, reader)
        self.files.pass_on_variable(name, reader)

    def loaded_module(self, path: str) -> None:
        if self.only is None:
            self.add_module(path)
            self._modules[path] = self._world.modules.token(path, loads=True)

    def wants_mark(self, text: str) -> bool:
        return text not in self._marks and len(self._marks) < _MOST_MARKS

    def mark(self, text: str, appended: str = "") -> None:
        shown = redact(text)
        if appended and self.on_append:
            self.on_append(shown, appended)
        elif self._on_mark:
            self._on_mark(shown)
        self._marks[text] = shown

    def forget_marks(self) -> None:
        """Report each write again when it is next made."""
        self._marks.clear()
        self.statements.clear()
