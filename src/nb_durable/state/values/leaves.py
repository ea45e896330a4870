"""The large things at the ends of an object graph. Each is hashed and stored whole, at the speed of C."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from threading import RLock
from typing import Any
from weakref import WeakValueDictionary

import xxhash

from nb_durable.host.threads import start_helper
from nb_durable.state.values import atoms

# A buffer or a text of this many bytes is worth remembering the digest of.
LARGE = 1 << 16
_WORTH_A_THREAD = 8 << 20
# The storages and `array.array`s last described, by address, for the tensors that borrow their memory.
LENDERS: WeakValueDictionary[int, Any] = WeakValueDictionary()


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
        if self.size < _WORTH_A_THREAD:
            return xxhash.xxh3_128_hexdigest(self.buffer)
        # One core cannot read memory as fast as it can hash.
        view, half = memoryview(self.buffer).cast("B"), self.size // 2
        first, second, rest, busy = xxhash.xxh3_128(), xxhash.xxh3_128(), [view[half:]], RLock()

        def hash_the_rest() -> None:
            with busy:
                if rest:
                    second.update(rest[0])
                    rest.clear()

        start_helper(hash_the_rest)
        first.update(view[:half])
        hash_the_rest()  # waits for the helper, or does its work if it has not begun
        return xxhash.xxh3_128_hexdigest(first.digest() + second.digest())

    def parts(self) -> Iterable[Any]:
        return [memoryview(self.buffer)]

    def into(self, target: Data) -> None:
        """Undoing a restore fills an object with its own buffer, which has not been written to yet."""

    def read(self) -> Any:
        return self.buffer


class LazyBytes(Leaf):
    """Bytes that are made on demand from something that cannot change, and not kept. Received like a Data."""

    __slots__ = ("produce",)

    def __init__(self, produce: Callable[[], Any]) -> None:
        self.produce, self.known = produce, None

    def measure(self) -> str:
        return xxhash.xxh3_128_hexdigest(self.produce())

    def parts(self) -> Iterable[Any]:
        return [self.produce()]

    def send(self, write: Callable[[bytes], object]) -> None:
        """As for `Data.into`, there is nothing to undo."""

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
