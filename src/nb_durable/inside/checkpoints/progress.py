"""Follows one try of a step's body from point to point: makes its checkpoints, and skips to one when it goes on.

The methods under "What the cell calls" are called by the code that `instrument.py` writes.
"""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import count, islice
from typing import Any

from nb_durable.analysis.points import END, ENTRY, Point, Points
from nb_durable.errors import DurableStop, Problem
from nb_durable.faults import contained
from nb_durable.inside.checkpoints.cursor import Cursor, Passage
from nb_durable.inside.checkpoints.instrument import PROGRESS
from nb_durable.inside.checkpoints.loop import loop as explicit_loop
from nb_durable.inside.checkpoints.managers import can_enter_again
from nb_durable.inside.checkpoints.pace import Pace
from nb_durable.inside.checkpoints.producer import BeforeHead, Producer
from nb_durable.inside.checkpoints.remade import NoCheckpoint
from nb_durable.inside.checkpoints.resuming import Resumer, Route
from nb_durable.inside.checkpoints.saving import UNCOMMITTED, Host, Saver
from nb_durable.inside.checkpoints.trail import Trail, route_through
from nb_durable.inside.context import CallContext
from nb_durable.journal import NoRoom
from nb_durable.runs import records
from nb_durable.session import clock
from nb_durable.state import Unrestorable
from nb_durable.units import age

_ENDINGS = 8  # so many explicit loops get a checkpoint at their end, whatever it costs
_ENTRY_SHARE, _ENTRY_ALLOWANCE = 0.01, 0.001  # of the work, and seconds more, for following inner loops
_BATCH = 4096
_NONE_MADE = "the loop makes no checkpoints: "


class Progress:
    def __init__(self, context: CallContext, points: Points, host: Host, route: Route | None) -> None:
        assert context.start and context.start.body
        self._context, self._points, self._host, self._watch = context, points, host, context.start.body
        self._quiet = context.session.observer.quiet
        self.pace, self.saved = Pace(), 0.0  # the seconds that going on has saved
        self.skipping: Point | None = None  # to this point
        self.watched = {loop.id: True for loop in points.loops}  # not so an inner loop that is entered too often
        self._resumer = Resumer(context, route, host) if route else None
        self.has_arrived = False  # at the end of its route
        self._cursors: dict[Point, Cursor] = {}
        self._trail, self._order = Trail(), count()
        self._entering, self._endings = 0.0, 0
        self._before_head = BeforeHead({}, {})  # of the loop in which the next hop starts

    @contextmanager
    def following(self) -> Iterator[None]:
        vars(builtins)[PROGRESS], self._context.on_explicit_loop = self, self._watch_all
        try:
            yield
        finally:
            self._context.on_explicit_loop = None
            del vars(builtins)[PROGRESS]
            self.pace.close()
            self._cursors.clear()
            vars(self).pop("_saver", None)  # it holds the user's values
            if self._resumer:
                self._resumer.close()

    # What the cell calls

    def reach(self, name: str) -> bool:
        """Whether the statements after this point are to execute."""
        __tracebackhide__ = True
        point = self._points.by_id[name]
        if not self.skipping:
            self._pass(point)
        elif point is self.skipping:
            self.skipping = None
            if not point.loops:
                self._trail.passages.append(self._passage(point))
        if self._resumer and not self.skipping and point.is_loop and point.head:
            self._look_before_head(point)
        return not self.skipping or point in self.skipping.path

    def leads_into(self, name: str) -> bool:
        """An `if` that is skipped into takes the branch that it took."""
        assert self.skipping
        path = self.skipping.path
        return path[path.index(self._points.by_id[name]) + 1].block == "body"

    def manager(self, name: str, manager: object) -> object:
        if not can_enter_again(manager):
            self._trail.unsafe[self._points.by_id[name]] = type(manager).__name__
        return manager

    def begin(self, name: str) -> None:
        if not self.skipping:
            self._open(self._points.by_id[name])

    def lap(self, name: str) -> bool:
        """Whether a `while` goes into its body with no test."""
        if not self.skipping and (cursor := self._cursors.get(self._points.by_id[name])):
            cursor.lap()
        return bool(self.skipping)

    def enter(self, name: str, iterable: Any) -> Any:
        """Gives what the loop is to iterate over."""
        __tracebackhide__ = True
        loop, began = self._points.by_id[name], clock.now()
        cursor = Cursor(self._context, loop)
        with self._quiet(), contained(self._context.notes.add):
            cursor.look_at(iterable)
        if not (cursor.layout or cursor.producer):  # looking failed, so it runs with no checkpoints
            self._cursors.pop(loop, None)
            return iterable.iterable if type(iterable) is explicit_loop else iterable
        if not self._open(loop, cursor):
            return iterable
        self._entering += (clock.now() - began) * bool(loop.loops)
        try:
            iterator = iter(iterable)
        except Exception:  # the cell's own attempt will raise it, with no frame of ours
            del self._cursors[loop]
            if cursor.made is not None:
                raise
            return iterable
        items = self._go_on_in(cursor, iterator) if self._is_start(loop.blocks[ENTRY][0]) else cursor.counting(iterator)
        if cursor.made is not None:
            cursor.items = items
        return items

    def rejoin(self, name: str) -> Iterator[Any]:
        """In place of `enter`, for a loop that is skipped into."""
        cursor = self._cursors[self._points.by_id[name]]
        return self._rest(cursor, None)

    def has_more(self, name: str) -> bool:
        __tracebackhide__ = True
        cursor = self._cursors[loop := self._points.by_id[name]]
        if cursor.taken == cursor.asked_at:
            return False
        if cursor.asked_at >= 0:
            self._pass(loop.blocks["body"][0])
        elif not self._resumer:
            self._checkpoint_before_appends(loop.blocks["body"][0], [cursor])
        cursor.asked_at = cursor.taken
        return True

    def batch(self, name: str) -> Iterator[Any]:
        """One of a comprehension's items or, while it is hot, as many as come before the flag goes up."""
        items = self._cursors[self._points.by_id[name]].items
        if not self.pace.is_hot:
            return islice(items, 1)
        self.pace.gate[:] = [items] * _BATCH
        return map(next, self.pace.gate)

    def filler(self, name: str) -> Any:
        """Adds a batch to what the comprehension has made."""
        made: Any = self._cursors[self._points.by_id[name]].made
        return made.extend if isinstance(made, list) else made.update

    def result(self, name: str) -> Any:
        self.pace.gate.clear()
        return self._cursors.pop(self._points.by_id[name]).made

    # Following

    def _open(self, loop: Point, cursor: Cursor | None = None) -> bool:
        cursor = cursor or Cursor(self._context, loop)
        self._cursors.pop(loop, None)
        too_often = self._entering > _ENTRY_ALLOWANCE + _ENTRY_SHARE * self.pace.work
        if loop.loops and not (cursor.explicit or self._resumer) and too_often:
            self.watched[loop.id] = False
            return False
        if all(outer in self._cursors for outer in loop.loops):
            cursor.entry = self._passage(loop.blocks[ENTRY][0])
            self._cursors[loop] = cursor
            if cursor.every:
                self.pace.wake()
        return loop in self._cursors

    def _watch_all(self) -> None:
        self.watched.update(dict.fromkeys(self.watched, True))

    def _laps(self, point: Point) -> list[int]:
        return [self._cursors[loop].taken for loop in point.loops if point.block != ENTRY or loop is not point.parent]

    def _passage(self, point: Point) -> Passage:
        facts = self._trail.route, self.pace.work, self._host.marks, len(self._watch.commands)
        return Passage(next(self._order), point, self._laps(point), *facts)

    def _pass(self, point: Point) -> None:
        __tracebackhide__ = True
        loops = [self._cursors.get(loop) for loop in point.loops]
        if not (self._resumer or any(cursor and cursor.every for cursor in self._cursors.values())) and loops:
            self.pace.looked()
        if self._entering < _ENTRY_SHARE * self.pace.work:
            self._watch_all()
        if not all(loops):
            return
        if not loops:
            self.pace.cool()
            self._cursors.clear()
            self._watch.appends.follow(None)
            self._trail.passages.append(self._passage(point))
        if point.parent and isinstance(point.parent.node, ast.With) and point is point.parent.blocks["body"][0]:
            self._trail.entered[point.parent] = self._passage(point) if loops else self._trail.passages[-1]
        if self._is_start(point):
            self._hop()
        elif self._resumer:
            self._check_route(point)
        elif self._is_wanted(point, list(filter(None, loops))):
            self._checkpoint(point, list(filter(None, loops)))
        elif len(loops) == 1 and point is point.loops[0].blocks["body"][0]:
            self._checkpoint_before_appends(point, list(filter(None, loops)))
        if point.block == END and point.parent and not self.skipping:
            if len(loops) == 1:
                self._watch.appends.follow(None)
            del self._cursors[point.parent]

    # Making checkpoints

    def _is_wanted(self, point: Point, loops: list[Cursor]) -> bool:
        cursor = loops[-1] if loops and point.parent is loops[-1].point else None
        if cursor and point.block == END:
            # It lets a longer range go on, and spares the loops after it the making of these items again.
            if not cursor.point.head or (
                cursor.went_on and cursor.taken == cursor.saved_at and not cursor.is_rejoining
            ):
                return False
            self._endings += cursor.explicit
            if cursor.every or (cursor.explicit and self._endings <= _ENDINGS):
                return True
            if cursor.has_checkpoint and cursor.entry and self.pace.can_afford(self.pace.work - cursor.entry.work):
                return True
        elif cursor and cursor.every:
            done = cursor.taken - (cursor.made is None)
            return point is cursor.point.blocks["body"][0] and done > 0 and done % cursor.every == 0
        if any(cursor.every for cursor in loops) or not self.pace.is_due() or self._saver.awaits_commit():
            return False
        with self._quiet(), contained(self._context.notes.add):
            self.pace.expect(self._saver.guess_cost(point))
        return self.pace.is_due()

    @cached_property
    def _saver(self) -> Saver:
        return Saver(self._context, self._points, self._host)

    def _checkpoint_before_appends(self, point: Point, loops: list[Cursor]) -> None:
        """Appends can be taken back only as far as a checkpoint, so such a loop begins with one."""
        __tracebackhide__ = True
        if loops[0].taken > 1 or loops[0].has_checkpoint:
            return
        began, is_wanted = clock.now(), False
        with self._quiet(), contained(self._context.notes.add):
            is_wanted = self._saver.may_append() and self.pace.is_slight(self._saver.guess_cost(point))
        if is_wanted:
            self._try_checkpoint(point, loops)
            self.pace.discount(clock.now() - began)

    def _checkpoint(self, point: Point, loops: list[Cursor]) -> None:
        __tracebackhide__ = True
        began, why = clock.now(), self._try_checkpoint(point, loops)
        if why:
            self._context.notes.add(_NONE_MADE + why if loops else why)
        self.pace.tried(clock.now() - began, saved=why is None, is_still_due=self._saver.awaits_commit())

    def _try_checkpoint(self, point: Point, loops: list[Cursor]) -> str | None:
        """Why none was made, which is empty if it is not worth telling."""
        __tracebackhide__ = True
        context, why = self._context, list[str]()
        here = self._passage(point) if loops else self._trail.passages[-1]
        with contained(why.append):
            context.audit()
        with context.stopping(), self._quiet(), contained(why.append):
            try:
                if not (why or context.session.interrupts.pending):
                    starts = self._trail.starts(here, loops, self._watch.commands)
                    self._write(self._saver.save(here, self._trail.passages, loops, starts), point, loops)
            except (NoCheckpoint, NoRoom) as error:
                why += [str(error)] if loops and point.block != END else [""]
        return why[0] if why else None

    def _write(self, record: records.Checkpointed, point: Point, loops: list[Cursor]) -> None:
        context = self._context
        self._trail.keep(point, record)
        record.keeps = self._trail.prune(loops)
        context.note_start()
        context.attempt.write_checkpoint(record)
        recording = context.attempt.archive.recording(record.blob)
        self._watch.file_changes.checkpointed(record.loop, recording.wrote, recording.carried)
        self._watch.appends.follow(record.seq if loops else None)
        self._trail.stand_at(record)
        self._host.checkpointed()
        for cursor in loops:
            cursor.has_checkpoint = True
        if (outdated := _NONE_MADE + UNCOMMITTED) in context.notes:
            context.notes.remove(outdated)
        context.attempt.compact_if_worthwhile()

    # Going on

    def _is_start(self, point: Point) -> bool:
        return bool(self._resumer and self._resumer.hops[0].start == (point.id, self._laps(point)))

    def _look_before_head(self, loop: Point) -> None:
        """Its iterable may have to be evaluated once more, which is right only if that changes nothing."""
        assert self._resumer
        if self._resumer.hops[0].start[0] == loop.blocks[ENTRY][0].id:
            with self._quiet(), contained(self._context.notes.add):
                self._before_head = Producer(self._context, loop).before_head()

    def _check_route(self, point: Point) -> None:
        """Code that executes again need not take the same way."""
        assert self._resumer
        start = self._points.by_id.get(self._resumer.hops[0].start[0])
        if not start or self._points.top.index(point.path[0]) > self._points.top.index(start.path[0]):
            self._start_over("the code above it took another way")

    def _start_over(self, why: str) -> None:
        __tracebackhide__ = True
        assert self._resumer
        resumer, self._resumer = self._resumer, None
        with self._quiet():
            resumer.give_up()
        loops = resumer.hops[0].point.loops
        what = f"the loop on line {loops[-1].line} " if resumer.restored and loops else "the loop " * bool(loops)
        self._context.notes.add(f"{what}started over: {why}")
        with self._context.stopping():
            self._host.permit_starting_over()
        if resumer.restored:
            self._arrive(resumer.restored.record, resumer.restored.point)

    def _hop(self) -> dict[str, Any] | None:
        """Gives the checkpoint's extra values, or None if execution goes on from here after all."""
        __tracebackhide__ = True
        assert self._resumer
        hop, last, why, extra = self._resumer.hops[0], self._resumer.last, list[str](), None
        self._context.audit()
        with self._quiet(), contained(why.append):
            try:
                extra = self._resumer.restore()
            except Unrestorable as error:
                why.append(str(error))
        if extra is None:
            self._start_over(why[0])
            return None
        record, self.skipping = hop.record, hop.point
        for loop, state in zip(hop.point.loops, extra.get("loops", ()), strict=False):
            if loop not in self._cursors:
                self._cursors[loop] = Cursor(self._context, loop)
                self._cursors[loop].entry = self._passage(self._points.top[0])._replace(
                    point=loop.blocks[ENTRY][0], order=-1
                )
            self._cursors[loop].restore(state, midway=not (hop.point.block == END and loop is hop.point.parent))
        self.saved += max(record.work - self.pace.work, 0)
        self.pace.went_on(max(record.work, self.pace.work))
        self._trail.route = route_through(record)
        if hop is last:
            self._arrive(record, hop.point)
        return extra

    def _arrive(self, record: records.Checkpointed, point: Point) -> None:
        context, self._resumer, self.has_arrived = self._context, None, True
        earlier = [each for each in context.step.checkpoints.values() if each.seq <= record.seq]
        for each in sorted(earlier, key=lambda each: each.seq):
            if each.point in self._points.by_id:
                self._trail.keep(self._points.by_id[each.point], each)
        with self._quiet():
            self._watch.appends.follow(record.seq if point.loops else None)
            context.attempt.write(records.WentOn(step=context.step.key, saved=self.saved))
        if record.done:
            where = f"the loop went on after {record.done:,} finished iterations"
        elif point.loops:
            where = f"the loop on line {point.loops[0].line} went on from its checkpoint"
        else:
            where = f"went on from line {point.line}" if point.statements else "went on from its end"
        context.notes.add(f"{where}, which saved {age(self.saved)}" if record.point and self.saved >= 0.01 else where)

    def _go_on_in(self, cursor: Cursor, iterator: Iterator[Any]) -> Iterator[Any]:
        """The next hop starts where this loop has its iterator, which must first give the finished items again."""
        __tracebackhide__ = True
        assert self._resumer
        hop, producer = self._resumer.hops[0], cursor.producer
        is_inside = cursor.point in hop.point.loops and not (
            hop.point.block == END and hop.point.parent is cursor.point
        )
        if producer and is_inside:
            given, rebound = self._resumer.given(hop.point.loops.index(cursor.point)), self._resumer.rebound()
            if why := producer.objection(given, rebound, self._before_head) or producer.difference(iterator, given):
                self._start_over(why)
            elif self._hop() is not None:
                producer.let_go()
                if not producer.reads_from(rebound):
                    return self._rest(cursor, iterator)
                # Its items must be the restored objects.
                if (again := producer.make_again(cursor.evaluate_head, given, self._before_head)) is not None:
                    return self._rest(cursor, again)
                why = "its first items are not the same"
            if producer.held is None:
                raise self._withdraw(why or "its checkpoint would not load")
            return cursor.counting(producer.over_again(iterator))
        if (extra := self._hop()) is None:
            return cursor.counting(iterator)
        if "loops" in extra:
            return self._rest(cursor, None)
        self.skipping = None  # a released checkpoint, which is between two iterations
        return cursor.counting(extra.get("iterator") or islice(iterator, hop.record.done, None), hop.record.done)

    def _withdraw(self, why: str) -> BaseException:
        """The loop has used up items that it can neither skip nor have again."""
        with self._quiet():
            self._context.attempt.write(records.Withdrawn(step=self._context.step.key))
        message = f"the loop cannot go on from its checkpoint: {why}. Run All, and it will start over."
        return self._context.halt(DurableStop(Problem.NOT_ALLOWED, message))

    def _rest(self, cursor: Cursor, iterator: Iterator[Any] | None) -> Iterator[Any]:
        assert self.skipping
        items = cursor.rest(iterator)
        if cursor.made is not None:
            cursor.items = items
        if not cursor.is_rejoining or cursor.made is not None:
            self.skipping = None
        return items
