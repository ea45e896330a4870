"""The kinds of input. An input is a key, such as `var:df` or `file:/data/a.csv`, with a token for its value.

To add a kind:
1. Add it to `InputKind`, and its wording to `_PHRASES`.
2. If it lies inside the process, report it in `state/reading.py` or `state/process/tracker.py`, whose `token` gives its
   present value.
3. If it can be checked with no kernel, add it to `OUTSIDE_KINDS`, report it in `observe/watch.py`, and give its present
   value in `observe/world.py`.
4. If no cell can change it, add it to `INSTALLED_KINDS`.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from enum import StrEnum
from typing import NewType

InputKey = NewType("InputKey", str)
Inputs = dict[InputKey, str]


class InputKind(StrEnum):
    """Records hold these values, so they never change."""

    VARIABLE = "var"
    DEFINED = "defined"  # whether a name is bound, for code that only deletes it
    NAMES = "names"  # which names are bound, for code that looks at `globals()`
    LOCAL = "local"  # the state of a local module
    PATCH = "patch"  # an attribute that the notebook set on a library
    PATCHES = "patches"  # which such attributes there are
    SHARED = "shared"  # a library's container that the notebook filled
    SUBCLASSES = "subclasses"
    INCIDENTAL = "incidental"  # a timeout, a random name or the like, inside a library's object
    SETTING = "setting"
    SETUP = "setup"  # whatever else the notebook set in a library, or in those that it uses
    STREAM = "stream"  # a library's seeded random generator
    LIBRARY = "lib"
    PYTHON = "python"
    FILE = "file"
    FOLDER = "folder"  # a listing, of a folder or a pattern
    EXISTS = "exists"
    MODULE = "module"  # the source of a local module
    WATCH = "watch"
    ENVIRONMENT = "env"

    def key(self, subject: str = "") -> InputKey:
        return InputKey(self + ":" + subject)


PATH_KINDS = frozenset({InputKind.FILE, InputKind.FOLDER, InputKind.EXISTS, InputKind.MODULE})
# These can be checked with no kernel, and so before any cell has run.
OUTSIDE_KINDS = PATH_KINDS | {InputKind.ENVIRONMENT, InputKind.WATCH}
INSTALLED_KINDS = frozenset({InputKind.LIBRARY, InputKind.PYTHON})

_KINDS = {kind.value: kind for kind in InputKind}
_PHRASES = {
    InputKind.ENVIRONMENT: "${}",
    InputKind.LIBRARY: "the version of {}",
    InputKind.PYTHON: "the version of Python",
    InputKind.SETTING: "the setting {}",
    InputKind.SETUP: "the set-up of {}",
    InputKind.LOCAL: "the state of {}",
    InputKind.NAMES: "the set of variables",
    InputKind.PATCHES: "a patch to a library",
    InputKind.SHARED: "what {} holds",
    InputKind.STREAM: "the random stream of {}",
    InputKind.WATCH: "{}",
}


def kind_of(key: InputKey) -> InputKind:
    return _KINDS[key.partition(":")[0]]


def subject_of(key: InputKey) -> str:
    """The variable's name, the file's path, and so on."""
    return key.partition(":")[2]


def is_outside(key: InputKey) -> bool:
    return kind_of(key) in OUTSIDE_KINDS


def name_input(key: InputKey, workspace: str) -> str:
    kind, subject = kind_of(key), subject_of(key)
    if kind in PATH_KINDS:
        return shorten(subject, workspace)
    if kind is InputKind.PATCH:
        subject = ".".join(filter(None, subject.split(":")))
    return _PHRASES.get(kind, "`{}`").format(subject)


def name_changes(keys: Sequence[InputKey], workspace: str) -> str:
    telling = [key for key in keys if subject_of(key)] or keys
    names = [name_input(key, workspace) for key in telling[:3]]
    if len(telling) > 3:
        names.append(f"{len(telling) - 3} more")
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]])) + " changed"


def shorten(path: str, workspace: str) -> str:
    return path.removeprefix(workspace + os.sep)
