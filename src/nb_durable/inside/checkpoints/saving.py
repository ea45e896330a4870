"""Makes a checkpoint."""

from __future__ import annotations

import ast
import functools
import inspect
import json
import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any, Protocol

from nb_durable.analysis import Code
from nb_durable.analysis.ahead import flowing_into, sources_ahead
from nb_durable.analysis.points import END, OpenRange, Point, Points
from nb_durable.analysis.usage import globals_behind
from nb_durable.inputs import InputKind, Inputs, kind_of, shorten, subject_of
from nb_durable.inside.checkpoints import bars, layouts
from nb_durable.inside.checkpoints.cursor import Cursor, Passage
from nb_durable.inside.checkpoints.pace import guess_cost
from nb_durable.inside.checkpoints.remade import NoCheckpoint, Remade, open_for_writing
from nb_durable.inside.context import CallContext
from nb_durable.redact import redact
from nb_durable.runs.attempt import Collector
from nb_durable.runs.recording import Growth, Output, Recording
from nb_durable.runs.records import Checkpointed
from nb_durable.session import capture
from nb_durable.state import Changes, variables_of_portion

BOUND = "="  # before a name, among a checkpoint's extra values
UNCOMMITTED = "its writes to a database are not committed"
_MOST_CARRIED = 64 << 20
_CHECKING_SHARE = 0.25  # of the time that saving takes


class Host(Protocol):
    """What checkpoints need from the step that they are made in."""

    facts: Recording  # so far

    @property
    def marks(self) -> int:
        """How many undeclared writes there have been since `checkpointed`, other than appends."""

    def checkpointed(self) -> None: ...

    def shell_state(self) -> dict[str, object]: ...

    def show(self, recording: Recording, outputs: list[Output], state: dict[str, object], *, clear: bool) -> None: ...

    def permit_starting_over(self) -> None:
        """Raise if that could repeat a write."""


class Saver:
    def __init__(self, context: CallContext, points: Points, host: Host) -> None:
        assert context.start and context.start.body and context.start.reading
        self._context, self._points, self._host, self._namespace = context, points, host, context.session.namespace
        self._reading, self._watch, self._drop = context.start.reading, context.start.body, context.start.options.drop
        self._analyse: Callable[[str], Code] = functools.cache(context.session.analyse)
        self._portions: dict[str, tuple[set[str], set[str]]] = {}  # by the digest of the code above
        self._connections: list[Any] = []  # that the code reached at the last look
        self._tokens: dict[tuple[int, str], str] = {}  # of live values, by the start that makes them

    def guess_cost(self, point: Point) -> float:
        """What the code has bound must be saved. What it has only read must at least be looked at again."""
        bound = self._analyse(self._points.source_above(point)).binds
        groups = bound.difference(self._drop), set(self._reading.variables) - bound
        to_save, to_check = (guess_cost(map(self._namespace.get, names)) for names in groups)
        return to_save + _CHECKING_SHARE * to_check

    def may_append(self) -> bool:
        """Whether the step seems to append to a file. A miss costs a question, after a crash in the first second."""
        if Growth.APPENDED in self._watch.growing(self._watch.outside.files.changes).values():
            return True
        codes = filter(None, [self._context.cell.code, *self._reading.reach.walk.codes])
        return self._watch.appends.has_open_file or any(map(_opens_to_append, codes))

    def save(self, here: Passage, trail: list[Passage], loops: list[Cursor], starts: list[Passage]) -> Checkpointed:
        """Gives its record, for the caller to write. `starts`: passages that must be reached by executing."""
        context, point, watch = self._context, here.point, self._watch
        if why := watch.unfinished_work() or watch.redirection():
            raise NoCheckpoint(why)
        open_range = self._open_range(point, loops)
        source = open_range.source if open_range else self._points.source_above(point)
        code = self._analyse(source)
        code = (watch.has_swallowed and code.if_swallowed) or code
        targets = [cursor.point.node.target for cursor in loops if isinstance(cursor.point.node, ast.For)]
        certain = code.always_binds.union(*(self._analyse(ast.unparse(each)).reads for each in targets if here.laps[0]))
        changes = self._changes(point, loops, certain, open_range)
        if why := changes.obstacle or watch.shared_with_older_work(changes.names):
            raise NoCheckpoint(why)
        if name := watch.disturbed(changes.names):
            raise NoCheckpoint(f"a subshell may have changed `{name}`")
        writers = open_for_writing(self._namespace, changes.live)
        for file in writers:
            file.flush()
        self._require_committed(code, changes.live)
        self._require_whole(point, changes.live)
        remade = Remade(context.session.scope, self._analyse, point)
        remade.add(changes.live, set(changes.names), self._reading, trail, loops)
        start = max([trail[0], *starts, *remade.starts], key=lambda passage: passage.order)
        if start.order >= here.order:
            raise NoCheckpoint("nothing above it could be skipped")
        self._require_unmoved(remade, start)

        seen, workspace, sink = watch.peek(), context.attempt.archive.workspace, Collector(context.attempt)
        facts = replace(self._host.facts, counts=context.counter.snapshot(), deferred=list(context.deferred))
        facts.budget, facts.dropped, facts.remade = context.budget, list(self._drop), remade.facts
        facts.source = sink.put([redact(context.cell.python).encode()])
        if any(cursor.producer for cursor in loops):
            samples = [each.producer.given(each.taken) if each.producer else () for each in loops]
            facts.samples = sink.put([json.dumps(samples).encode()])
        facts.carried, facts.growing = list(self._carried), watch.growing(seen.wrote)
        for file in writers:
            if "a" not in file.mode and not file.readable() and file.tell() == os.path.getsize(file.name):
                facts.growing[shorten(os.path.abspath(file.name), workspace)] = Growth.OPEN
        if open_range and loops[0].layout and (items := layouts.range_in(loops[0].layout)):
            facts.items = summary_of(items, loops[0].taken)
        outputs = context.screen.outputs(without=[widget.model_id for widget in bars.open_widgets()])
        recording = capture.save(facts, changes, seen, sink, outputs)
        if recording.obstacle:
            raise NoCheckpoint(recording.obstacle)
        recording.inputs = self._inputs_of(code, certain, recording.inputs)
        earlier = context.step.checkpoints[start.route[-1]] if start.route else None
        done = loops[0].taken - (point.parent is not loops[0].point or _is_between(point)) if loops else 0
        return Checkpointed(
            step=context.step.key,
            loop=" ".join([point.id, *map(str, here.laps)]),
            point=point.id,
            line=loops[0].point.line if loops else point.line,
            in_loop=bool(loops),
            lineage=self._points.lineage(point, source),
            blob=context.attempt.put(recording),
            size=sink.size,
            done=done if loops and loops[0].point.head else 0,
            total=loops[0].total if loops else None,
            work=here.work,
            saves=here.work - start.work + (earlier.saves if earlier else 0),
            start=[start.point.id, start.laps],
            route=list(start.route),
            repeats=bool(start.marks or (earlier and earlier.repeats)),
        )

    def _changes(self, point: Point, loops: list[Cursor], certain: frozenset[str], grows: OpenRange | None) -> Changes:
        watch, workspace = self._watch, self._context.attempt.archive.workspace
        self._carried = {shorten(path, workspace): data for path, data in _contents(watch.file_changes.copied).items()}
        is_over = point.block == END and not (grows and len(loops) == 1)
        drop = {*self._drop, *(grows.constants if grows else ())}
        # A name that is bound to the value that it had does not show as a change.
        extra: dict[str, Any] = {
            BOUND + name: self._namespace[name] for name in (certain - drop) & self._namespace.keys()
        }
        extra["loops"] = [each.state(with_items=not (is_over and each is loops[-1])) for each in loops]
        extra |= {"files": self._carried, "logs": watch.logs.written(), "shell": self._host.shell_state()}
        extra["swallowed"] = watch.has_swallowed
        extra["commands"] = [astuple(command) for command in watch.commands]
        changes = watch.own_changes(lambda: self._reading.changes(extra=extra, drop=drop, completed=False))
        if "loops" not in changes.extra:
            raise NoCheckpoint("its items or its results cannot be saved")
        return changes

    def _open_range(self, point: Point, loops: list[Cursor]) -> OpenRange | None:
        """Only if the code does what it seems to do."""
        found = self._points.open_range(point)
        if not (found and loops[0].layout):
            return None
        try:
            items = evaluate(found, self._namespace, self._analyse)
        except (NameError, AttributeError):
            return None
        plain = all(layouts.passes_items_on(name, self._namespace) for name in found.wrappers)
        return found if plain and items and items == layouts.range_in(loops[0].layout) else None

    def _inputs_of(self, code: Code, certain: frozenset[str], inputs: Inputs) -> Inputs:
        """Without the variables that only the code below uses."""
        if code.digest not in self._portions:
            self._portions[code.digest] = variables_of_portion(self._reading.reach, code)
        reads, binds = self._portions[code.digest]
        names = reads | (binds - certain).difference(self._reading.variables)
        return {
            k: token for k, token in inputs.items() if kind_of(k) is not InputKind.VARIABLE or subject_of(k) in names
        }

    def _require_committed(self, code: Code, live: Collection[str]) -> None:
        """What is not committed dies with the kernel, and would not be written again."""
        if live or self._watch.has_written:
            names = filter(str.isidentifier, (code.mentions | code.binds) & self._namespace.keys())
            reading = self._context.session.scope.read(self._analyse("\n".join(sorted(names))))
            found = (node.obj for node in reading.reach.walk.nodes())
            self._connections = [each for each in found if inspect.getattr_static(type(each), "commit", None)]
            if self.awaits_commit():
                raise NoCheckpoint(UNCOMMITTED)

    def awaits_commit(self) -> bool:
        """Quick enough for each iteration, so that a loop which commits now and then is caught just after that."""
        for connection in self._connections:
            with suppress(Exception):  # one that has been closed holds nothing
                if _may_be_in_transaction(connection, self._watch.has_written):
                    return True
        return False

    def _require_whole(self, point: Point, live: Mapping[str, str]) -> None:
        """A value may come back without a part, as a tensor does without its graph. The code ahead must not need it."""
        lacking = {tuple(key.split(".", 1)): what for key, what in live.items() if "." in key}
        ahead = map(self._analyse, sources_ahead(self._points, point) if lacking else ())
        read = globals_behind({name for code in ahead for name in code.reads}, self._namespace)
        for (name, attribute), what in lacking.items():
            in_function = any(attribute in code.attributes for code in self._reading.reach.walk.codes)
            if name in read and (in_function or name in flowing_into(self._points, attribute)):
                raise NoCheckpoint(f"`{name}.{attribute}` is {what}, which cannot be saved")

    def _require_unmoved(self, remade: Remade, start: Passage) -> None:
        """A resume would find that out too, but too late to say so."""
        for name, facts in remade.facts.items():
            token = None if facts.get("positions") else facts.get("token")
            if token and self._tokens.setdefault((start.order, name), token) != token:
                raise NoCheckpoint(f"`{name}` is {facts['what']}, which cannot be saved, and it changes")


def evaluate(open_range: OpenRange, namespace: dict[str, Any], analyse: Callable[[str], Code]) -> range | None:
    """None if a function that the code calls may use the range's variables."""
    if open_range.names & globals_behind(analyse(open_range.source).mentions, namespace):
        return None
    items: range = eval(open_range.call, namespace, {**open_range.constants, "range": range})
    return items


def summary_of(items: range, taken: int) -> str:
    """Equal for two ranges whose first items are the same."""
    return f"{len(items[:taken])} {list(items[: min(taken, 2)])}"


def _opens_to_append(code: Code) -> bool:
    opens = any(name.startswith(("open", "to_csv", "to_json", "write_")) for name in code.attributes | code.mentions)
    return opens and not code.words.isdisjoint(("a", "ab", "at"))


def _is_between(point: Point) -> bool:
    """Whether the item that was taken last is yet to be dealt with. A comprehension has dealt with it."""
    return point.block != END and bool(point.statements)


def _may_be_in_transaction(value: Any, has_written: bool) -> bool:
    status = getattr(value, "in_transaction", None)  # sqlite3, SQLAlchemy, MySQL
    if status is None:
        status = getattr(getattr(value, "info", None), "transaction_status", has_written)  # psycopg
    is_open = bool(status() if callable(status) else status)
    return (
        is_open and (has_written or type(value).__module__ == "sqlite3") and getattr(value, "autocommit", 0) is not True
    )


def _contents(paths: Collection[str]) -> Mapping[str, bytes]:
    """Of the files that an earlier step's replay will put back. A database is left to its connection."""
    found, room = {}, _MOST_CARRIED
    for path in paths:
        if os.path.isfile(path) and os.path.getsize(path) <= room:
            data = Path(path).read_bytes()
            if not data.startswith(b"SQLite format 3") and data[8:12] != b"DUCK":
                found[path], room = data, room - len(data)
    return found
