"""A stamp for how a value was made, and the groups of values that may share an object."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import xxhash


class Derivation(NamedTuple):
    stamp: int = 0
    doubt: str = ""  # what must be so, in words, for the stamp to tell the value
    constant: bool = False  # another constant is certainly another value

    def plus(self, *others: Derivation) -> Derivation:
        """In any order, so that joining two groups which nothing has changed changes neither."""
        doubt = self.doubt or next((other.doubt for other in others if other.doubt), "")
        return Derivation(self.stamp + sum(other.stamp for other in others), doubt)


def derive(*parts: object, doubt: str = "") -> Derivation:
    doubts = (part.doubt for part in parts if isinstance(part, Derivation) and part.doubt)
    text = repr([part.stamp if isinstance(part, Derivation) else part for part in parts])
    return Derivation(xxhash.xxh3_64_intdigest(text.encode(errors="replace")), doubt or next(doubts, ""))


class Groups:
    """Union-find. What was done in place to one member of a group may have been done to all."""

    def __init__(self) -> None:
        self._parents: list[int] = []  # by group: the one that it has been joined to, or itself
        self._changes: dict[int, Derivation] = {}

    def copy(self) -> Groups:
        other = Groups()
        other._changes, other._parents = self._changes.copy(), self._parents.copy()
        return other

    def root(self, group: int) -> int:
        while (parent := self._parents[group]) != group:
            self._parents[group] = self._parents[parent]
            group = parent
        return group

    def join(self, groups: Iterable[int]) -> int:
        """With none, a new one."""
        if not (roots := set(map(self.root, groups))):
            self._parents.append(len(self._parents))
            return self._parents[-1]
        first, *others = sorted(roots)
        for other in others:
            self._parents[other] = first
            self.change(first, self._changes.pop(other, Derivation()))
        return first

    def changes(self, group: int) -> Derivation:
        return self._changes.get(self.root(group), Derivation())

    def change(self, group: int | None, how: Derivation) -> None:
        if group is not None:
            self._changes[self.root(group)] = self.changes(group).plus(how)
