"""Digests of large things, kept for as long as no code has run. Ten replayed steps hash a value once, or never."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nb_durable.state.describers.dispatch import form_of
from nb_durable.state.values.chunks import ItemChunk
from nb_durable.state.values.leaves import Data, Packed
from nb_durable.state.values.shape import Shape


class Memo:
    """Each entry holds its object, so an id or an address cannot come to mean another.

    No code runs between replays to clear it, so each replay must drop the entries that no variable leads to any more.
    """

    def __init__(self) -> None:
        self._data: dict[tuple[int, int], Data] = {}
        self._texts: dict[int, Packed] = {}
        self._containers: dict[int, tuple[object, Shape, dict[int, ItemChunk]]] = {}
        self._restored: dict[int, tuple[object, dict[int, ItemChunk]]] = {}
        self._met: dict[str, set[object]] = {}  # the keys of the leaves in each segment, when it was last walked
        # What the last restore built that cannot change, by digest: the next may well need the same.
        self.frozen: dict[str, Any] = {}

    def clear(self) -> None:
        for entries in (self._data, self._texts, self._containers, self._restored, self._met, self.frozen):
            entries.clear()

    def holds_any(self) -> bool:
        return any((self._data, self._texts, self._containers, self._restored))

    def data(self, data: Data) -> Data:
        return data if data.address is None else self._data.setdefault((data.address, data.size), data)

    def text(self, text: object) -> Packed:
        return self._texts.setdefault(id(text), Packed(text))

    def shape(self, obj: object) -> Shape | None:
        entry = self._containers.get(id(obj))
        return entry and entry[1]

    def chunks(self, obj: object, shape: Shape, items: Sequence[Any]) -> dict[int, ItemChunk]:
        """The chunks of a large container that are known already, by their start."""
        if restored := self._restored.pop(id(obj), None):
            chunks = {}
            for start, loaded in restored[1].items():
                if loaded.form and loaded.form is not form_of(loaded.cls):
                    continue  # its class has been changed since it was recorded
                chunks[start] = chunk = ItemChunk(items, start, 1 + shape.holds, loaded.depth, loaded.cls, loaded.form)
                chunk.known, chunk.shared = loaded.known, loaded.shared
            self.keep(obj, shape, chunks)
        entry = self._containers.get(id(obj))
        return entry[2] if entry and entry[1] is shape else {}

    def keep(self, obj: object, shape: Shape, chunks: dict[int, ItemChunk]) -> None:
        self._containers[id(obj)] = obj, shape, chunks

    def keep_restored(self, obj: object, chunks: dict[int, ItemChunk]) -> None:
        self._restored[id(obj)] = obj, chunks

    def retain(self, objects: Iterable[Any]) -> None:
        """Forget all but these."""
        kept = set(map(_key, objects))
        tables: tuple[dict[Any, Any], ...] = self._data, self._texts, self._containers, self._restored
        for entries in tables:
            for key in entries.keys() - kept:
                del entries[key]

    def forget_copies(self, leaves: Mapping[str, Iterable[Any]]) -> None:
        """Given each segment's leaves. One that is not met again was a copy, made only to describe its value."""
        met = {segment: set(map(_key, each)) for segment, each in leaves.items()}
        earlier: set[Any] = set().union(*(self._met.get(segment, ()) for segment in met))
        for key in earlier.difference(*met.values()):
            self._data.pop(key, None)
            self._texts.pop(key, None)
        self._met |= met

    def forget_containers(self) -> None:
        self._containers.clear()
        self._restored.clear()

    def forget_data(self, changed: Data) -> None:
        start = changed.address or 0
        for address, size in list(self._data):
            if changed.address is None or (address < start + changed.size and start < address + size):
                del self._data[address, size]


def _key(obj: object) -> object:
    return (obj.address, obj.size) if type(obj) is Data else id(obj)
