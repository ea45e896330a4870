"""Large containers of plain data, handled a run at a time with no Python code for each item."""

from __future__ import annotations

import gc
import sys
import weakref
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, compress, count
from operator import add, is_
from typing import Any

import xxhash

from nb_durable.state.values import atoms
from nb_durable.state.values.atoms import ATOMS
from nb_durable.state.values.forms import InstanceForm
from nb_durable.state.values.leaves import Leaf

# A container of this many items is cut into chunks of CHUNK items.
MANY = 128
CHUNK = 4096
# What sys.getrefcount, mapped over a sequence, says of an item that nothing else holds.
ALONE = next(map(sys.getrefcount, [object()]))
_DEEPEST = 24
_CONTAINERS = frozenset({list, dict, tuple})


class ItemChunk(Leaf):
    """A run of items made only of atoms, tuples, lists and dicts, or of instances of `cls`, which has a form.

    Its members are its instances and containers, none of them in it twice. A member's place is its position among them,
    layer by layer. Few are held by anything but their parent, and reference counts tell which: only those can be met
    again in a walk. `holders` is how many references to each item the container and its description account for.
    """

    __slots__ = ("_layers", "all", "cls", "depth", "form", "holders", "shared", "start")

    def __init__(
        self, items: Sequence[Any], start: int, holders: int, depth: int, cls: Any, form: type[InstanceForm] | None
    ) -> None:
        self.all, self.start, self.holders, self.depth, self.cls, self.form = items, start, holders, depth, cls, form
        self.known = None
        self.shared: Sequence[int] | None = None
        self._layers: list[list[Any]] | None = None

    @classmethod
    def of(
        cls,
        items: Sequence[Any],
        start: int,
        holders: int,
        is_atom: Callable[[type], bool],
        form_of: Callable[[type], type[InstanceForm] | None],
    ) -> ItemChunk | None:
        """The chunk that begins at `start`, or None if those items are not plain enough."""
        form = form_of(kind := type(items[start]))
        chunk = cls(items, start, holders, 0, form and kind, form)
        depth = None if chunk.misfits() else _depth(chunk.plain(), is_atom)
        chunk.depth = depth or 0
        return None if depth is None else chunk

    @classmethod
    def restored(
        cls, plain: Sequence[Any], digest: str, depth: int, kind: Any, form: type[InstanceForm] | None
    ) -> ItemChunk:
        chunk = cls(form.build(kind, plain) if form else plain, 0, 0, depth, kind, form)
        chunk.known, chunk.shared = digest, ()
        return chunk

    def plain(self) -> Sequence[Any]:
        return self.form.plain(self.items()) if self.form else self.items()

    def can_change(self) -> bool:
        return self.form.can_change(self.depth) if self.form else self.depth > 0

    def items(self) -> Sequence[Any]:
        return self.all[self.start : self.start + CHUNK]

    def is_run_of(self, items: Sequence[Any], start: int) -> bool:
        return identical(self.items(), items[start : start + CHUNK])

    def layers(self) -> list[list[Any]]:
        """Its containers by depth, as they were when first asked for."""
        if self._layers is None:
            self._layers = list(self._find_layers())
        return self._layers

    def members(self) -> list[Any]:
        return [*chain.from_iterable(self.layers())]

    def find_shared(self, more_holders: int = 0) -> Sequence[int]:
        """The positions of the members that something else may hold as well."""
        shared, offset = array("l"), 0
        for level, layer in enumerate(self.layers()):
            alone = ALONE + (1 if level else self.holders + more_holders)
            counts = list(map(sys.getrefcount, layer))
            if self.form and not level:  # a weak reference leads to an instance as well
                counts = list(map(add, counts, map(weakref.getweakrefcount, layer)))
            if max(counts, default=0) > alone:
                shared.extend(compress(count(offset), map(alone.__lt__, counts)))
            offset += len(layer)
        self.shared = shared
        return shared

    def misfits(self) -> bool:
        """Whether any item is not of its class, or does not fit its form."""
        items = self.items() if self.form else ()
        return bool(self.form and (set(map(type, items)) != {self.cls} or not self.form.fit(items)))

    def intact(self) -> bool:
        """Whether it has the content, and the very members, that it had when it was hashed."""
        return not self.can_change() or (self.measure() == self.known and self.has_its_members())

    def has_its_members(self) -> bool:
        layers = self.layers()
        return len(layers) == 1 or all(map(identical, self._find_layers(), layers))

    def measure(self) -> str:
        return atoms.digest(self.plain())

    def parts(self) -> Iterable[Any]:
        return atoms.encode(self.plain())

    def _find_layers(self) -> Iterator[list[Any]]:
        layer, depth = self.items(), self.depth
        if self.form:
            yield [*layer]
            layer, depth = self.form.inside(layer, depth)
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
