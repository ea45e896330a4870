"""A step's body as it executes: how things stood before it, each try of it, and what it changed."""

from __future__ import annotations

import ast
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from nb_durable.analysis.points import Point, Points
from nb_durable.faults import contained
from nb_durable.inputs import InputKind
from nb_durable.inside.checkpoints.instrument import instrumented
from nb_durable.inside.checkpoints.progress import Progress
from nb_durable.inside.checkpoints.resuming import Route
from nb_durable.inside.context import CallContext
from nb_durable.inside.step_start import StepStart
from nb_durable.journal import NoRoom
from nb_durable.observe import Seen
from nb_durable.runs.attempt import Collector
from nb_durable.runs.model import StepResult
from nb_durable.runs.recording import Output, Recording
from nb_durable.session import capture, clock
from nb_durable.session.body_watch import BodyWatch
from nb_durable.session.remains import Remains
from nb_durable.session.session import Session
from nb_durable.state import Changes, Unrestorable
from nb_durable.state.inputs.summaries import add_borrowed
from nb_durable.steps import report, results
from nb_durable.steps.arrival import Arrival
from nb_durable.steps.shell import Shell
from nb_durable.steps.write_guard import WriteGuard


class Body:
    """A failure of our own is kept as `fault`. The body executes all the same, and its writes are still marked."""

    def __init__(
        self, at: Arrival, shell: Shell, guard: WriteGuard, start: StepStart, fault: str | None, route: Route | None
    ) -> None:
        self._at, self._shell, self._guard, self._start = at, shell, guard, start
        self.fault = fault
        self.tries = 0
        self.context: CallContext  # these five are the latest try's
        self.watch: BodyWatch
        self.facts = Recording()
        self.started = self.finished = time.time()
        self._seen: Seen | None = Seen()  # None while it is being watched
        self.work = 0.0  # the latest try's seconds, with those that a checkpoint saved it, and without imports
        self._route = route
        self._roll_back: Callable[..., None] | None = None
        if start.reading and not fault:
            with contained(self.note_fault):
                for basis in {hop.basis for hop in route.hops} - {start.reading} if route else ():
                    basis.begin()
                start.reading.begin()
                start.reading.summarise()
                if at.options.retries:
                    self._save_the_way_back()

    def note_fault(self, fault: str) -> None:
        self.fault = self.fault or fault

    def _save_the_way_back(self) -> None:
        assert self._start.reading
        sink = Collector(self._at.attempt)
        try:
            self._roll_back = self._start.reading.snapshot(sink)
            self._at.attempt.hold(sink.refs)
        except NoRoom as error:  # the first try needs no way back
            self._at.notes.add(f"it cannot be retried: {error}")

    def begin_try(self) -> None:
        at, session = self._at, self._at.session
        self.tries, self.facts, self.started = self.tries + 1, Recording(), time.time()
        self.context = context = CallContext(session, at.cell, self._shell.screen, at.notes, at.step)
        context.open()
        mark, outside = partial(self._mark, context), None
        if at.options.writes:
            self._guard.mark(context, "is declared `--writes`")
        session.announce_change()
        if self._start.reading and not self.fault:
            with contained(self.note_fault):
                outside = capture.watch(session, at.cell, self._start.reading, mark, at.options.watch)
        outside = outside or session.observer.watch(digest=None, on_mark=mark, only=())
        outside.on_command, outside.on_append = self._guard.note_command, partial(self._guard.mark, context)
        reading = None if self.fault else self._start.reading
        self.watch, self._seen = BodyWatch(session, at.cell, at.step, reading, outside), None
        context.start_step(replace(self._start, body=self.watch, reading=reading))

    def _mark(self, context: CallContext, what: str) -> None:
        self.watch.has_written = True
        self._guard.mark(context, what)

    async def run(self) -> None:
        """One try. Only the first may go on from a checkpoint."""
        shell, route, self._route = self._shell, self._route, None
        if self.fault or not self._start.reading:
            if route:
                self.permit_starting_over()
            return await shell.run(shell.statements)
        points = route.points if route else Points(shell.statements, self._at.cell.digest)
        self.watch.note_streams()
        progress = Progress(self.context, points, self, route)
        # A file that only the code below names may be that code's output, and is no input of a checkpoint above it.
        outside = self.watch.outside
        missing, outside.sought = outside.sought, set()
        try:
            with progress.following():
                for point in points.top:
                    if shell.error:
                        break
                    # A `__future__` import changes how the shell compiles what follows.
                    is_wanted = progress.reach(point.id)
                    if missing:
                        with contained(self.note_fault):
                            outside.seek_those_named(point.statements, missing)
                    if point.statements and (is_wanted or getattr(point.node, "module", None) == "__future__"):
                        await self._run_statement(point, progress, last=point is points.top[-2])
        finally:
            outside.sought |= missing
            self.work, self.started = progress.pace.work, self.started - progress.saved
            if route and route.reading and not progress.has_arrived:
                self.note_fault("it could not go on from its checkpoint, and had changed its own inputs")
        return None

    async def _run_statement(self, point: Point, progress: Progress, *, last: bool) -> None:
        shell, statements, began = self._shell, point.statements, clock.now()
        if point.blocks:
            statements = instrumented(point, one_namespace=shell.has_one_namespace)
        await shell.run(statements, last=last)
        if isinstance(point.node, ast.Import | ast.ImportFrom):  # a replay would import as slowly
            progress.pace.discount(clock.now() - began)
        elif not point.blocks:
            self._at.notes.add(*report.one_long_call(self.context, point, clock.now() - began))

    # What its checkpoints need

    @property
    def marks(self) -> int:
        return self._guard.since_checkpoint

    def checkpointed(self) -> None:
        self._guard.since_checkpoint = 0
        self.watch.outside.forget_marks()

    def shell_state(self) -> dict[str, object]:
        return self._shell.state(ran_commands=bool(self.watch.commands))

    def show(self, recording: Recording, outputs: list[Output], state: dict[str, object], *, clear: bool) -> None:
        """With that, take on the rest of what the skipped code did."""
        self._shell.configure(recording.magics[len(self.facts.magics) :])
        self._shell.replay(outputs, state, clear=clear)
        self._guard.marks += [mark for mark in self._at.step.marks if mark not in self._guard.marks]
        if recording.budget is not None:
            Session.budget = self.context.budget = recording.budget

    def permit_starting_over(self) -> None:
        self._guard.permit(self._start.verdict)

    def leave_remains(self) -> None:
        """It has failed, and may be executed again in this kernel."""
        at, reading = self._at, self._start.reading
        if at.step.checkpoints and reading and at.cell.code and not self.fault:
            with contained(at.notes.add):
                last = max(at.step.checkpoints.values(), key=lambda record: record.seq)
                inputs = at.attempt.archive.recording(last.blob).inputs
                at.session.remains = Remains(at.session.scope, at.step, at.cell.code, reading, inputs)

    # Its end

    def end_try(self) -> None:
        self.finished = time.time()

    def roll_back(self) -> None:
        """Go back to the state that the step began with, or raise Unrestorable."""
        if not self._roll_back:
            raise Unrestorable("the state that it began with was not saved")
        self._roll_back(self._at.attempt.journal.blobs)
        self.stop_watching()
        self.context.close()

    def stop_watching(self) -> Seen:
        if self._seen is None:
            self._seen = Seen()
            with contained(self.note_fault):
                self._seen = self.watch.stop()
            if self._seen.fault:
                self.note_fault(self._seen.fault)
        return self._seen

    def changes(self) -> Changes:
        reading, seen = self._start.reading, self.stop_watching()
        assert reading
        unfinished = self.watch.unfinished_work()  # first, since it may end while the changes are worked out
        state, drop = self._shell.state(ran_commands=bool(seen.commands)), self._at.options.drop
        if logged := self.watch.logs.written():
            state["logs"] = logged
        changes = self.watch.own_changes(
            lambda: reading.changes(extra=state, drop=drop, completed=not self.facts.error)
        )
        if unfinished:
            self.facts.obstacle = f"{unfinished} when it ended (wait for it in the step)"
        else:
            self.facts.obstacle = self.watch.shared_with_older_work(changes.names)
        return changes

    def settle(self, changes: Changes, *, cheap: bool) -> StepResult:
        at, seen, sink = self._at, self.stop_watching(), Collector(self._at.attempt)
        facts = replace(self.facts, dropped=list(at.options.drop), deferred=self.context.deferred)
        facts.budget, facts.values = self.context.budget, changes.digest if cheap else ""
        with contained(at.notes.add):
            passed = (each.result for each in at.session.position.cells if each.result)
            at.session.aliases.record(facts, changes, passed, at.attempt.archive, sink)
        recording = capture.save(facts, changes, seen, sink, self._shell.screen.outputs())
        if reading := self._start.reading:
            with suppress(Exception):  # as in `summarise`, a library may fail to describe an object twice
                add_borrowed(reading.summaries, *changes.borrowed())
            recording.summaries, recording.blobs = reading.summaries.store(sink), sink.refs
        about = results.ResultFacts(
            self.started,
            self.finished,
            sink.size,
            self._guard.marks,
            unsandboxed=any(not command.sandboxed for command in seen.commands),
            owes=bool(recording.deferred),
            cheap=cheap,
            interrupted=at.session.interrupts.pending,
            disturbed=self.watch.disturbed(changes.names) or "",
        )
        at.session.position.passed(result := results.settle(at, recording, about))
        made = [*map(InputKind.VARIABLE.key, recording.names), *map(InputKind.FILE.key, recording.wrote)]
        at.session.redone.step_executed(recording.inputs, made)
        results.pin_files_left_stale(at)
        at.attempt.hold([])
        at.attempt.compact_if_worthwhile()
        at.session.make_room()
        return result

    def count_as_plain(self) -> None:
        """It ends with no result, so what it did stands as a plain cell's doing."""
        session, code = self._at.session, self._at.cell.code
        assert code
        session.position.passed(None, tuple(self.stop_watching().wrote))
        session.scope.executing(code)
        session.scope.executed(code)
        with contained(self.note_fault):
            session.redone.step_executed(self._start.variables, map(InputKind.VARIABLE.key, code.binds))
