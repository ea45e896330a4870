"""Numbers the identical calls and writes of one execution, so that the next execution finds each of them again."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar

from nb_durable.runs.recording import Deferred

Slot = tuple[str, int]  # a digest of what is called with what, and how many such came before


class CallScope:
    """What happens inside one recorded call or write, and must happen again when that is replayed."""

    __slots__ = ("context", "deferred", "key", "outer", "over", "overdrawn", "slots", "stopped")

    def __init__(self, context: object, key: str) -> None:
        self.context, self.key, self.outer = context, key, current_scope.get()
        self.slots: set[Slot] = set()
        self.deferred: list[Deferred] = []
        self.over = False  # it was given up on, although its thread may run on
        self.overdrawn = False  # it has spent once since something else passed the budget
        self.stopped = False  # a DurableStop was raised in it, so whatever it returns is no result


current_scope: ContextVar[CallScope | None] = ContextVar("nb_durable_call_scope", default=None)


def scopes() -> Iterator[CallScope]:
    """Those around the caller, from the inside out."""
    call_scope = current_scope.get()
    while call_scope:
        yield call_scope
        call_scope = call_scope.outer


class CallCounter:
    """One that raised gives its number to the next identical one, and with it the numbers of what it did inside."""

    def __init__(self, above: Sequence[CallCounter] = ()) -> None:
        self.counts: dict[str, int] = {}
        self._free: dict[str, set[int]] = {}
        self._inside: dict[Slot, list[Slot]] = {}
        self._above = above  # plain cells count on from the plain cells above them
        self._lock = threading.RLock()

    def take(self, what: str, reserved: Callable[[Slot], bool] | None = None) -> Slot:
        with self._lock:
            slot = self._next(what)
            if reserved:
                passed = []
                while reserved(slot):
                    passed.append(slot)
                    slot = self._next(what)
                self.release(passed)
            if slot in self._inside:
                self.release(self._inside.pop(slot))
        if call_scope := current_scope.get():
            call_scope.slots.add(slot)
        return slot

    def claim(self, slots: Iterable[Slot]) -> None:
        """Count these very numbers."""
        call_scope = current_scope.get()
        with self._lock:
            for what, number in slots:
                count = self._count(what)
                self.release((what, passed) for passed in range(count, number))
                self._free.get(what, set()).discard(number)
                self.counts[what] = max(count, number + 1)
                if call_scope:
                    call_scope.slots.add((what, number))

    def release(self, slots: Iterable[Slot]) -> None:
        call_scope = current_scope.get()
        with self._lock:
            for what, number in slots:
                self._free.setdefault(what, set()).add(number)
                if call_scope:
                    call_scope.slots.discard((what, number))

    def give_up(self, slot: Slot, inside: Iterable[Slot] = ()) -> None:
        with self._lock:
            self._inside[slot] = list(inside)
            self.release([slot])

    def snapshot(self) -> dict[str, int]:
        with self._lock:
            counts = dict(self.counts)
            for what, free in self._free.items():
                while counts[what] - 1 in free:
                    counts[what] -= 1
            return counts

    def restore(self, counts: dict[str, int]) -> None:
        with self._lock:
            self.counts.update(counts)
            self._free = {what: free for what, free in self._free.items() if what not in counts}

    def _next(self, what: str) -> Slot:
        if free := self._free.get(what):
            free.remove(number := min(free))
        else:
            number = self._count(what)
            self.counts[what] = number + 1
        return what, number

    def _count(self, what: str) -> int:
        if what in self.counts or not self._above:
            return self.counts.get(what, 0)
        return max(counter.counts.get(what, 0) for counter in self._above)
