"""Where one execution of a loop stands."""

from __future__ import annotations

import ast
import operator
import sys
from collections.abc import Iterator
from itertools import chain, compress, repeat
from typing import Any, NamedTuple

from nb_durable.analysis.points import Point
from nb_durable.inside.checkpoints import frames, layouts
from nb_durable.inside.checkpoints.producer import Producer
from nb_durable.inside.context import CallContext

_EMPTY: dict[type, type] = {ast.ListComp: list, ast.SetComp: set, ast.DictComp: dict}


class Passage(NamedTuple):
    """Execution passed a point. A checkpoint may have a later execution come this far by itself."""

    order: int
    point: Point
    laps: list[int]  # of the loops around it
    route: tuple[str, ...]  # the checkpoints that lead as near to it as any do
    work: float  # the step's seconds so far
    marks: int  # the undeclared writes since the last of those checkpoints
    commands: int


class Cursor:
    """It holds no iterator of the user's, which must end, and close its bar, as soon as the loop is left."""

    def __init__(self, context: CallContext, point: Point) -> None:
        self._context, self._namespace, self.point = context, context.session.namespace, point
        self.entry: Passage | None = None
        self.total: int | None = None
        self.explicit, self.every = False, 0
        self.layout: layouts.Layout | None = None
        self.producer: Producer | None = None
        self.made: Any = None if hasattr(point.node, "body") else _EMPTY[type(point.node.value)]()  # a comprehension's
        self.items: Iterator[Any] = iter(())  # likewise
        self.asked_at = -1  # likewise: `taken` as its last batch began
        self.saved_at = 0  # `taken` at its last checkpoint
        self.has_checkpoint = self.went_on = self.is_rejoining = False
        self._has_bar = False
        self._counted = 0
        self._countdown: Iterator[Any] = iter(())

    @property
    def taken(self) -> int:
        return self._counted - operator.length_hint(self._countdown)

    def lap(self) -> None:
        """A `while` is about to test its condition."""
        self._counted += 1

    def look_at(self, iterable: Any) -> None:
        self._take(self._wrapping(iterable))
        if not self.layout:
            self.producer = Producer(self._context, self.point)

    def _wrapping(self, iterable: Any) -> layouts.Wrapping:
        named = {id(self._namespace.get(name)): name for name in self.point.head_names}
        inner, is_new = frames.layout_of(self.point, self._namespace), isinstance(self.point.head.iter, ast.Call)
        return layouts.Wrapping(self._namespace, iterable, named, inner, is_new=is_new)

    def _take(self, wrapping: layouts.Wrapping) -> None:
        self.layout, self.total, self._has_bar = wrapping.layout, wrapping.total or None, wrapping.has_bar
        if (explicit := wrapping.explicit) is not None:
            explicit.is_taken, explicit.total, explicit.has_bar = True, self.total, self._has_bar
            self.explicit, self.every = True, explicit.every or 0

    def evaluate_head(self) -> Any:
        """The loop's iterable, once more."""
        iterable = eval(ast.unparse(self.point.head.iter), self._namespace)
        self._take(self._wrapping(iterable))
        return iterable

    def check_producer(self) -> str | None:
        """Why its items must not be asked for again."""
        if self.producer and not self.producer.obstacle:
            self.producer.check_sources()
        return self.producer.obstacle if self.producer else None

    def counting(self, iterator: Iterator[Any], taken: int = 0) -> Iterator[Any]:
        """The same items, counted with no Python code in between."""
        if self.producer:
            iterator = self.producer.watching(iterator)
        if type(iterator) is type(iter(range(0))):
            self._countdown = iterator
        else:
            self._countdown = repeat(True, sys.maxsize)
            iterator = compress(iterator, self._countdown)
        self._counted = taken + operator.length_hint(self._countdown)
        return iterator

    def state(self, *, with_items: bool) -> dict[str, Any]:
        """For a checkpoint."""
        return {
            "taken": self.taken,
            "facts": (self.total, self.explicit, self.every, self._has_bar),
            "layout": layouts.to_save(self.layout) if self.layout and with_items else None,
            "made": self.made,
        }

    def restore(self, state: dict[str, Any], *, midway: bool) -> None:
        """`midway`: the iteration of the last item taken is under way."""
        self.total, self.explicit, self.every, self._has_bar = state["facts"]
        self.layout, self.made = state["layout"], state["made"]
        self._counted = self.saved_at = state["taken"]
        self._countdown, self.is_rejoining = iter(()), midway
        self.has_checkpoint = self.went_on = True

    def rest(self, iterator: Iterator[Any] | None = None) -> Iterator[Any]:
        """What the restored loop has yet to iterate over. `iterator`: one that is past the items taken."""
        if iterator is None and self.layout:
            iterator = layouts.rest_of(self.layout, self.taken, self.total, self._namespace, has_bar=self._has_bar)
        rest = self.counting(iter(()) if iterator is None else iterator, self.taken)
        if not self.is_rejoining or self.made is not None:
            return rest
        return chain([eval(ast.unparse(self.point.head.target), self._namespace)], rest)
