"""What a piece of code reaches: its variables, the notebook's functions and theirs, local modules, names in strings."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from nb_durable.analysis import Code
from nb_durable.analysis.facts import REBINDER
from nb_durable.inputs import InputKey, InputKind, kind_of, subject_of
from nb_durable.state.graph.walk import Walk
from nb_durable.state.inputs.held_strings import names_held, words_held
from nb_durable.state.inputs.library_values import Address, LibraryValues
from nb_durable.state.inputs.local_modules import LocalModules

T = TypeVar("T")


def by_variable(roots: Mapping[str, T]) -> dict[str, T]:
    """The entries for those roots of a walk that are variables, by the variables' names."""
    keyed = ((InputKey(root), each) for root, each in roots.items())
    return {subject_of(key): each for key, each in keyed if kind_of(key) is InputKind.VARIABLE}


class CodeReach:
    """Roots join the walk in a fixed order, with what is certainly read first, so that a guess cannot shift places."""

    def __init__(
        self,
        walk: Walk,
        hidden: Callable[[str], bool],
        library_values: LibraryValues,
        code: Code | None = None,
        leftovers: Collection[str] = (),
    ) -> None:
        """`leftovers`: the variables that an earlier execution of this same cell has bound."""
        self.walk, self._hidden, self._namespace, self._code = walk, hidden, walk.namespace, code
        self.source = code.source if code else ""
        self.names: dict[str, bool] = {}  # and whether each is bound
        self.binds: set[str] = set()
        self.attributes: set[str] = set()
        self.imports: set[str] = set()
        self.local = LocalModules(walk)
        self.assigned: set[str] = set()
        self.filled: set[str] = set()
        self.pieces: set[str] = set()
        self.words: set[str] = set()  # in lower case, for a look at SQL
        self.library_roots: dict[InputKey, tuple[Any, ...]] = {}
        self.dynamic = False
        self._library_values = library_values
        self.extensions = library_values.extensions() if code else {}
        self._reads: deque[str] = deque()
        self._words: set[str] = set()
        self._leftovers = leftovers
        self.taken_as_unbound: set[str] = set()  # the leftovers that only a string names, as in `y = df.pop("y")`
        self._codes_seen = 0
        self.words_in: dict[str, Collection[str]] = {}  # what the strings in each part of the walk may name
        self._names_in: Callable[[Walk, str], Collection[str]] = names_held
        if code:
            self._take(code, code.reads - code.only_deleted)
        self.follow()

    def extend(self, code: Code) -> None:
        self._take(code, code.reads - code.only_deleted)
        self.follow()

    def follow(self) -> None:
        """Add roots to the walk until what it holds leads to nothing new."""
        walk = self.walk
        while True:
            if self._codes_seen < len(walk.codes):
                code = walk.codes[self._codes_seen]
                self._codes_seen += 1
                self._take(code, code.reads)
                if self._code:  # it may call a function that this cell is about to define
                    self._words.update(*(self._code.latent[name] for name in code.reads if name in self._code.latent))
            elif self._reads:
                name = self._reads.popleft()
                if name not in self.names:
                    self.names[name] = name in self._namespace
                    if self.names[name]:
                        walk.add(InputKind.VARIABLE.key(name), self._namespace[name])
            elif not (self.local.advance() or self._add_library_values() or self._add_subclasses() or self._guess()):
                return

    def imported(self, names: list[str]) -> list[InputKey]:
        """Take in local modules that have just been imported. Returns the new roots."""
        known = len(self.local.roots)
        self.local.want(names)
        while self.local.advance():
            pass
        return list(self.local.roots)[known:]

    def visible(self) -> list[str]:
        return sorted(name for name in list(self._namespace) if isinstance(name, str) and not self._hidden(name))

    def libraries(self) -> set[str]:
        modules = (*self.walk.modules, *self.local.wanted)
        return {name.partition(".")[0] for name in modules} - {"", "nb_durable"}

    def _take(self, code: Code, reads: frozenset[str]) -> None:
        self._reads += sorted(reads)
        self._words |= code.words
        self.local.take(code, self._namespace)
        self.words.update(map(str.lower, code.words))
        self.assigned |= code.assigned
        self.filled |= code.filled
        self.pieces |= code.pieces
        self._library_values.filled(code.filled)
        self.binds |= code.binds
        self.attributes |= code.attributes
        self.imports |= code.imports
        self.dynamic |= code.dynamic
        if REBINDER in code.attributes or REBINDER in code.reads:  # any key of a dict may come to be a name
            self._names_in, self.words_in = words_held, {}

    def patches(self) -> list[InputKey]:
        """The patches to libraries that bear on it, apart from its own."""
        return [key for key in self.library_roots if kind_of(key) is InputKind.PATCH]

    def _add_library_values(self) -> bool:
        own = {target.rpartition(".")[2] for target in self.assigned}
        relevant = self._library_values.keys(self.libraries(), self.attributes | self.names.keys())
        keys = [key for key in relevant if key not in self.library_roots and Address.of(key).last_name not in own]
        for key in keys:
            self.library_roots[key] = value = self._library_values.get(key)
            if value:
                self.walk.add(key, value)
        return bool(keys)

    def _add_subclasses(self) -> bool:
        """A class leads to its subclasses only for code that asks for them."""
        met = [node.obj for node in self.walk.nodes()] if "__subclasses__" in self.attributes else []
        keys = {InputKind.SUBCLASSES.key(each.__qualname__): each for each in met if issubclass(type(each), type)}
        new = sorted(keys.keys() - self.library_roots.keys())
        for key in new:
            self.library_roots[key] = tuple(type.__subclasses__(keys[key]))
            self.walk.add(key, self.library_roots[key])
        return bool(new)

    def _guess(self) -> bool:
        """Add the variables that words in strings may name. False if there are no more."""
        if not (self._code or self.walk.codes):  # there is only data, and nothing to evaluate its strings
            return False
        for segment in [each for each in self.walk.segments if each not in self.words_in]:
            self.words_in[segment] = self._names_in(self.walk, segment)
            self._words.update(self.words_in[segment])
        if not self.dynamic:
            self.taken_as_unbound |= self._words.intersection(self._leftovers)
            self._words -= self.taken_as_unbound
        words = self.visible() if self.dynamic else sorted(self._words)
        self._reads += (
            each for each in words if each in self._namespace and each not in self.names and not self._hidden(each)
        )
        self._words = set()
        return bool(self._reads)
