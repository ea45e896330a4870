"""The bookkeeping of a walk through a cell: which names are bound by now, and which were read before that.

Once a name is bound or deleted its older value is gone for good, so `bound` only grows along a path. One pass through
a loop is therefore enough, and a function's reads can be counted wherever its name is used.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from nb_durable.analysis.facts import REBINDER, Code, Facts

BoundNames = set[str] | None
"""The names bound on a way through the code, or None if that way cannot be taken."""


class NameTracker:
    def __init__(self) -> None:
        self.facts = Facts()
        self.bound: set[str] = set()  # a local name is kept under its scope's prefix
        self.reachable = True
        self.prefix = ""
        self.declared_global: set[str] = set()
        self.targets: frozenset[str] = frozenset()  # of the comprehensions around this point
        self._scopes = 0
        self._reads: set[str] = set()
        self._words: set[str] = set()
        self._in_strings: set[str] = set()
        self._deleted: set[str] = set()
        self._used: set[str] = set()
        self._defined: dict[str, list[Code]] = {}
        self._latent: dict[str, frozenset[str]] = {}

    def is_global(self, name: str) -> bool:
        return name not in self.targets and not (self.prefix and self.prefix + name in self.bound)

    def read(self, name: str) -> None:
        if self.is_global(name):
            self._use([name], self._reads)

    def read_words(self, words: Collection[str]) -> None:
        self._in_strings.update(words)
        self._use(words, self._words)

    def bind(self, name: str) -> None:
        if self.prefix and name not in self.declared_global:
            self.bound.add(self.prefix + name)
        else:
            self.bound.add(name)
            self.facts.binds.add(name)

    def delete(self, name: str) -> None:
        if self.prefix and name not in self.declared_global:
            self.bound.discard(self.prefix + name)
            return
        if name not in self.bound:
            self._deleted.add(name)
        self.bind(name)

    def define(self, name: str, functions: list[Code]) -> None:
        """Bind a function or class, whose code counts only once something uses the name."""
        self.bind(name)
        self._defined.setdefault(name, []).extend(functions)
        needed = frozenset().union(*(each.reads | each.words for each in functions)) - self.bound
        self._latent[name] = self._latent.get(name, frozenset()) | needed
        if name in self._used:  # whatever used the name may still be around
            self.call(functions)

    def call(self, functions: list[Code]) -> None:
        """From here on these functions may be called, and those that they name."""
        for function in self._with_callees(functions):
            self._reads |= function.reads - self.bound
            self._words |= function.words - self.bound
            self._used |= function.reads | function.words

    def _with_callees(self, functions: list[Code]) -> list[Code]:
        found, seen = list(functions), set[str]()
        for function in found:
            for name in (self._defined.keys() & function.mentions) - seen:
                seen.add(name)
                found += self._defined[name]
        return found

    def _use(self, names: Iterable[str], into: set[str]) -> None:
        for name in names:
            if name not in self.bound:
                into.add(name)
            self._used.add(name)
            if name in self._defined:
                self.call(self._defined[name])

    def here(self) -> BoundNames:
        return set(self.bound) if self.reachable else None

    def join(self, *paths: BoundNames) -> None:
        """Go on from where these paths meet."""
        taken = [path for path in paths if path is not None]
        self.reachable = bool(taken)
        if taken:
            self.bound = set.intersection(*taken)

    @contextmanager
    def maybe(self) -> Iterator[None]:
        """Code that may not run, or not to its end."""
        before = self.here()
        yield
        self.join(before)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Code whose names are its own, like the body of a class."""
        outer = self.prefix, self.declared_global
        self._scopes += 1
        self.prefix, self.declared_global = f"{self._scopes}.", set()
        yield
        self.prefix, self.declared_global = outer

    def code(self, digest: str) -> Code:
        self.facts.mentions |= self._used
        if REBINDER in self.facts.attributes:
            self.facts.pieces |= self._in_strings
        code = self.facts.code(digest, self._reads | self._deleted, self._words, self.bound & self.facts.binds)
        if not (self._deleted or self._latent):
            return code
        only_deleted = frozenset(self._deleted - self._reads - self._words)
        return replace(code, only_deleted=only_deleted, latent={name: self._reach(name) for name in self._latent})

    def _reach(self, name: str) -> frozenset[str]:
        """What a function needs, with what the other functions of the cell that it mentions need."""
        named = {name}.union(*(each.mentions for each in self._with_callees(self._defined[name])))
        return frozenset().union(*(self._latent[each] for each in named & self._latent.keys()))
