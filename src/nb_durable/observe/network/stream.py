"""The bytes that one connection sends, for readers that are generators: each yields when it needs more."""

from __future__ import annotations

from collections.abc import Generator
from typing import TypeVar

T = TypeVar("T")
Reads = Generator[None, None, T]

LONGEST_HELD = 1 << 24  # a longer message is not judged by its content


class SentBytes:
    def __init__(self, peer: str) -> None:
        self.peer = peer
        self.unread = bytearray()
        self.requests: list[str | None] = []  # readers add what each changes, in words, or None if it only asks
        self.set_up: list[str] = []  # and the commands that bear on later ones over this connection

    def read(self, count: int) -> Reads[bytes]:
        if not 0 <= count <= LONGEST_HELD:
            raise ValueError("not a length that can be held")
        while len(self.unread) < count:
            yield
        data = bytes(self.unread[:count])
        del self.unread[:count]
        return data

    def read_until(self, end: bytes = b"\r\n") -> Reads[bytes]:
        """Without `end`, which is dropped."""
        searched = 0
        while (found := self.unread.find(end, searched)) < 0:
            if (searched := max(len(self.unread) - len(end), 0)) > LONGEST_HELD:
                raise ValueError("no end in sight")
            yield
        data = bytes(self.unread[:found])
        del self.unread[: found + len(end)]
        return data

    def skip(self, count: int) -> Reads[None]:
        if count < 0:
            raise ValueError("not a length")
        while len(self.unread) < count:
            count -= len(self.unread)
            self.unread.clear()
            yield
        del self.unread[:count]
