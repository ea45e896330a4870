"""One object in a walk."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from nb_durable.state.values.chunks import ItemChunk

Ref = list[Any]
# The segment of what lies behind a shape's key is its root's segment with this before the name.
BEHIND = "~"


class Node:
    """One object in a walk. `ref` is its place, and `key_row` its row for fingerprints if its shape has a key."""

    __slots__ = ("chunks", "is_direct", "key_row", "obj", "owner", "ref", "row", "shape", "temporary")

    def __init__(self, obj: Any, shape: Any, ref: Ref, temporary: bool, owner: Node | None, is_direct: bool) -> None:
        self.obj, self.shape, self.ref = obj, shape, ref
        # It was made to describe its parent, so it has no identity of its own to keep.
        self.temporary = temporary
        # The nearest object of a library's on the way to it, and whether it is one of that object's own parts.
        self.owner, self.is_direct = owner, is_direct
        self.row: Any = None
        self.key_row: Any = None
        self.chunks: dict[int, Node] | None = None

    def can_change(self) -> bool:
        """Whether code can change it in place."""
        if type(self.obj) is ItemChunk:
            return self.obj.can_change()
        return bool(getattr(self.shape, "fill", None)) and not self.temporary

    def refs(self) -> Iterator[Ref]:
        """The places that it leads to."""
        if self.row is not None:
            yield from (each for part in self.row[2:] for each in part if type(each) is list and len(each) > 1)
