"""How each input of a step came to be: by which statements, results and files. No value is looked at.

The kernel follows the cells that it executes, and a plan follows the notebook's cells in the same way. Where both
give an input the same stamp it is made alike, and so has the same value. Where they differ it may still have.

Variables that may share an object are in one group, and a statement that may change one of them changes all.
"""

from __future__ import annotations

import json
import os
import re
import sys
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from nb_durable.analysis.cells import Cell
from nb_durable.inputs import PATH_KINDS, InputKey, InputKind, Inputs, kind_of, subject_of
from nb_durable.plan.effects import StatementEffects, effects_of
from nb_durable.plan.sources import varying
from nb_durable.plan.stamps import Derivation, Groups, derive
from nb_durable.runs.recording import Recording
from nb_durable.state.process.libraries import may_use

SHOWN = "!"  # ends the key of what a widget shows, as opposed to what the user has set in it
# What cells change besides variables. Files, environment variables and libraries go by their input keys.
_ANY_NAME, _DRAWS = "any name", "draws"
CALLBACKS = "its widgets' callbacks are restored"
_SET_UP_KINDS = (InputKind.SETTING, InputKind.SETUP)
_OWNERS = {"cwd": "os", "umask": "os", "recursion limit": "sys", "time zone": "time"}  # of the process's settings


class StreamUse(StrEnum):
    DRAWS = "draws"
    DRAWS_UNSEEDED = "draws unseeded"
    MOVES = "moves"  # it leaves a seeded stream in another state


@dataclass
class Touched:
    """What a plain cell was seen to use outside the process."""

    read: list[str] = field(default_factory=list)
    wrote: list[str] = field(default_factory=list)
    unsteady: bool = False  # it asked a server, or added to a file
    streams: list[StreamUse] = field(default_factory=list)


class _Variable(NamedTuple):
    derivation: Derivation
    cell: str  # that bound it
    group: int | None = None  # None: it cannot change
    functions: frozenset[StatementEffects] = frozenset()  # of the notebook, that it may hold
    imported: str = ""
    words: frozenset[str] = frozenset()


class Derivations:
    def __init__(self, workspace: str) -> None:
        self.workspace = workspace
        self._variables: dict[str, _Variable] = {}
        self._groups = Groups()
        self._names: dict[str, str] = {}  # by a cell's key: its id if it has one, which outlasts an edit
        self._moves: dict[str, dict[str, Any]] = {}  # by cell: what the user has done to its widgets
        self._outside: dict[str, Derivation] = {}
        self._passed: dict[str, dict[str, Derivation]] = {}  # by cell, in order: what it replaced in `_outside`
        self._from_below: set[str] = set()  # those of `_outside` that are as cells further down left them
        self._named: dict[str, str] = {}  # a word in code that has never executed -> the doubt that it casts
        self._libraries: set[str] = set()  # those that may have been set up
        # By setting or library: its token, and the name and key of each cell that has changed it in this kernel.
        self._set_up_by: dict[InputKey, tuple[str, frozenset[tuple[str, str]]]] = {}
        self._cell = self._key = ""

    def from_the_top(self) -> Derivations:
        """A copy on which to follow a Run All. Variables are left over from before, as they would be."""
        ahead = Derivations(self.workspace)
        ahead._variables, ahead._groups = self._variables.copy(), self._groups.copy()
        ahead._set_up_by = self._set_up_by.copy()
        return ahead

    def arrive(self, cell: Cell) -> None:
        """Going back to a cell takes back what it, and those since, did outside the variables.

        A file, a stream or the environment is then like nothing that a plan expects, until a cell has set it again.
        """
        name = cell.id or cell.key
        while name in self._passed or self._names.get(cell.key) in self._passed:
            self._outside.update(replaced := self._passed.popitem()[1])
            self._from_below.update(key for key in replaced if not key.startswith((InputKind.LIBRARY, _ANY_NAME)))
        self._cell, self._passed[name], self._names[cell.key] = name, {}, name
        self._key = cell.key
        self._moves.pop(cell.key, None)

    # Looking

    def of(self, key: InputKey) -> Derivation:
        kind, subject = kind_of(key), subject_of(key)
        if kind in (InputKind.VARIABLE, InputKind.DEFINED):
            return self._of_name(subject)
        if kind is InputKind.NAMES:
            return Derivation().plus(*map(self._of_name, self._variables))
        if kind is InputKind.STREAM:
            return self._at(_DRAWS)
        if kind is InputKind.FOLDER:
            inside = InputKind.FILE.key(re.split(r"[*?[]", subject)[0])
            return Derivation().plus(
                *(derivation for each, derivation in self._outside.items() if each.startswith(inside))
            )
        if kind in PATH_KINDS or kind is InputKind.WATCH:
            found = self._at(self._file_key(subject))
            if found.doubt or not self._named:
                return found
            return found._replace(doubt=self._named.get(os.path.basename(subject), ""))
        if kind in _SET_UP_KINDS:
            return self._of_set_up(key)
        return self._at(key) if kind is InputKind.ENVIRONMENT else self._of_library(subject)

    def binder(self, name: str) -> str:
        """The cell that bound it, unless by an import."""
        return found.cell if (found := self._variables.get(name)) and not found.imported else ""

    def is_left_over(self, key: InputKey) -> bool:
        """Whether it is a variable that the cell which has arrived bound the last time."""
        found = self._variables.get(subject_of(key)) if kind_of(key) is InputKind.VARIABLE else None
        return bool(found and found.cell == self._cell)

    def _at(self, key: str) -> Derivation:
        return derive(key) if key in self._from_below else self._outside.get(key, Derivation())

    def _file_key(self, path: str) -> InputKey:
        return InputKind.FILE.key(os.path.join(self.workspace, path))

    def _of_library(self, dotted: str) -> Derivation:
        return self._at(InputKind.LIBRARY.key(_top(dotted)))

    def _of_set_up(self, key: InputKey) -> Derivation:
        """One library may set another up, and what a cell further down has set stays so."""
        if not (self._libraries or self._set_up_by):
            return Derivation()
        name = _top(_OWNERS.get(subject_of(key), subject_of(key)))
        related = (each for each in self._libraries if each == name or _bear_on_each_other(each, name))
        below = (
            derive(token)
            for each, (token, cells) in self._set_up_by.items()
            if each == key or (kind_of(each) is kind_of(key) is InputKind.SETUP and may_use(name, subject_of(each)))
            if any(cell not in self._passed and self._names.get(code) not in self._passed for cell, code in cells)
        )
        return Derivation().plus(*map(self._of_library, related), *below)

    def _of_name(self, name: str) -> Derivation:
        found, more = self._variables.get(name), self._at(_ANY_NAME)
        if found is None:
            return more
        if found.imported:
            more = more.plus(self._of_library(found.imported))
        elif found.group is not None:
            more = more.plus(self._groups.changes(found.group))
        return found.derivation.plus(more) if any(more) else found.derivation

    def _of_file(self, path: str) -> Derivation:
        """A file that a cell above writes is as that cell leaves it, whatever the disk has now."""
        found = self.of(InputKind.FILE.key(path))
        return found if found.stamp else derive(found, _version(os.path.join(self.workspace, path)))

    # Following

    def execute(
        self, cell: Cell, touched: Touched | None, *, salt: object = "", doubt: str = "", steady: bool = False
    ) -> None:
        """As plain code, which with no `touched` has not been seen to execute.

        `salt` tells this execution from all others. `steady`: it is given the same values whatever the clock says.
        """
        read = [self._of_file(path) for path in touched.read] if touched else []
        unsteady = "a plain cell above gives the same values" if touched and touched.unsteady else ""
        streams = touched.streams if touched and not salt else [StreamUse.MOVES]
        if StreamUse.DRAWS_UNSEEDED in streams and not steady:
            unsteady = "a plain cell above draws the same random numbers, with no seed"
        if StreamUse.DRAWS in streams:
            read.append(self._at(_DRAWS))
        seen, whole = derive(*read, doubt=unsteady), derive(salt, doubt=doubt)
        for effects in effects_of(cell.python, cell.code) if cell.code else ():
            names, functions = self._reach(effects)
            acting = [each for each in (effects, *functions) if each.acts and not effects.only_defines]
            words = effects.words.union(
                *(each.words for each in (*functions, *map(self._variables.get, names)) if each)
            )
            ambient = [each.stamp if steady else each for each in self._ambient(effects, acting, words)]
            parts = [effects.code.digest, salt, *map(self._of_name, names), *ambient]
            derivation = derive(*parts, *[seen] * bool(acting), doubt=doubt)
            group = self._join(names)
            if acting:
                self._groups.change(group, derivation)
                if StreamUse.MOVES in streams and any(each.calls for each in acting):
                    self._add(_DRAWS, derivation)
                if not touched:
                    self._named |= dict.fromkeys(words, doubt or "an edited cell above leaves it the same")
            self._set_up(effects, acting, self._by_itself(effects, names) if salt else derivation, words)
            self._bind(effects, acting, derivation, group, functions, certain=not (salt or doubt))
            whole = whole.plus(derivation)
        for path in touched.wrote if touched else ():
            self._add(self._file_key(path), whole)

    def replay(self, cell: Cell, recording: Recording, finished: float, *, doubt: str = "") -> None:
        """As a step whose result tells what it changed, and stands for the values."""
        assert cell.code
        derivation = derive(finished, doubt=doubt)
        read = [subject_of(key) for key in recording.inputs if kind_of(key) is InputKind.VARIABLE]
        read = [name for name in read if not self.is_left_over(InputKind.VARIABLE.key(name))]
        group = self._join(read) if recording.names else None
        if group is not None and any(self._is_mutable(name) for name in recording.names if name in read):
            self._groups.change(group, derivation)
        for name in recording.names:
            older = self._variables.get(name) if name in read else None
            self._variables[name] = (
                older._replace(derivation=derivation, group=group)
                if older
                else _Variable(derivation, self._cell, group)
            )
        for effects in effects_of(cell.python, cell.code):
            names, functions = self._reach(effects)
            acting = [each for each in (effects, *functions) if each.acts and not effects.only_defines]
            self._set_up(effects, acting, self._by_itself(effects, names), effects.words)
            if effects.code.binds.issubset(recording.names):
                self._bind(effects, [], derivation, group, functions, certain=not (recording.error or doubt))
        if any(kind_of(key) is InputKind.STREAM for key in recording.inputs):
            self._add(_DRAWS, derivation)
        for path in recording.wrote:
            self._add(self._file_key(path), derivation)

    def cast_doubt(self, names: Iterable[str], paths: Iterable[str], doubt: str) -> None:
        """These may be changed here, in ways that the code does not show."""
        for name in names:
            found = self._variables.get(name) or _Variable(Derivation(), self._cell)
            if not found.imported:
                self._variables[name] = found._replace(derivation=Derivation(found.derivation.stamp, doubt))
                self._groups.change(found.group, Derivation(0, doubt))
        self.doubt_outside(map(self._file_key, paths), doubt)

    def changed_outside(self) -> list[str]:
        """All but the variables that the cell which has arrived has changed."""
        return list(self._passed[self._cell])

    def doubt_outside(self, keys: Iterable[str], doubt: str) -> None:
        for key in keys:
            self._add(key, Derivation(0, doubt))

    def has_set_up(self, tokens: Inputs) -> None:
        """The cell that has arrived leaves these, for all settings and libraries that are not at their defaults."""
        for key in {*tokens, *self._set_up_by}:
            token, cells = self._set_up_by.get(key, ("", frozenset()))
            if token != tokens.get(key, ""):
                self._set_up_by[key] = tokens.get(key, ""), cells | {(self._cell, self._key)}

    def change_by_callback(self, names: Iterable[str]) -> None:
        for name in names:
            found = self._variables.get(name) or _Variable(Derivation(), "")
            if not found.imported:
                self._variables[name] = found._replace(derivation=(new := derive(name, time.time(), doubt=CALLBACKS)))
                self._groups.change(found.group, new)

    def move_widgets(self, cell: str, changed: dict[str, Any]) -> None:
        """The user has changed these among the widgets that the cell with this key made."""
        if not (changed := {key: state for key, state in changed.items() if SHOWN not in key}):
            return
        moves, name = self._moves.get(cell, {}), self._names.get(cell)
        self._moves[cell] = moves | changed
        before, now = (
            derive(json.dumps(each, sort_keys=True)) if each else Derivation() for each in (moves, moves | changed)
        )
        groups = {each.group for each in self._variables.values() if each.cell == name and each.group is not None}
        for group in set(map(self._groups.root, groups)):
            self._groups.change(group, Derivation(now.stamp - before.stamp))

    def _by_itself(self, effects: StatementEffects, names: Iterable[str]) -> Derivation:
        """Of a step's statement: `time.sleep(1)` does the same to its library whether or not the step runs again."""
        return derive(effects.code.digest, *map(self._of_name, names))

    def _reach(self, effects: StatementEffects) -> tuple[list[str], frozenset[StatementEffects]]:
        """The names that a statement reads, itself or through the notebook's functions; and those functions."""
        code = effects.code
        # What it may leave unbound keeps its value from the cells above.
        kept = {name for name in code.binds - code.always_binds if self._is_from_above(name)}
        waiting = [*code.reads, *kept, *filter(self._is_from_above, code.words if effects.calls else ())]
        names, functions = set[str](), set[StatementEffects]()
        while waiting:
            names.add(name := waiting.pop())
            for function in self._variables[name].functions - functions if name in self._variables else ():
                functions.add(function)
                waiting += filter(self._is_from_above, function.code.mentions - names)
        return sorted(names), frozenset(functions)

    def _is_from_above(self, name: str) -> bool:
        return name in self._variables and self._variables[name].cell in self._passed

    def _is_mutable(self, name: str) -> bool:
        return name in self._variables and self._variables[name].group is not None

    def _imported(self, name: str) -> str | None:
        return self._variables[name].imported if name in self._variables else None

    def _ambient(
        self, effects: StatementEffects, acting: Collection[StatementEffects], words: frozenset[str]
    ) -> Iterable[Derivation]:
        """What a statement takes from local modules, the clock, random streams and the environment."""
        for top in sorted({dotted.partition(".")[0] for dotted in effects.imports.values()}):
            local = Path(self.workspace, top)
            yield derive([_version(str(file)) for file in (local.with_suffix(".py"), *sorted(local.glob("*.py")))])
        if calls := [dotted for each in acting for dotted in varying(each, self._imported, self.workspace)]:
            yield Derivation(0, f"`{min(calls)}()` gives the same value")
        if any(not each.code.attributes.isdisjoint(("environ", "getenv")) for each in (effects, *acting)):
            for word in sorted(words) if "os" not in effects.sets_up else ():
                found = self._at(InputKind.ENVIRONMENT.key(word))
                yield found if found.stamp else derive(os.environ.get(word))

    def _set_up(
        self,
        effects: StatementEffects,
        acting: Collection[StatementEffects],
        derivation: Derivation,
        words: frozenset[str],
    ) -> None:
        roots = (self._variables.get(name) for each in acting for name in each.sets_up)
        libraries = {_top(root.imported) for root in roots if root and root.imported}
        self._libraries |= libraries
        for library in libraries:
            self._add(InputKind.LIBRARY.key(library), derivation)
        if acting and ("os" in libraries or "get_ipython" in effects.sets_up):
            for word in filter(str.isupper, words):
                self._add(InputKind.ENVIRONMENT.key(word), derivation)
        if any((call.path or call.root).endswith("seed") for each in acting for call in each.calls):
            self._from_below.discard(_DRAWS)

    def _bind(
        self,
        effects: StatementEffects,
        acting: Collection[StatementEffects],
        derivation: Derivation,
        group: int | None,
        functions: frozenset[StatementEffects],
        *,
        certain: bool,
    ) -> None:
        code = effects.code
        if code.starred or (code.dynamic and acting):
            self._add(_ANY_NAME, derivation)
        functions |= {effects} if effects.defers else set()
        for name in code.binds.union(*(each.code.binds - each.code.always_binds for each in acting)):
            if effects.constant is not None:
                known = derive(effects.constant)._replace(constant=True) if certain else derivation
                variable = _Variable(known, self._cell, words=effects.words)
            elif dotted := effects.imports.get(name):
                variable = _Variable(
                    derive(dotted, *self._ambient(effects, (), frozenset())), self._cell, imported=dotted
                )
            else:
                variable = _Variable(derivation, self._cell, group, functions, words=effects.words)
            self._variables[name] = variable

    def _add(self, key: str, derivation: Derivation) -> None:
        before = self._outside.get(key, Derivation())
        self._passed[self._cell].setdefault(key, before)
        self._outside[key] = derive(before, derivation) if derivation.stamp else before.plus(derivation)
        if key != _DRAWS:
            self._from_below.discard(key)

    def _join(self, names: Iterable[str]) -> int:
        """The group of whatever is made from these."""
        found = (self._variables[name].group for name in names if name in self._variables)
        return self._groups.join(group for group in found if group is not None)


def _top(dotted: str) -> str:
    return dotted.partition(".")[0].partition(":")[0]


def _bear_on_each_other(one: str, other: str) -> bool:
    are_libraries = other.isidentifier() and sys.stdlib_module_names.isdisjoint((one, other))
    return are_libraries and (may_use(one, other) or may_use(other, one))


def _version(path: str) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        found = os.stat(path)
        return found.st_size, found.st_mtime_ns
    return None
