"""The stored form of a saving walk: its rows, with each leaf replaced by where its bytes went."""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import IO, TYPE_CHECKING, Any, Protocol

from nb_durable.state.graph.node import Node
from nb_durable.state.values import atoms
from nb_durable.state.values.chunks import ItemChunk
from nb_durable.state.values.leaves import LARGE, Data, LazyBytes, Leaf

if TYPE_CHECKING:
    from nb_durable.state.graph.memo import Memo

NEW = "+"
LEAVES = ("data", "chunk", "packed")
# Small leaves are stored together, this many bytes at a time.
_PACK = 4 << 20
# Up to this many bytes are kept in the manifest itself.
_INLINE = 16 << 10


class BlobSink(Protocol):
    def put(self, parts: Iterable[Any]) -> str: ...


class BlobSource(Protocol):
    def size(self, ref: str) -> int: ...
    def get(self, ref: str) -> bytes: ...
    def open(self, ref: str) -> IO[bytes]: ...
    def read_into(self, ref: str, out: memoryview, *, held: bool = False) -> None: ...
    def check(self, ref: str, held: memoryview | None = None) -> None: ...


class _Packer:
    """A leaf's location is a blob's ref, or (pack, offset, size)."""

    def __init__(self, sink: BlobSink | None) -> None:
        self.sink, self.open = sink, bytearray()
        self.packs: list[str | bytes] = []

    def add(self, leaf: Leaf) -> Any:
        parts = list(leaf.parts())
        size = sum(memoryview(part).nbytes for part in parts)
        if self.sink is not None and size >= LARGE:
            return self.sink.put(parts)
        location = len(self.packs), len(self.open), size
        for part in parts:
            self.open += part
        if len(self.open) >= _PACK:
            self.close()
        return location

    def close(self) -> None:
        data, self.open = bytes(self.open), bytearray()
        self.packs.append(self.sink.put([data]) if self.sink is not None and len(data) > _INLINE else data)


def write(head: object, nodes: Sequence[Node | None], sink: BlobSink | None) -> bytes:
    """Without a sink, everything is in the result. A node that nothing needs is None."""
    packer = _Packer(sink)
    rows: list[Any] = []
    for node in nodes:
        if node is None or not isinstance(leaf := node.shape, Leaf):
            rows.append(node and node.row)
        elif isinstance(leaf, Data | LazyBytes):
            rows.append(("data", leaf.digest(), packer.add(leaf), None))
        elif isinstance(leaf, ItemChunk):
            rows.append(("chunk", leaf.digest(), packer.add(leaf), (leaf.depth, *node.row[2])))
        else:
            rows.append(("packed", leaf.digest(), packer.add(leaf), None))
    packer.close()
    pieces = atoms.encode((head, rows, packer.packs))
    if sink is not None and sum(map(len, pieces)) > 2 * _INLINE:
        pieces = atoms.encode(sink.put(pieces))
    return b"".join(pieces)


class Table:
    """A manifest that is being restored."""

    def __init__(self, content: Any, source: Any, memo: Memo | None) -> None:
        """`content` is a decoded manifest."""
        self.head, self.rows, self._packs = atoms.decode(source.open(content)) if isinstance(content, str) else content
        self.source: BlobSource = source
        self.memo = memo
        # Once this is a list, writes to buffers are only prepared, and put here.
        self.deferred: list[Callable[[], Any]] | None = None
        if memo and memo.frozen:
            memo.frozen = {row[1]: memo.frozen[row[1]] for row in self.rows if row and row[1] in memo.frozen}
        self._open_packs: dict[int, bytes] = {}
        self._uses = Counter(row[2][0] for row in self.rows if row and row[0] in LEAVES and type(row[2]) is tuple)

    def small(self, location: tuple[int, int, int]) -> memoryview:
        number, offset, size = location
        pack = self._open_packs.get(number, self._packs[number])
        self._open_packs[number] = pack = self.source.get(pack) if isinstance(pack, str) else pack
        self._uses[number] -= 1
        if not self._uses[number]:
            del self._open_packs[number]
        return memoryview(pack)[offset : offset + size]

    def plain(self, location: Any) -> Any:
        return atoms.decode(
            self.source.open(location) if isinstance(location, str) else io.BytesIO(self.small(location))
        )


class StoredData:
    """What `make` and `fill` receive in place of a Data."""

    def __init__(self, table: Table, digest: str, location: Any) -> None:
        self._table, self._digest, self._location = table, digest, location

    def into(self, target: Data) -> None:
        """Write the bytes to `target`. An older object's memory cannot be put back, so that write comes last."""
        table, location = self._table, self._location
        source, memo, digest = table.source, table.memo, self._digest  # the table holds `write`, which must not hold it
        out, held = (
            memoryview(target.buffer).cast("B") if target.size else memoryview(bytearray()),
            table.deferred is not None,
        )
        small = None if isinstance(location, str) else table.small(location)
        if held and small is None:
            source.check(location, out)

        def write() -> None:
            if small is None:
                source.read_into(location, out, held=held)
            else:
                out[:] = small
            if memo:
                if held:
                    memo.forget_data(target)
                memo.data(target).known = digest

        if table.deferred is None:
            write()
        else:
            table.deferred.append(write)

    def send(self, write: Callable[[bytes], object]) -> None:
        """As `into`, for memory that is not this process's to address, such as a GPU's."""
        action = partial(write, self.read())
        if self._table.deferred is None:
            action()
        else:
            self._table.deferred.append(action)

    def frozen(self, build: Callable[[StoredData], Any]) -> Any:
        """What `build` makes of it, which can never change, and so may be what an earlier restore made."""
        built = self._table.memo.frozen if self._table.memo else {}
        if self._digest not in built:
            built[self._digest] = build(self)
        return built[self._digest]

    def read(self) -> bytes:
        location = self._location
        return self._table.source.get(location) if isinstance(location, str) else bytes(self._table.small(location))
