"""A loop's items, and the three ways of getting past the finished ones."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sized
from functools import partial
from typing import Any

import xxhash

from nb_durable.faults import contained
from nb_durable.inside.value_traits import is_constant
from nb_durable.locality import defines
from nb_durable.state import Scope

_WRAPPERS = (enumerate, zip)


class Items:
    """Numbers in a range, which may have grown since the checkpoint."""

    def __init__(self, iterable: Any) -> None:
        self.done = 0
        self.fault: str | None = None  # of our own, in looking at an item
        self.iterable = iterable
        self.iterator: Iterator[Any] = iter(iterable)

    def __iter__(self) -> Iterator[Any]:
        return self.iterator

    def was_changed(self) -> bool:
        """Whether the iteration changed its item, in a way that would be lost after a resume."""
        return False

    def summary(self) -> str:
        """Equal if the finished items are the same."""
        return f"{self.done} {list(self.iterable[: min(self.done, 2)])}"

    def skip(self, count: int) -> None:
        self.done, self.iterator = len(self.iterable[:count]), iter(self.iterable[count:])

    def unskip(self) -> None:
        self.done, self.iterator = 0, iter(self.iterable)

    def saved(self) -> dict[str, object]:
        return {}

    def restored(self, extra: dict[str, Any]) -> None:
        """The checkpoint has been laid over the variables."""


class StoredItems(Items):
    """A collection. Its iterator is saved with the variables, so it goes on over the restored objects."""

    def summary(self) -> str:
        return str(self.done)

    def skip(self, count: int) -> None:
        self.done = count

    def unskip(self) -> None:
        self.done = 0

    def saved(self) -> dict[str, object]:
        return {"iterator": self.iterator}

    def restored(self, extra: dict[str, Any]) -> None:
        self.iterator = extra.get("iterator") or itertools.islice(self.iterator, self.done, None)


class ProducedItems(Items):
    """What a generator or a data loader gives. It must give the finished items again, and the same ones."""

    def __init__(self, iterable: Any, scope: Scope, *, made_here: bool) -> None:
        """`made_here`: it may hand out objects that the step made, for which a checkpoint would put copies."""
        self._streams = scope.process.seeded_streams()
        super().__init__(iterable)
        self._scope, self._made_here = scope, made_here
        self._hash = xxhash.xxh3_128()
        self._skipped: list[Any] | None = None
        self._last: tuple[object, str] | None = None

    def __iter__(self) -> Iterator[Any]:
        for item in self.iterator:
            token = self._note(item)
            self._last = (item, token) if self._made_here and not is_constant(item) else None
            yield item

    def was_changed(self) -> bool:
        return self._last is not None and self._fingerprint(self._last[0]) != self._last[1]

    def summary(self) -> str:
        return f"{self.done} {self._hash.hexdigest()}"

    def _fingerprint(self, item: object) -> str:
        with contained(lambda fault: setattr(self, "fault", fault)):
            return self._scope.fingerprint(item)
        return "unknown"

    def _note(self, item: object) -> str:
        token = f"{item}," if type(item) is int else self._fingerprint(item)
        self._hash.update(token.encode())
        return token

    def skip(self, count: int) -> None:
        # Items that cannot be had again are held, in case they turn out not to be the recorded ones.
        self._skipped = [] if self.iterator is self.iterable or not defines(type(self.iterable), "__len__") else None
        for item in itertools.islice(self.iterator, count):
            self._note(item)
            self.done += 1
            if self._skipped is not None:
                self._skipped.append(item)

    def unskip(self) -> None:
        self._hash.reset()
        if self._skipped is None:
            self._scope.process.set_streams(self._streams)  # a shuffle must come out as it first did
            super().unskip()
        else:
            self.done, self.iterator = 0, itertools.chain(self._skipped, self.iterator)
        self._skipped = None

    def restored(self, extra: dict[str, Any]) -> None:
        self._skipped = None


def items_of(iterable: Any, scope: Scope, counted: bool, made_here: bool) -> Callable[[], Items]:
    """Chooses the way, and runs none of the user's code. `counted`: the loop's code leaves out a range's length."""
    if type(iterable) is range:
        return partial(Items, iterable)
    if not counted and _is_stored(iterable):
        return partial(StoredItems, iterable)
    return partial(ProducedItems, iterable, scope, made_here=made_here)


def _is_stored(iterable: Any) -> bool:
    if isinstance(iterable, _WRAPPERS):
        return all(_is_stored(part) for part in iterable.__reduce__()[1] if isinstance(part, Iterator))
    kind = type(iterable)
    if kind.__module__ == "builtins":
        return isinstance(iterable, Sized) or hasattr(kind, "__length_hint__")
    return kind.__name__ == "ndarray"
