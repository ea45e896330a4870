"""The way that one execution has come: the points that it passed, and the checkpoints that lead back to them."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from nb_durable.analysis.points import END, Point
from nb_durable.inside.checkpoints.cursor import Cursor, Passage
from nb_durable.inside.checkpoints.remade import NoCheckpoint
from nb_durable.observe import Command
from nb_durable.runs.records import Checkpointed

_PLACES_KEPT = 16  # for each of so many statements and loops, the last checkpoint is kept


class Trail:
    def __init__(self) -> None:
        self.passages: list[Passage] = []  # outside loops
        self.entered: dict[Point, Passage] = {}  # by `with`
        self.unsafe: dict[Point, str] = {}  # likewise: the name of a manager that cannot be entered again
        self.route: tuple[str, ...] = ()  # to the last checkpoint, and that one
        self._kept: dict[tuple[Point, bool], tuple[str, ...]] = {}  # the last such route, by statement or loop

    def starts(self, here: Passage, loops: list[Cursor], commands: list[Command]) -> list[Passage]:
        """The passages that cannot be skipped, whatever the variables hold. Raises if there can be no checkpoint."""
        starts = []
        for outer in here.point.path[:-1]:
            if outer in self.unsafe:
                raise NoCheckpoint(f"it is not known whether a {self.unsafe[outer]} can be entered again")
            starts += [self.entered[outer]] if isinstance(outer.node, ast.With) else []
        for cursor in loops[:-1] if here.point.block == END else loops:
            if why := cursor.check_producer():
                raise NoCheckpoint(why)
            starts += [cursor.entry] if cursor.producer and cursor.entry else []
        if installs := [index for index, command in enumerate(commands) if command.installs]:
            starts.append(next((each for each in self.passages if each.commands > installs[-1]), here))
        return starts

    def keep(self, point: Point, record: Checkpointed) -> None:
        self._kept[(point.loops or [point])[0], bool(point.loops)] = route_through(record)
        if len(self._kept) > _PLACES_KEPT:
            del self._kept[next(iter(self._kept))]

    def prune(self, loops: Iterable[Cursor]) -> list[str]:
        """Gives the names of the checkpoints that are still needed, and forgets the routes through any others."""
        entries = (cursor.entry for cursor in loops if cursor.entry)
        passages = (*self.passages[-_PLACES_KEPT:], *self.entered.values(), *entries)
        needed = {name for names in (*self._kept.values(), *(each.route for each in passages)) for name in names}
        # With no route, it is unknown whether a write lies on the way.
        self.passages = [
            each if needed.issuperset(each.route) else each._replace(route=(), marks=1) for each in self.passages
        ]
        return sorted(needed)

    def stand_at(self, record: Checkpointed) -> None:
        """That checkpoint has just been made."""
        self.route = route_through(record)
        if not record.in_loop:
            self.passages[-1] = self.passages[-1]._replace(route=self.route, marks=0)


def route_through(record: Checkpointed) -> tuple[str, ...]:
    return (*record.route, record.loop) if record.point else ()
