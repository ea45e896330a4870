"""The large things at the ends of an object graph. Each is hashed and stored whole, at the speed of C."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, compress, count
from operator import is_
from typing import Any

import xxhash

from nb_durable.state import atoms
from nb_durable.state.atoms import ATOMS

# A container of this many items is cut into chunks of CHUNK items.
MANY = 128
CHUNK = 4096
# A buffer or a text of this many bytes is worth remembering the digest of.
LARGE = 1 << 16
_DEEPEST = 24
_CONTAINERS = frozenset({list, dict, tuple})
_MUTABLE = frozenset({list, dict}).__contains__
# What sys.getrefcount, mapped over a sequence, says of an item that nothing else holds.
ALONE = next(map(sys.getrefcount, [object()]))


class Leaf:
    __slots__ = ("known",)
    known: str | None

    def digest(self) -> str:
        if self.known is None:
            self.known = self.measure()
        return self.known

    def measure(self) -> str:
        raise NotImplementedError

    def parts(self) -> Iterable[Any]:
        raise NotImplementedError


class Data(Leaf):
    """A contiguous buffer. `make` and `fill` receive it as something with `into(data)` and `read()`."""

    __slots__ = ("address", "buffer", "size")

    def __init__(self, buffer: Any, address: int | None = None) -> None:
        # No memoryview is kept: it would stop a bytearray from growing.
        self.buffer, self.size, self.known = buffer, memoryview(buffer).nbytes, None
        self.address = address if self.size >= LARGE else None

    def measure(self) -> str:
        return xxhash.xxh3_128_hexdigest(self.buffer)

    def parts(self) -> Iterable[Any]:
        return [memoryview(self.buffer)]

    def into(self, target: Data) -> None:
        """Undoing a restore fills an object with its own buffer, which has not been written to yet."""

    def read(self) -> Any:
        return self.buffer


class Produced(Leaf):
    """Bytes that are made on demand from something that cannot change, and not kept. Received like a Data."""

    __slots__ = ("produce",)

    def __init__(self, produce: Callable[[], Any]) -> None:
        self.produce, self.known = produce, None

    def measure(self) -> str:
        return xxhash.xxh3_128_hexdigest(self.produce())

    def parts(self) -> Iterable[Any]:
        return [self.produce()]

    def read(self) -> Any:
        return self.produce()


class Packed(Leaf):
    """Plain data that does not change. `make` and `fill` receive the value itself."""

    __slots__ = ("value",)

    def __init__(self, value: object, digest: str | None = None) -> None:
        self.value, self.known = value, digest

    def measure(self) -> str:
        return atoms.digest(self.value)

    def parts(self) -> Iterable[Any]:
        return atoms.encode(self.value)


class Chunk(Leaf):
    """A run of a large container's items, made only of atoms, tuples, lists and dicts, with no list or dict twice.

    The lists and dicts in it are its members, and a member's place is its position among them. Few are held by
    anything but their parent, and reference counts tell which: only those can be met again in a walk.
    """

    __slots__ = ("all", "depth", "holders", "layers", "shared", "start")

    def __init__(self, items: Sequence[Any], start: int, holders: int, depth: int, digest: str | None = None) -> None:
        self.all, self.start, self.holders, self.depth, self.known = items, start, holders, depth, digest
        self.layers = list(_layers(self.items(), depth))
        self.shared: list[int] | None = None

    @classmethod
    def of(cls, items: Sequence[Any], start: int, holders: int, is_atom: Callable[[type], bool]) -> Chunk | None:
        depth = _depth(items[start : start + CHUNK], is_atom)
        return None if depth is None else cls(items, start, holders, depth)

    def items(self) -> Sequence[Any]:
        return self.all[self.start : self.start + CHUNK]

    def members(self) -> list[Any]:
        return members_in(self.layers)

    def find_shared(self) -> list[int]:
        """The positions of the members that something else may hold as well."""
        self.shared, offset, exposed = [], 0, False
        for level, layer in enumerate(self.layers):
            alone = ALONE + (1 if level else self.holders)
            if exposed or max(map(sys.getrefcount, layer), default=0) > alone:
                held = [exposed or references > alone for references in map(sys.getrefcount, layer)]
                mutable = list(map(_MUTABLE, map(type, layer)))
                self.shared += compress(count(offset), compress(held, mutable))
                # A tuple that is held elsewhere leads to what it holds, though no count shows it.
                exposed = exposed or any(type(each) is tuple for each in compress(layer, held))
            if level + 1 < self.depth:
                offset += sum(map(_MUTABLE, map(type, layer)))
        return self.shared

    def intact(self) -> bool:
        """Whether it has the content, and the very members, that it had when it was hashed."""
        items = self.items()
        try:
            if not self.depth or atoms.digest(items) != self.known:
                return not self.depth
        except Exception:
            return False
        inner = (_containers(_contents(layer)) for layer in self.layers[:-1])
        return all(map(identical, inner, self.layers[1:]))

    def measure(self) -> str:
        return atoms.digest(self.items())

    def parts(self) -> Iterable[Any]:
        return atoms.encode(self.items())


def identical(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and all(map(is_, a, b))


def members_in(layers: Iterable[Sequence[Any]]) -> list[Any]:
    return [*chain.from_iterable(compress(layer, map(_MUTABLE, map(type, layer))) for layer in layers)]


def members_of(items: Sequence[Any], depth: int) -> list[Any]:
    return members_in(_layers(items, depth))


def _containers(items: Sequence[Any]) -> list[Any]:
    kinds = set(map(type, items))
    return [*items] if kinds <= _CONTAINERS else [*compress(items, map(_CONTAINERS.__contains__, map(type, items)))]


def _contents(layer: Sequence[Any]) -> list[Any]:
    """All that these containers hold. A key is never a list or a dict, and holds none."""
    return [*chain.from_iterable([each.values() if type(each) is dict else each for each in layer])]


def _layers(items: Sequence[Any], depth: int) -> Iterator[list[Any]]:
    for level in range(depth):
        layer = _containers(items)
        yield layer
        if level + 1 < depth:
            items = _contents(layer)


def _depth(items: Sequence[Any], is_atom: Callable[[type], bool]) -> int | None:
    """How many layers of containers hold a list or a dict, or None if this is no tree of plain data."""
    depth = 0
    seen: set[int] = set()
    for level in range(_DEEPEST):
        kinds = set(map(type, items)) - ATOMS
        if not all(map(is_atom, kinds - _CONTAINERS)):
            return None
        if kinds.isdisjoint(_CONTAINERS):
            return depth
        if list in kinds or dict in kinds:
            depth = level + 1
        layer = _containers(items)
        if level and max(map(sys.getrefcount, layer)) > ALONE + 2:
            # Expanding a container that is held many times could take exponential time.
            held = [id(each) for each in layer if type(each) is not tuple or level > 6]
            if len(set(held)) < len(held) or not seen.isdisjoint(held):
                return None
            seen.update(held)
        items = gc.get_referents(*layer)
    return None
