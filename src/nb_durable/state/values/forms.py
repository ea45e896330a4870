"""Forms: how a whole run of instances of one class is turned into plain data and back, with no loop in Python."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from itertools import chain, repeat
from typing import Any


class InstanceForm:
    """Instances that are nothing but their dict. A subclass is stored by name, and is never instantiated."""

    @staticmethod
    def fit(items: Sequence[Any]) -> bool:
        """Whether these, all of one class, can be turned into plain data."""
        return True

    @staticmethod
    def plain(items: Sequence[Any]) -> Sequence[Any]:
        return tuple(map(vars, items))

    @staticmethod
    def build(cls: Any, plain: Sequence[Any]) -> list[Any]:
        items: list[Any] = list(map(object.__new__, repeat(cls, len(plain))))
        deque(map(object.__setattr__, items, repeat("__dict__"), plain), 0)
        return items

    @staticmethod
    def inside(items: Sequence[Any], depth: int) -> tuple[Sequence[Any], int]:
        """What they themselves hold and how deep that goes, given how deep their plain data goes."""
        return tuple(map(vars, items)), depth

    @staticmethod
    def can_change(depth: int) -> bool:
        return True

    @staticmethod
    def content(item: Any) -> Any:
        return vars(item)

    @staticmethod
    def fill(item: Any, content: Any) -> None:
        object.__setattr__(item, "__dict__", content)


class TupleForm(InstanceForm):
    """Named tuples."""

    @staticmethod
    def plain(items: Sequence[Any]) -> Sequence[Any]:
        return tuple(map(tuple, map(tuple.__iter__, items)))

    @staticmethod
    def build(cls: Any, plain: Sequence[Any]) -> list[Any]:
        return list(map(tuple.__new__, repeat(cls), plain))

    @staticmethod
    def inside(items: Sequence[Any], depth: int) -> tuple[Sequence[Any], int]:
        return [*chain.from_iterable(map(tuple.__iter__, items))] if depth else (), depth - 1

    @staticmethod
    def can_change(depth: int) -> bool:
        return depth > 0

    @staticmethod
    def content(item: Any) -> Any:
        return None

    @staticmethod
    def fill(item: Any, content: Any) -> None:
        pass


# Classes are added as they are met.
FORMS: dict[type, type[InstanceForm]] = {}
