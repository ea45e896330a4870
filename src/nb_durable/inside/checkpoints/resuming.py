"""Finds the furthest checkpoint that holds, and lays it and those on its route over the execution."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from nb_durable.analysis.cells import Cell
from nb_durable.analysis.points import END, ENTRY, Point, Points
from nb_durable.inputs import InputKind, is_outside, shorten, subject_of
from nb_durable.inside.checkpoints import bars, layouts
from nb_durable.inside.checkpoints.producer import Given
from nb_durable.inside.checkpoints.remade import bring_into_line
from nb_durable.inside.checkpoints.saving import BOUND, Host, evaluate, summary_of
from nb_durable.inside.context import CallContext, Notes
from nb_durable.observe import Act
from nb_durable.runs.reasons import Cause, Reason, Why
from nb_durable.runs.recording import Growth, Recording
from nb_durable.runs.records import Checkpointed
from nb_durable.session.session import Session
from nb_durable.state import Reading
from nb_durable.validity.checkpoints import CheckpointJudge, Tails

_CUT_TAILS = "cut tails"  # a side log: a file's name, a line feed, and the bytes that were cut from it
_UNBOUND = "unbound"


@dataclass
class Hop:
    """At `start`, restore the checkpoint, and skip to its point."""

    record: Checkpointed
    recording: Recording
    basis: Reading  # of the code that it was made in, before this execution began
    point: Point
    start: tuple[str, list[int]]
    items: range | None = None  # in place of the range that it was made over
    constants: dict[str, int] = field(default_factory=dict)


@dataclass
class Route:
    points: Points
    hops: list[Hop]
    tails: Tails
    may_repeat_writes: bool
    reading: Reading | None = None  # to go on with: the step's own from when it failed in this kernel


class RouteFinder:
    def __init__(self, session: Session, cell: Cell, judge: CheckpointJudge, reading: Reading) -> None:
        assert judge.points
        self._session, self._cell, self._judge, self._points = session, cell, judge, judge.points
        self._archive, self._step, self._reading = judge.archive, judge.judge.step, reading
        self._bases: dict[tuple[str, frozenset[str]], Reading] = {}

    def find(self, notes: Notes, cause: Cause | None) -> Route | None:
        said = False
        for record in self._judge.candidates():
            found = self._route_to(record)
            if isinstance(found, Route):
                return found
            if not said and (record.in_loop or cause is Cause.UNSETTLED):
                notes.add(
                    f"the loop started over: {found}" if record.in_loop else f"a checkpoint was of no use: {found}"
                )
                said = True
        return None

    def _route_to(self, record: Checkpointed) -> Route | Reason:
        judge, present = self._judge, self._judge.judge.present
        if not (point := self._point_of(record)):
            return Reason(Why.CODE_CHANGED)
        lineage = None if record.point else self._released_lineage(point)
        if reason := judge.objection(record, replace(present, holds=lambda key, token: True), lineage):
            return reason
        hops = [self._hop(self._step.checkpoints[name]) for name in record.route] + [self._hop(record)]
        if not all(hops):
            return Reason(Why.UNREPLAYABLE, "its first items are not the same")
        route = Route(self._points, list(filter(None, hops)), judge.tails(record), judge.may_repeat_writes(record))
        reason = self._objection(route.hops[-1], lineage)
        if reason and (remains := self._session.remains) and remains.step is self._step and self._cell.code:
            last = replace(route.hops[-1], basis=remains.reading)
            holds = not self._objection(last, lineage) and remains.is_as_left(self._session.scope)
            if holds and remains.reading.can_go_back_to(last.recording.manifest):
                hops_over = [replace(hop, basis=remains.reading) for hop in route.hops]
                return replace(route, hops=hops_over, reading=remains.reading)
        return reason or route

    def _objection(self, hop: Hop, lineage: str | None) -> Reason | None:
        own = self._leftovers(hop.recording)

        def holds(key: Any, token: str) -> bool:
            return (key == InputKind.VARIABLE.key(subject_of(key)) and subject_of(key) in own) or hop.basis.token(
                key
            ) == token

        return self._judge.objection(hop.record, replace(self._judge.judge.present, holds=holds), lineage)

    def _leftovers(self, recording: Recording) -> frozenset[str]:
        """Names that were unbound until it bound them. What another execution has left in one does not count."""
        names = (name for name in recording.names if recording.inputs.get(InputKind.VARIABLE.key(name)) == _UNBOUND)
        return frozenset(names).intersection(self._session.namespace)

    def _point_of(self, record: Checkpointed) -> Point | None:
        if record.point:
            return self._points.by_id.get(record.point)
        # The releases numbered the explicit loops, and made their checkpoints between two iterations.
        explicit = [loop for loop in self._points.loops if loop.head and "loop(" in loop.own_source.partition("\n")[0]]
        items = self._archive.recording(record.blob).items
        usable = explicit and record.loop == "0" and record.done and (items.isdigit() or items.endswith("]"))
        return explicit[0].blocks[END][0] if usable and not explicit[0].loops else None

    def _released_source(self, point: Point) -> str:
        open_range = self._points.open_range(point)
        return open_range.source if open_range else self._points.source_above(point)

    def _released_lineage(self, point: Point) -> str:
        facts: tuple[object, ...] = (self._session.analyse(self._released_source(point)).digest, "", [])
        return self._archive.reader.digest(repr(facts).encode())

    def _hop(self, record: Checkpointed) -> Hop | None:
        recording, point, namespace = (
            self._archive.recording(record.blob),
            self._point_of(record),
            self._session.namespace,
        )
        if not point:
            return None
        source = (
            self._archive.reader.blobs.get(recording.source).decode() if record.point else self._released_source(point)
        )
        start = (record.start[0], record.start[1]) if record.point else ("", [])
        hop = Hop(record, recording, self._basis(source, self._leftovers(recording)), point, start)
        open_range = self._points.open_range(point) if recording.items.endswith("]") else None
        is_edited = record.lineage != self._points.lineage(point, open_range.source if open_range else None)
        if point.loops and is_edited and start[0] in ("", "0"):  # as after `keep`: the new code above must execute
            hop.start = point.loops[0].blocks[ENTRY][0].id, []
        if open_range:
            with suppress(Exception):  # the cell itself will raise that
                hop.items, hop.constants = evaluate(open_range, namespace, self._session.analyse), open_range.constants
            if hop.items is None or summary_of(hop.items, int(recording.items.split()[0])) != recording.items:
                return None
        return hop

    def _basis(self, source: str, leftovers: frozenset[str]) -> Reading:
        """A record names objects by their places, which depend on all that the cell read at the time."""
        code = self._session.analyse(source)
        if code.digest == self._cell.digest and not leftovers:
            return self._reading
        if (code.digest, leftovers) not in self._bases:
            with _without(self._session.namespace, leftovers):
                self._bases[code.digest, leftovers] = self._session.scope.read(code)
        return self._bases[code.digest, leftovers]


@contextmanager
def _without(namespace: dict[str, Any], names: Collection[str]) -> Iterator[None]:
    hidden = {name: namespace.pop(name) for name in names}
    try:
        yield
    finally:
        namespace.update(hidden)


class Resumer:
    """Follows a route. Files are put back only with its last checkpoint."""

    def __init__(self, context: CallContext, route: Route, host: Host) -> None:
        assert context.start and context.start.body
        self._context, self._host, self._watch = context, host, context.start.body
        self._namespace, self._workspace = context.session.namespace, context.attempt.archive.workspace
        self.hops, self._tails, self.last = list(route.hops), route.tails, route.hops[-1]
        self._set_aside: dict[str, IO[bytes] | int] = {}  # by path: a copy, or the length to cut it back to
        self.restored: Hop | None = None  # the latest
        self._watch.before_change = self._changing

    def _changing(self, path: str, act: Act) -> None:
        """The code that executes again is about to change a file, which may hold the work that will be skipped."""
        version = self.last.recording.wrote.get(path, "")
        if version.rpartition("/")[2].isdigit() and path not in self._set_aside and os.path.isfile(path):
            if act is Act.APPEND:
                self._set_aside[path] = os.path.getsize(path)
            else:
                aside = self._set_aside[path] = tempfile.TemporaryFile()  # noqa: SIM115
                with open(path, "rb") as file:
                    shutil.copyfileobj(file, aside)

    def close(self) -> None:
        self._watch.before_change = None
        for aside in self._set_aside.values():
            if not isinstance(aside, int):
                aside.close()

    def give_up(self) -> None:
        """Execution goes on from the last hop that was restored, so files that were started afresh go back to that."""
        if self.restored:
            recording, lengths = self.restored.recording, {}
            for path, version in recording.wrote.items():
                how, size = recording.growing.get(shorten(path, self._workspace)), version.rpartition("/")[2]
                if how in (Growth.OPEN, Growth.AFRESH) and size.isdigit():
                    lengths[path] = int(size)
            self._set_aside = {path: aside for path, aside in self._set_aside.items() if path in recording.wrote}
            self._put_files_back(lengths, {})
        self.close()

    def given(self, depth: int) -> Given:
        """To a loop around the next hop's point."""
        blob = self.hops[0].recording.samples
        return Given(*json.loads(self._context.attempt.journal.blobs.get(blob))[depth] if blob else ())

    def rebound(self) -> set[str]:
        """The variables that the next hop may give other objects."""
        code = self._context.cell.code
        return {*self.hops[0].recording.names, *(code.binds if code else ())}

    def restore(self) -> dict[str, Any]:
        """The next hop's: all or none. Gives the checkpoint's extra values."""
        context, hop, namespace = self._context, self.hops[0], self._namespace
        recording, attempt = hop.recording, context.attempt
        outputs = attempt.archive.outputs(recording)
        with ExitStack() as undo:
            bring_into_line(context.session.scope, recording.remade, undo)
            remade = {name: namespace[name] for name in recording.remade}
            extra: dict[str, Any] = hop.basis.restore(recording.manifest, attempt.journal.blobs, over=True)
            undo.pop_all()
        bound = {key.removeprefix(BOUND): value for key, value in extra.items() if key.startswith(BOUND)}
        namespace.update({name: value for name, value in bound.items() if name not in recording.names})
        namespace.update(extra.get("counters", {}) | remade | hop.constants)
        self.restored = self.hops.pop(0)
        if not self.hops:
            self._put_files_back(self._tails.cuts, extra.get("files", {}))
            self._watch.logs.write_again(extra.get("logs", {}))
            self._watch.file_changes.checkpointed(hop.record.loop, recording.wrote, recording.carried)
            self.close()
        widgets = bars.open_widgets()
        self._host.show(recording, outputs, extra.get("shell", {}), clear=bool(outputs) and hop.start[0] != "0")
        for widget in widgets if outputs and hop.start[0] != "0" else ():
            context.screen.show_widget(widget)
        for name, facts in recording.remade.items():
            if "done" in facts and bars.is_open_bar(remade[name]):
                bars.move(remade[name], facts["done"])
        context.counter.restore(recording.counts)
        context.reset_deferred(recording.deferred)
        context.inherit({key: token for key, token in recording.inputs.items() if is_outside(key)}, recording.wrote)
        self._watch.inherit_checkpoint(recording, extra.get("commands", ()), swallowed=bool(extra.get("swallowed")))
        if hop.items is not None and "loops" in extra and (layout := extra["loops"][0]["layout"]):
            first = extra["loops"][0]
            first["layout"], first["facts"] = (
                layouts.with_range(layout, hop.items),
                (len(hop.items), *first["facts"][1:]),
            )
        return extra

    def _put_files_back(self, cuts: Mapping[str, int | None], carried: dict[str, bytes]) -> None:
        lengths: dict[str, int | None] = {}
        for path, aside in self._set_aside.items():
            if isinstance(aside, int):
                lengths[path] = aside
            else:
                aside.seek(0)
                with open(path, "wb") as file:
                    shutil.copyfileobj(aside, file)
        for path, length in {**lengths, **cuts}.items():
            self._cut(path, length, keep=path in cuts)
        for name, data in carried.items():
            if not self._watch.outside.files.knows(path := os.path.join(self._workspace, name)):
                self._watch.outside.add_file(path)  # the skipped code would have been the first to use it
                self._watch.file_changes.changing(path, Act.APPEND)
            if not (os.path.isfile(path) and Path(path).read_bytes().startswith(data)):
                Path(path).write_bytes(data)

    def _cut(self, path: str, length: int | None, *, keep: bool) -> None:
        if not os.path.isfile(path):
            return
        with open(path, "r+b") as file:
            file.seek(length or 0)
            if tail := file.read():
                if keep:
                    name = shorten(path, self._workspace)
                    self._context.attempt.journal.log(_CUT_TAILS, os.fsencode(name) + b"\n" + tail)
                    self._context.notes.add(f"{name} was put back to its length at the checkpoint")
                file.truncate(length or 0)
        if length is None:
            os.remove(path)
