"""The variables that a checkpoint cannot hold: connections, files, generators, bars. Their code executes again.

The statements that are skipped may only have used them. So each must come back as the checkpoint saw it, apart from a
plain file, which is moved to its position, and an iterator that the loop itself moves on.
"""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Callable, Collection
from contextlib import ExitStack
from itertools import pairwise
from typing import Any

from nb_durable.analysis import Code
from nb_durable.analysis.points import END, Point
from nb_durable.analysis.usage import globals_behind
from nb_durable.inside.checkpoints import bars
from nb_durable.inside.checkpoints.cursor import Cursor, Passage
from nb_durable.inside.checkpoints.pace import ENOUGH_WORK
from nb_durable.observe.files.open_files import files_behind
from nb_durable.state import LiveValue, Reading, Scope, Unrestorable

_CSV_WRITER = type(csv.writer(io.StringIO()))


class NoCheckpoint(Exception):
    """Its text says why."""


class Remade:
    """For one checkpoint. `start` is the last passage that a later execution must reach by executing."""

    def __init__(self, scope: Scope, analyse: Callable[[str], Code], point: Point) -> None:
        self._scope, self._namespace, self._analyse, self._point = scope, scope.namespace, analyse, point
        self.facts: dict[str, dict[str, Any]] = {}  # by name
        self.starts: list[Passage] = []

    def add(
        self,
        live: dict[str, str],
        changed: Collection[str],
        reading: Reading,
        trail: list[Passage],
        loops: list[Cursor],
    ) -> None:
        """`live`: what each name holds that cannot be saved. `trail`: the points passed outside loops."""
        namespace = self._namespace
        live = {name: what for name, what in live.items() if name in namespace and not self._is_rebound_next(name)}
        values = {name: LiveValue(namespace, namespace[name]) for name in live}
        # A restore would give these variables copies, while the live value held the objects themselves.
        if parts := {part for value in values.values() for part in value.changeable_parts(reading.reach)}:
            others = {
                name: LiveValue(namespace, namespace[name]) for name in (changed & namespace.keys()) - live.keys()
            }
            shares = {name: value.changeable_parts(reading.reach) for name, value in others.items()}
            while name := next((name for name in shares if shares[name] & parts), None):
                parts |= shares.pop(name)
                values[name], live[name] = others[name], f"part of `{next(iter(live))}`"
        live |= {name: "a bar" for name in changed if bars.is_open_bar(namespace.get(name))}
        for name, what in live.items():
            if not self._is_rebound_next(name):
                self._add(name, what, values.get(name), trail, loops)

    def _is_rebound_next(self, name: str) -> bool:
        """The iteration that is about to begin binds it before any use."""
        loop = self._point.parent
        if not (loop and loop.is_loop and self._point is loop.blocks["body"][0]):
            return False
        body = self._analyse(loop.body_source)
        return name in body.binds and name not in globals_behind(body.reads, self._namespace)

    def _add(self, name: str, what: str, value: LiveValue | None, trail: list[Passage], loops: list[Cursor]) -> None:
        refusal = NoCheckpoint(f"`{name}` is {what}, which cannot be saved (add `--drop {name}` if it need not be)")
        held = self._namespace[name]
        is_bar = bars.is_bar(held)
        files = [] if is_bar or not value else _plain_files(value)
        opaque = [each for each in (value.opaque if value else ()) if not (files and type(each) is _CSV_WRITER)]
        moves = not is_bar and bool(opaque or (hasattr(type(held), "__next__") and not files))

        def uses(code: Code) -> bool:
            return name in globals_behind(code.mentions | code.binds, self._namespace)

        def may_move(code: Code) -> bool:
            unseen = value and value.may_be_moved_by(code.attributes | set(map(str.lower, code.words)))
            return uses(code) and bool(moves or unseen)

        # The outermost loop that leaves it alone; those outside that one make it anew.
        is_over = self._point.block == END
        for cursor in loops:
            whole = self._analyse(cursor.point.own_source)
            feeds = cursor.producer and not (is_over and cursor is loops[-1])
            body, is_heads = self._analyse(cursor.point.body_source), name in cursor.point.head_binds
            if name not in (body if is_heads else whole).binds and not may_move(body if feeds else whole):
                self.starts += [cursor.entry] if cursor.entry and (is_heads or cursor is not loops[0]) else []
                break
        else:
            if loops:
                raise refusal
        is_feeder = moves and any(cursor.producer for cursor in loops)
        if is_feeder and is_over and loops[-1].producer:
            raise refusal
        start = None
        for before, after in pairwise(trail):
            code = self._analyse(before.point.own_source)
            is_quick = after.work - before.work < ENOUGH_WORK and not after.marks and not before.point.is_loop
            if name in code.binds or may_move(code) or (uses(code) and (is_quick or not start)):
                start = after
        if not (start or is_feeder or is_bar or files or self.starts):
            raise refusal
        self.starts += [start] if start else []
        self.facts[name] = {"what": what}
        if is_bar:
            self.facts[name]["done"] = held.n
        elif value and not is_feeder:
            if opaque and files:  # text that some reader has iterated: where it stands cannot be told, or set
                self.starts += trail[-1:]
                if loops:
                    raise refusal
            self.facts[name] |= {"positions": [_position(file) for file in files], "token": value.token(self._scope)}


def open_for_writing(namespace: dict[str, Any], names: Collection[str]) -> list[Any]:
    """The plain files that these variables write to."""
    values = (LiveValue(namespace, namespace[name]) for name in names if name in namespace)
    return [file for value in values for file in _plain_files(value) if file.writable()]


def bring_into_line(scope: Scope, facts: dict[str, dict[str, Any]], undo: ExitStack) -> None:
    """The variables have been made again. Move their files, or raise Unrestorable if one is not as it was."""
    namespace = scope.namespace
    for name, known in facts.items():
        if name not in namespace:
            raise Unrestorable(f"`{name}` was not made again")
        files = _plain_files(LiveValue(namespace, namespace[name])) if known.get("positions") else []
        for file, position in zip(files, known.get("positions", ()), strict=False):
            if position is not None:
                undo.callback(file.seek, file.tell())
                file.seek(position)
            file.flush()
    for name, known in facts.items():
        if "token" in known and LiveValue(namespace, namespace[name]).token(scope) != known["token"]:
            raise Unrestorable(f"`{name}` is {known['what']}, and has changed since it was made")


def _plain_files(value: LiveValue) -> list[Any]:
    found = []
    for file in (file for handle in value.handles for file in files_behind(handle)):
        raw = getattr(buffer := getattr(file, "buffer", file), "raw", buffer)
        if type(raw) is io.FileIO and not raw.closed and not isinstance(raw.name, int) and os.path.isfile(raw.name):
            found.append(file)
    return found


def _position(file: Any) -> int | None:
    """None for a file that is appended to, and for text that is being iterated."""
    try:
        return None if "a" in file.mode else int(file.tell())
    except OSError:
        return None
