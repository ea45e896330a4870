"""What a command line will read, leave and do, as far as its text and the scripts that it names can tell."""

from __future__ import annotations

import glob
import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from nb_durable.observe.commands import cmd, shell
from nb_durable.observe.commands.programs import (
    LOCAL_FETCHERS,
    PYTHON,
    SHELLS,
    ProgramKind,
    kind_of_program,
    program,
    without_prefixes,
)
from nb_durable.observe.commands.sandbox import unwrap
from nb_durable.observe.files.listings import Listing
from nb_durable.observe.modules import Modules
from nb_durable.observe.places import LONGEST_PATH, absolute, is_device, within
from nb_durable.patterns import regex

_VARIABLE = regex(r"\$\{?([A-Za-z_]\w*)")
_QUOTED = regex(r"""["']([^"'\n]+)["']""")
_LONGEST_SCRIPT = 1 << 20
_BATCH = (".bat", ".cmd")
_DOWNLOADERS = frozenset({"wget", "curl", "gdown", "aria2c", "mkdir", "tee"})  # they read none of the files they name
_REMOVERS = frozenset({"rm", "rmdir", "touch", "chmod", "chown"})


@dataclass
class CommandEffects:
    modules: Modules
    cwd: str
    kinds: set[ProgramKind] = field(default_factory=set)
    reads: set[str] = field(default_factory=set)  # files, and folders with all that is in them
    checks: set[str] = field(default_factory=set)
    listings: dict[str, Listing] = field(default_factory=dict)
    replaces: set[str] = field(default_factory=set)
    may_change: set[str] = field(default_factory=set)
    folders: set[str] = field(default_factory=set)  # where it may leave files that it does not name
    named: set[str] = field(default_factory=set)  # every word that may be a path
    named_in_code: set[str] = field(default_factory=set)  # likewise, in the programs that it runs
    scripts: set[str] = field(default_factory=set)  # Python
    variables: set[str] = field(default_factory=set)
    quoted: set[str] = field(default_factory=set)  # the strings in its programs, which may name variables
    outside_sandbox: bool = False
    remote: bool = False
    _followed: set[str] = field(default_factory=set)

    def add_script(self, script: str, *, for_cmd: bool = False) -> None:
        self.variables.update((cmd.VARIABLE if for_cmd else _VARIABLE).findall(script))
        for command in (cmd.split if for_cmd else shell.split)(script):
            self.reads.update(self._paths(command.reads))
            self.replaces.update(self._paths(command.replaces))
            appended = [path for path in self._paths(command.appends) if not is_device(path)]
            if appended:
                self.kinds.add(ProgramKind.OTHER)
                self.may_change.update(appended)
            if command.words:
                self.add_command(command.words)

    def add_command(self, words: list[str]) -> None:
        if inner := unwrap(words):
            outside = self.outside_sandbox
            self.add_command(inner)
            self.outside_sandbox = outside
            return
        self.outside_sandbox = True
        words = without_prefixes(words)
        name, kind = program(words), kind_of_program(words)
        operands = [word.split("=", 1)[-1] if word.startswith("-") else word for word in words[1:]]
        operands = [word for word in operands if not word.startswith("-")]
        self.kinds.add(kind)
        downloads = kind is ProgramKind.FETCHES and name not in LOCAL_FETCHERS
        self.remote |= downloads or any("://" in word for word in words)
        if name in ("cd", "pushd"):
            self.cwd = next(self._paths(operands), self.cwd)
        elif kind is ProgramKind.LISTS:
            self._add_listings(name, operands, words)
        elif kind is ProgramKind.LOOKS:
            self.reads.update(self._existing(operands, here="-r" in words))
        elif kind in (ProgramKind.FETCHES, ProgramKind.OTHER):
            self._add_changes(name, kind, words, operands)

    def _add_listings(self, name: str, operands: list[str], words: list[str]) -> None:
        if name == "find":
            operands = operands[:1]
        for path in self._paths(operands or ["."]):
            if name in ("test", "[", "[[") or not os.path.isdir(path):
                self.checks.add(path)
            elif name in ("ls", "dir") and "-R" not in words:
                self.listings[path] = Listing.FOLDER
            else:
                self.listings[os.path.join(glob.escape(path), "**")] = Listing.GLOB

    def _add_changes(self, name: str, kind: ProgramKind, words: list[str], operands: list[str]) -> None:
        paths = list(self._paths(operands))
        self.may_change.update(paths)
        if name not in ("mkdir", "tee"):
            self.folders.update([self.cwd] if name not in _REMOVERS else [], paths)
        if name == "mkdir":
            self.replaces.update(paths)
        if name == "wget":  # it leaves the file even when it skips one that is there
            names = [os.path.basename(word) for word in operands if "://" in word]
            folder = _value_of("-P", words)
            given = self._paths([os.path.join(*folder, name) for name in names])
            self.replaces.update(filter(os.path.isfile, [*paths, *given]) if "-i" not in words else ())
        if name in _DOWNLOADERS or name in _REMOVERS:
            return
        if name in ("cp", "mv", "rsync"):
            operands = operands[:-1]
        own_script = [words[0]] if os.sep in words[0] else []
        if os.name == "nt":  # which looks in the working folder first
            own_script = [words[0] + ending for ending in ("", ".exe", *_BATCH)]
        for path in self._existing(own_script + operands):
            if path.endswith(".py") and name not in ("cp", "mv"):
                self._follow_python(path)
            elif kind is ProgramKind.OTHER or os.path.isfile(path):
                self.reads.add(path)
                if path.endswith((".sh", *_BATCH)):
                    self._follow_shell(path)
        code = _value_of("-c", words)
        if name in SHELLS:
            for script in code:
                self.add_script(script)
        elif name == "cmd":
            line = subprocess.list2cmdline(words[1:]) if len(words) > 3 else " ".join(words[1:])
            self.add_script(re.sub(r"^(/\w\s+)*", "", line), for_cmd=True)
        elif PYTHON.fullmatch(name):
            self.add_code(" ".join(code))
            for module in _value_of("-m", words):
                for path in self.modules.files(f"{module}.__main__", [self.cwd]):
                    self._follow_python(path)

    def add_code(self, code: str) -> None:
        """A program in some other language: it may use the paths that it has in quotes."""
        self.named_in_code.update(os.path.join(self.cwd, os.path.expanduser(text)) for text in _QUOTED.findall(code))
        self.quoted.update(_QUOTED.findall(code))

    def _follow_python(self, path: str) -> None:
        self.scripts.add(path)
        for file in self.modules.closure([path], [os.path.dirname(path)]):
            if source := self.modules.on_disk(file):
                self.add_code(source.text.decode(errors="replace"))

    def _follow_shell(self, path: str) -> None:
        if path not in self._followed and os.path.isfile(path) and os.access(path, os.R_OK):
            self._followed.add(path)
            cwd = self.cwd
            if os.path.getsize(path) < _LONGEST_SCRIPT:
                self.add_script(Path(path).read_text(errors="replace"), for_cmd=path.endswith(_BATCH))
            self.cwd = cwd

    def _existing(self, words: list[str], *, here: bool = False) -> Iterator[str]:
        """A stray "." or "/" among the arguments is seldom a request to read everything."""
        for path in self._paths(words):
            if os.path.exists(path) and (not within(self.cwd, path) or (here and path == self.cwd)):
                yield path

    def _paths(self, words: list[str]) -> Iterator[str]:
        for word in words:
            if not word or len(word) > LONGEST_PATH or "://" in word or "\n" in word or "\0" in word:
                continue
            word = os.path.expanduser(os.path.expandvars(word))
            pattern = os.path.normpath(os.path.join(glob.escape(self.cwd), word))
            self.named.add(_VARIABLE.sub("*", pattern).replace("*}", "*"))
            if glob.has_magic(word) and "**" not in word and (matches := Listing.GLOB.paths(pattern)):
                self.listings[pattern] = Listing.GLOB
                yield from matches
            elif path := absolute(os.path.join(self.cwd, word)):
                yield path


def _value_of(option: str, words: list[str]) -> list[str]:
    """The word after the option, if there is one."""
    return words[words.index(option) + 1 :][:1] if option in words else []
