"""Large containers of plain data, handled a run at a time with no Python code for each item."""

from __future__ import annotations

import gc
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, compress, count, repeat
from operator import is_
from typing import Any

import xxhash

from nb_durable.state import atoms
from nb_durable.state.atoms import ATOMS
from nb_durable.state.leaves import Leaf

# A container of this many items is cut into chunks of CHUNK items.
MANY = 128
CHUNK = 4096
# What sys.getrefcount, mapped over a sequence, says of an item that nothing else holds.
ALONE = next(map(sys.getrefcount, [object()]))
# Classes whose instances are nothing but their dict, or nothing but a tuple. They are added as they are met.
RECORDS: set[type] = set()
_DEEPEST = 24
_CONTAINERS = frozenset({list, dict, tuple})


class Chunk(Leaf):
    """A run of items made only of atoms, tuples, lists and dicts, or of such records of one class, `cls`.

    Its members are its records and containers, none of them in it twice. A member's place is its position among them,
    layer by layer. Few are held by anything but their parent, and reference counts tell which: only those can be met
    again in a walk. `holders` is how many references to each item the container and its description account for.
    """

    __slots__ = ("_layers", "all", "cls", "depth", "holders", "shared", "start")

    def __init__(self, items: Sequence[Any], start: int, holders: int, depth: int, cls: type | None) -> None:
        self.all, self.start, self.holders, self.depth, self.cls = items, start, holders, depth, cls
        self.known = None
        self.shared: list[int] | None = None
        self._layers: list[list[Any]] | None = None

    @classmethod
    def of(cls, items: Sequence[Any], start: int, holders: int, is_atom: Callable[[type], bool]) -> Chunk | None:
        run = items[start : start + CHUNK]
        record = None if is_atom(type(run[0])) or type(run[0]) not in RECORDS else type(run[0])
        if record and len(set(map(type, run))) > 1:
            return None
        depth = _depth(_plain(run, record), is_atom)
        return None if depth is None else cls(items, start, holders, depth, record)

    @classmethod
    def restored(cls, plain: Sequence[Any], digest: str, depth: int, record: Any) -> Chunk:
        items = plain
        if record and issubclass(record, tuple):
            items = list(map(tuple.__new__, repeat(record), plain))
        elif record:
            items = list(map(object.__new__, repeat(record, len(plain))))
            deque(map(object.__setattr__, items, repeat("__dict__"), plain), 0)
        chunk = cls(items, 0, 0, depth, record)
        chunk.known, chunk.shared = digest, []
        return chunk

    def items(self) -> Sequence[Any]:
        return self.all[self.start : self.start + CHUNK]

    def layers(self) -> list[list[Any]]:
        """Its containers by depth, as they were when first asked for."""
        if self._layers is None:
            self._layers = list(self._find_layers())
        return self._layers

    def members(self) -> list[Any]:
        return [*chain.from_iterable(self.layers())]

    def find_shared(self) -> list[int]:
        """The positions of the members that something else may hold as well."""
        self.shared, offset = [], 0
        for level, layer in enumerate(self.layers()):
            alone = ALONE + (1 if level else self.holders)
            if max(map(sys.getrefcount, layer), default=0) > alone:
                self.shared += compress(count(offset), map(alone.__lt__, map(sys.getrefcount, layer)))
            offset += len(layer)
        return self.shared

    def retyped(self) -> bool:
        return self.cls is not None and set(map(type, self.items())) != {self.cls}

    def intact(self) -> bool:
        """Whether it has the content, and the very members, that it had when it was hashed."""
        if not self.depth or self.measure() != self.known:
            return not self.depth
        layers = self.layers()
        return len(layers) == 1 or all(map(identical, self._find_layers(), layers))

    def measure(self) -> str:
        return atoms.digest(_plain(self.items(), self.cls))

    def parts(self) -> Iterable[Any]:
        return atoms.encode(_plain(self.items(), self.cls))

    def _find_layers(self) -> Iterator[list[Any]]:
        layer, depth = self.items(), self.depth
        if self.cls and not issubclass(self.cls, tuple):
            yield [*layer]
            layer = _plain(layer, self.cls)
        elif self.cls:
            yield [*layer]
            layer, depth = [*chain.from_iterable(map(tuple.__iter__, layer))] if depth else (), depth - 1
        for level in range(depth):
            yield (layer := _containers(layer))
            if level + 1 < depth:  # a key is never a list or a dict, and holds none
                layer = [*chain.from_iterable([each.values() if type(each) is dict else each for each in layer])]


def identical(a: Sequence[Any], b: Sequence[Any]) -> bool:
    if len(a) != len(b):
        return False
    if len(a) < CHUNK or type(a) is not tuple or type(b) is not tuple:
        return all(map(is_, a, b))
    import ctypes

    # A tuple's items follow its header as an array of addresses.
    addresses = ctypes.c_char * (len(a) * tuple.__itemsize__)
    one, other = (
        xxhash.xxh3_128_digest(memoryview(addresses.from_address(id(each) + tuple.__basicsize__))) for each in (a, b)
    )
    return one == other


def _plain(items: Sequence[Any], record: type | None) -> Sequence[Any]:
    if record is None:
        return items
    return tuple(map(tuple, map(tuple.__iter__, items)) if issubclass(record, tuple) else map(vars, items))


def _containers(items: Sequence[Any]) -> list[Any]:
    if _CONTAINERS.issuperset(map(type, items)):
        return [*items]
    return [*compress(items, map(_CONTAINERS.__contains__, map(type, items)))]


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
