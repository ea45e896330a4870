"""A value that cannot be looked into is fingerprinted by the statements that made or used it, and by their inputs.

Executing a cell only notes its small values, so that a plain cell stays nearly free. The rest is worked out when a
step comes upon such a value.
"""

from __future__ import annotations

import glob
import hashlib
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from nb_durable import locality
from nb_durable.analysis import Code
from nb_durable.analysis.usage import may_change
from nb_durable.inputs import InputKey, subject_of
from nb_durable.secrets.keyring import keyring
from nb_durable.secrets.known import Secret, known
from nb_durable.state.describers.by_name import is_atom
from nb_durable.state.graph.node import BEHIND
from nb_durable.state.inputs import statements
from nb_durable.state.inputs.made_up import MadeUp
from nb_durable.state.values import atoms, masks
from nb_durable.state.values.atoms import ATOMS
from nb_durable.state.values.chunks import MANY
from nb_durable.state.values.leaves import LARGE
from nb_durable.state.values.shape import Origin

_DEEPEST = 8  # statements behind statements; beyond that, a whole cell stands for them
_MOST_FILES = 1000
_NO_DATA = (".ipynb", ".py", ".pyc", ".log")
_LARGEST_HASHED = 64 << 20  # bytes; a larger file is known by its size and time


class LargeValue(NamedTuple):
    """Stands for a value that is not worth keeping."""

    address: int
    maker: NotedCell | None


@dataclass(eq=False)
class NotedCell:
    digest: str
    """Of the whole cell, with what it read."""
    secrets: frozenset[Secret] = frozenset()
    """A cell may execute before the kernel has joined a run, so their identities are added later."""
    is_plain: bool = False
    source: str = ""
    values: dict[str, Any] = field(default_factory=dict)
    """What the variables that it names held afterwards."""
    environment: dict[str, object] = field(default_factory=dict)
    opened: Collection[str] = ()
    """The paths that were used while it ran, by anyone."""
    ended: float = field(default_factory=time.time)
    data: dict[str, object] = field(default_factory=dict)
    """By variable: the content of the values and files that its statements were given, once a step has asked."""


class Origins:
    def __init__(self, namespace: dict[str, Any], fingerprint: Callable[[object], str]) -> None:
        self._namespace, self._fingerprint = namespace, fingerprint
        self._made: dict[str, NotedCell] = {}
        self._used: dict[str, list[NotedCell]] = {}
        self._changed: dict[str, float] = {}  # when a step last changed each variable in place
        self._executing: tuple[Code, NotedCell] | None = None
        self._asked: set[str] = set()
        self._unknown = os.urandom(16).hex()  # equal to nothing in another kernel
        self.made_up = MadeUp()

    def of(self, segment: str, origin: Origin, root: object) -> str:
        """`root` is the value that the segment begins with."""
        name = _variable(segment)
        if origin is not Origin.NONE and not name:  # as for the argument of a recorded call
            name = next((name for name in self._made if self._namespace.get(name) is root), "")
        cells = [self._made[name]] if name in self._made else []
        used = self._used.get(name, []) if origin is not Origin.MADE else []
        if origin is Origin.TOLD:  # a cell that was executed twice counts once
            used = [*{cell.source: cell for cell in used if statements.tells(cell.source, name)}.values()]
        cells += used
        if origin is Origin.NONE or not cells or name in self._asked:
            return ""
        self._asked.add(name)
        try:
            return atoms.digest([self._stamp(cell, name, origin, 0) for cell in cells])
        finally:
            self._asked.remove(name)

    def is_from_plain_cell(self, segment: str) -> bool:
        return (cell := self._made.get(_variable(segment))) is not None and cell.is_plain

    def stamp(self, code: Code) -> str:
        """A digest of a plain cell that is about to run, with the small values that it reads."""
        secrets = known.secrets()
        met = {secrets[name] for name in secrets.keys() & code.words}
        read = self._values(code.reads)
        for name, value in read.items():
            if type(value) is LargeValue:
                read[name] = value.maker and value.maker.digest
                met |= value.maker.secrets if value.maker else set()
        with masks.instead(masks.by_name(met)):
            digest = atoms.digest((code.digest, read, _environment(code.words - secrets.keys())))
        self._executing = code, NotedCell(digest, frozenset(met), is_plain=True)
        self.made_up.start(code.attributes)
        return digest

    def note(
        self,
        digest: str,
        made: Iterable[str],
        touched: Iterable[str],
        step: Code | None = None,
        opened: Collection[str] = (),
    ) -> None:
        """A plain cell has ended, or a step has been executed or replayed."""
        self.made_up.stop()
        code, cell = step, NotedCell(digest)
        if self._executing and self._executing[1].digest == digest:
            (code, cell), self._executing = self._executing, None
        for name in touched:
            if type(self._namespace.get(name)) not in ATOMS:
                self._used.setdefault(name, []).append(cell if cell.is_plain else NotedCell(digest))
        for name in made:
            self._made[name], self._used[name] = cell, []
        if code:
            cell.source, cell.values, cell.ended = code.source, self._values(code.reads | code.binds), time.time()
            cell.environment, cell.opened = _environment(code.words), opened

    def note_changes(self, segments: Iterable[str]) -> None:
        """A step, or its replay, has changed objects of these segments in place."""
        self._changed |= dict.fromkeys(map(_variable, segments), time.time())

    def _values(self, names: frozenset[str]) -> dict[str, Any]:
        return {name: self._kept(name) for name in sorted(names & self._namespace.keys())}

    def _kept(self, name: str) -> object:
        value = self._namespace[name]
        kind = type(value)
        if is_atom(kind) and not (kind in (str, bytes) and len(value) > LARGE):
            return value
        if kind in (list, tuple, dict) and len(value) < MANY:
            items = [*value, *value.values()] if kind is dict else value
            if all(map(is_atom, map(type, items))):
                return kind(value)
        return LargeValue(id(value), None if locality.attributes_of(value) else self._made.get(name))

    def _stamp(self, cell: NotedCell, name: str, origin: Origin, depth: int) -> object:
        """What this cell did to the variable."""
        whole = cell.digest, sorted(map(_identity, cell.secrets))
        if not cell.source or depth > _DEEPEST:
            return whole
        found = statements.excerpt(cell.source, name, patient=origin is Origin.DATA)
        inputs = {each: cell.values[each] for each in found.inputs if each in cell.values}
        is_whole = found.is_whole and not statements.reads_back(found)
        if origin is Origin.DATA and found.statements:
            if name not in cell.data and is_whole and statements.shows_its_data(found, self._namespace):
                contents = {each: self._content(cell, found, each, value) for each, value in inputs.items()}
                cell.data[name] = contents, self._files(cell, found, inputs)
            inputs = {name: cell.data.get(name, self._unknown)}
        elif is_whole:
            for each, value in inputs.items():
                if type(value) is LargeValue:
                    inputs[each] = value.maker and atoms.digest(self._stamp(value.maker, each, origin, depth + 1))
        else:
            return whole
        secrets = known.secrets()
        environment = [
            _identity(secrets[word]) if word in secrets else cell.environment.get(word) for word in found.words
        ]
        return found.text, inputs, environment

    def _content(self, cell: NotedCell, found: statements.Excerpt, name: str, value: object) -> object:
        """An input as the statements saw it. For a large one that is known only while nothing can have changed it."""
        if is_atom(type(value)):
            return value
        if name in may_change(found.rest, self._namespace):
            return self._unknown
        if type(value) is not LargeValue:
            return value
        now = self._namespace.get(name)
        if locality.attributes_of(now):
            return now.__name__ if now else None
        is_there = id(now) == value.address and self._made.get(name) is value.maker
        later = (each.source for each in self._used.get(name, ()) if each.ended > cell.ended)
        is_changed = self._changed.get(name, 0) > cell.ended or name in may_change("\n".join(later), self._namespace)
        return self._fingerprint(now) if is_there and not is_changed else self._unknown

    def _files(self, cell: NotedCell, found: statements.Excerpt, inputs: dict[str, Any]) -> object:
        # A large input helps to spell a path only if it is the user's own, as an object with settings is.
        large = {each: self._namespace.get(each) for each, value in inputs.items() if type(value) is LargeValue}
        values = {each: value for each, value in (inputs | large).items() if each not in large or _is_plain(value)}
        paths = list(islice(_files_at(statements.paths_given(found, values)), _MOST_FILES))
        paths += filter(_is_data, list(cell.opened))
        is_known = len(paths) < _MOST_FILES and all(os.path.getmtime(path) <= cell.ended for path in paths)
        return list(map(_version, sorted(set(paths)))) if is_known else self._unknown


def _variable(segment: str) -> str:
    return subject_of(InputKey(segment.removeprefix(BEHIND)))


def _identity(secret: Secret) -> str:
    return secret.around[0] + keyring().identity(secret) + secret.around[1]


def _environment(words: Iterable[str]) -> dict[str, object]:
    environment = getattr(os.environ, "_data", {})  # looking here is not a read of the environment
    names = sorted(filter(str.isascii, words))  # the locale may be unable to spell others
    return {name: environment[key] for name in names if (key := os.environ.encodekey(name)) in environment}


def _is_plain(value: object) -> bool:
    return type(value).__module__ in ("builtins", "types", "argparse") or locality.is_users(type(value))


def _files_at(paths: Iterable[str]) -> Iterator[str]:
    for path in paths:
        if any(map(str.isalnum, path)) and "\0" not in path:  # a separator is no folder
            # A library may add an ending, or read the files that differ only in theirs.
            stem = glob.escape(os.path.splitext(path)[0])
            for pattern in (path, glob.escape(path), f"{stem}.*", os.path.join(glob.escape(path), "**")):
                matches = filter(os.path.isfile, glob.iglob(pattern, recursive=True))
                yield from (match for match in matches if not match.endswith(".ipynb"))


def _is_data(path: str) -> bool:
    """Whether it is a file in the working folder, which a library may have found by itself."""
    is_here = path.startswith(os.path.join(os.getcwd(), "")) and f"{os.sep}." not in path[len(os.getcwd()) :]
    return is_here and os.path.isfile(path) and locality.is_local_file(path) and not path.endswith(_NO_DATA)


def _version(path: str) -> object:
    if (size := os.path.getsize(path)) > _LARGEST_HASHED:
        return size, os.path.getmtime(path)
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
