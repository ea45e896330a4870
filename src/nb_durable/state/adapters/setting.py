"""A setting: state of the process that no variable holds, seen as named parts."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from enum import Enum
from typing import Any, ClassVar, NamedTuple

from nb_durable.locality import importing
from nb_durable.patching import Patcher

Parts = Mapping[Any, Any]


class Gone(Enum):
    PART = "gone"


GONE = Gone.PART
"""Stands for a part that is not there."""


class SettingSnapshot(NamedTuple):
    parts: Parts
    assignments: Mapping[Hashable, int]


def same(one: object, other: object) -> bool:
    try:
        return one is other or bool(one == other)
    except Exception:  # an array has no single truth value, nor has `pd.NA`
        return False


class Setting:
    """A subclass gives `read` and `write`.

    A step may assign the value that a part already has, which no comparison shows. That comes out right after an
    edit above the step in one of two ways: the setting is an input of the step, or the subclass calls `assigned`.
    """

    users: ClassVar[tuple[str, ...] | None] = ()
    """It is an input of steps that use these modules or its adapter's; None: of every step."""

    def __init__(self, patcher: Patcher) -> None:
        self.defaults: Parts = {}  # the parts in a process that has done nothing but import the library
        self.assignments: dict[Hashable, int] = {}
        self.uses = 0  # counts signs that a step depends on it without naming the library

    def read(self) -> Parts:
        """The parts as they stand, in a mapping that will not change. This runs before every step."""
        raise NotImplementedError

    def write(self, parts: Parts) -> None:
        """Set these parts, and leave the others."""
        raise NotImplementedError

    def assigned(self, part: Hashable) -> None:
        if not importing():  # an import does its own work again
            self.assignments[part] = self.assignments.get(part, 0) + 1

    def used(self, *args: object, **kwargs: object) -> None:
        """Patch this onto a function that consults the setting, whichever library calls it."""
        self.uses += 1

    def snapshot(self) -> SettingSnapshot:
        return SettingSnapshot(self.read(), self.assignments.copy())

    def significant(self, parts: Parts) -> Parts:
        """The parts that its token is made from: empty while nobody has set anything."""
        return differences(self.defaults, parts)

    def changes(self, before: SettingSnapshot) -> Parts:
        """The parts that were set since then. Assigned twice to no effect means set and put back."""
        now = self.read()
        once = [part for part, count in self.assignments.items() if count - before.assignments.get(part, 0) == 1]
        return {**differences(before.parts, now), **{part: now.get(part, GONE) for part in once}}

    def apply(self, changes: Parts) -> None:
        self.write(changes)

    def undo(self, before: SettingSnapshot) -> None:
        if changed := self.changes(before):
            self.write({part: before.parts.get(part, GONE) for part in changed})
        self.assignments = dict(before.assignments)


def differences(before: Parts, after: Parts) -> dict[Any, Any]:
    if same(before, after):
        return {}
    changed = {part: value for part, value in after.items() if not same(before.get(part, GONE), value)}
    return changed | {part: GONE for part in before if part not in after}


class ListSetting(Setting):
    """A setting that is one ordered list. A step records the entries that it put in or took out."""

    def identify(self, entry: object) -> Hashable:
        return str(entry)

    def entries(self) -> list[Any]:
        """The live list."""
        raise NotImplementedError

    def read(self) -> Parts:
        return {"entries": self.entries()[:]}

    def write(self, parts: Parts) -> None:
        self.entries()[:] = parts["entries"]

    def changes(self, before: SettingSnapshot) -> Parts:
        old, new = before.parts["entries"], self.entries()
        old_keys, new_keys = list(map(self.identify, old)), list(map(self.identify, new))
        if old_keys == new_keys:
            return {}
        from difflib import SequenceMatcher

        removed: list[Any] = []
        added: list[tuple[int | None, Any]] = []
        for kind, start, end, first, last in SequenceMatcher(None, old_keys, new_keys, autojunk=False).get_opcodes():
            if kind != "equal":
                removed += old[start:end]
                added += [(None if start == len(old) > 0 else index, new[index]) for index in range(first, last)]
        return {"removed": removed, "added": added}

    def apply(self, changes: Parts) -> None:
        entries = self.entries()[:]
        for entry in changes["removed"]:
            if entry in entries:
                entries.remove(entry)
        for index, entry in changes["added"]:
            entries.insert(len(entries) if index is None else index, entry)
        self.write({"entries": entries})

    def undo(self, before: SettingSnapshot) -> None:
        self.write(before.parts)
