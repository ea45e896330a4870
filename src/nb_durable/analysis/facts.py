"""The result of an analysis, and the vocabulary that source and byte code share."""

from __future__ import annotations

import marshal
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import xxhash

# Attributes and modules that hand out the whole namespace.
NAMESPACE_ATTRIBUTES = frozenset({"user_ns", "user_global_ns", "user_module", "f_globals", "__globals__"})
NAMESPACE_MODULE = "__main__"
# Among the reads or attributes of code that may bind any name in its strings, even to the value that it had.
REBINDER = "globals"
# Among the attributes of a cell that uses that magic.
RUN_MAGIC = "%run"
# Before the first name of a dotted path: it is no global, but a module that a function imports for itself.
IMPORTED = ":"
FILLERS = frozenset({"add", "append", "clear", "discard", "extend", "insert", "pop", "remove", "setdefault", "update"})


@dataclass(frozen=True)
class Code:
    """Facts about a piece of code. Every set errs on the safe side."""

    digest: str
    """Equal for code that differs only in comments, layout, quotes and line ends."""
    reads: frozenset[str]
    """Globals that may be used before this code has certainly bound them."""
    words: frozenset[str]
    """Identifiers in its strings, which a library may look up: `df.query("a > @floor")`."""
    binds: frozenset[str]
    """Globals that it may bind or delete."""
    always_binds: frozenset[str]
    """Globals certainly bound or deleted once it has completed."""
    mentions: frozenset[str]
    """Every global or word that it, or a function in it, might ever use."""
    imports: frozenset[str]
    attributes: frozenset[str]
    dynamic: bool
    """It may read names that do not appear in it."""
    assigned: frozenset[str] = frozenset()
    """The attributes of globals that it may assign or delete, dotted: `pd.DataFrame.summary`."""
    filled: frozenset[str] = frozenset()
    """Those whose items it may change, as in `library.TABLE[key] = value`."""
    pieces: frozenset[str] = frozenset()
    """If it writes to `globals()`: the words of its strings, from which it may build names."""
    code_words: frozenset[str] = frozenset()
    """Of a function: those of `words` that stand in what looks like code, not in prose."""
    starred: frozenset[str] = frozenset()
    """The modules of its star imports."""
    only_deleted: frozenset[str] = frozenset()
    """Those of `reads` that it only deletes: they must exist, but their values do not matter."""
    latent: Mapping[str, frozenset[str]] = field(default_factory=dict, compare=False)
    """For each function or class defined here: what else is read if older code calls it by that name."""
    if_swallowed: Code | None = field(default=None, compare=False)
    """The facts, where they differ, should a `with` block swallow an exception and so skip the rest of its body."""
    source: str = field(default="", compare=False, repr=False)
    """The Python of a cell."""

    def star_imported(self, namespace: Mapping[str, object]) -> set[str]:
        """Once it has run: the names that hold what its star imports give."""
        names = set()
        for module in filter(None, map(sys.modules.get, self.starred)):
            members = vars(module)
            public = members.get("__all__") or [name for name in members if not name.startswith("_")]
            names |= {
                name for name in members.keys() & public if name in namespace and namespace[name] is members[name]
            }
        return names


@dataclass
class Facts:
    """The facts that do not depend on the order of execution, as they are gathered."""

    binds: set[str] = field(default_factory=set)
    mentions: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    assigned: set[str] = field(default_factory=set)
    filled: set[str] = field(default_factory=set)
    pieces: set[str] = field(default_factory=set)
    dynamic: bool = False
    starred: set[str] = field(default_factory=set)

    def include(self, inner: Code) -> None:
        self.binds |= inner.binds
        self.mentions |= inner.mentions
        self.imports |= inner.imports
        self.attributes |= inner.attributes
        self.assigned |= inner.assigned
        self.filled |= inner.filled
        self.pieces |= inner.pieces
        self.dynamic |= inner.dynamic

    def code(self, digest: str, reads: set[str], words: set[str], always_binds: set[str]) -> Code:
        reaches_namespace = NAMESPACE_MODULE in self.imports or not NAMESPACE_ATTRIBUTES.isdisjoint(self.attributes)
        return Code(
            digest=digest,
            reads=frozenset(reads),
            words=frozenset(words),
            binds=frozenset(self.binds),
            always_binds=frozenset(always_binds),
            mentions=frozenset(self.mentions | reads | words),
            imports=frozenset(self.imports),
            attributes=frozenset(self.attributes),
            dynamic=self.dynamic or reaches_namespace,
            assigned=frozenset(self.assigned),
            filled=frozenset(self.filled),
            pieces=frozenset(self.pieces),
            starred=frozenset(self.starred),
        )


def digest_of(constants: Any) -> str:
    # Version 2 of marshal is the last that records neither identity nor interning.
    return xxhash.xxh3_128_hexdigest(marshal.dumps(constants, 2))
