"""One visit to a step: decide, then replay it, or watch it execute and settle it."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from nb_durable.analysis.cells import Cell, Options
from nb_durable.errors import DurableError, DurableStop, Problem
from nb_durable.faults import contained
from nb_durable.inside.checkpoints.basis import Basis, bases
from nb_durable.inside.context import CallContext
from nb_durable.journal import NoRoom
from nb_durable.observe import Command, Seen, Watch, current
from nb_durable.plan.forecast import Forecast
from nb_durable.redact import redact
from nb_durable.runs.attempt import Collector
from nb_durable.runs.model import Status, StepResult
from nb_durable.runs.recording import Recording
from nb_durable.session import capture, credentials
from nb_durable.session.background import Jobs
from nb_durable.session.change_watch import ChangeWatch
from nb_durable.session.screen import Screen
from nb_durable.session.session import Session
from nb_durable.state import Changes, Reading, Unrestorable
from nb_durable.steps import keeping
from nb_durable.steps.lineage import predecessor
from nb_durable.units import age
from nb_durable.validity.verdict import (
    OUTSIDE_KINDS,
    Cause,
    Mark,
    Verdict,
    decide,
    guard,
    kind_of,
    shorten,
    unreplayable,
)

_MARKS_KEPT = 8  # each costs a synced record, and the first is the one that matters


class AtTheStep(Forecast):
    """The world at the step itself, where its variables are known too."""

    def __init__(self, session: Session, cell: Cell, reading: Reading) -> None:
        attempt = session.join()
        super().__init__(attempt.archive, session.files, session.outline(), attempt.run.attempt)
        self.cell, self._reading, self._session = cell, reading, session

    def changed(self, result: StepResult) -> list[str]:
        return capture.changed(self.recording(result), result.seq, self._reading, self.files)

    def rewritten(self, result: StepResult, paths: Collection[str]) -> bool:
        keys = [f"file:{path}" for path in paths]
        return all(map(self._session.edits.made, paths)) and not self._session.edited_since(result.seq, keys)


class StepExecution:
    def __init__(self, session: Session, cell: Cell, screen: Screen) -> None:
        self.session, self.cell, self.screen = session, cell, screen
        self.attempt = attempt = session.rejoin()
        self.options = cell.options or Options()
        session.arrive(cell)
        session.visited[cell.key] = time.time(), cell
        session.catch_up(attempt)
        if cell.key not in attempt.run.steps and (before := predecessor(attempt.archive, cell, session.outline())):
            attempt.record("renamed", step=cell.key, **{"from": before.key})
        self.step = attempt.run.step(cell.key)
        self.again = self.step.visited == attempt.run.attempt
        self.frame = session.frame = CallContext(session, cell, screen, self)
        self.reading: Reading
        self.verdict: Verdict
        self.result: StepResult | None = None  # the one that it replayed or made
        self.may_repeat = False  # the user's word, good for this one execution
        self.first_seq = attempt.run.seq
        self.started = time.time()
        self.watch: Watch | None = None
        self.fault: str | None = None  # a failure of our own, for which it is not recorded
        self._asked_at: int | None = None
        self._start_noted = False
        self._loose_work: str | None = None
        self.change_watch: ChangeWatch
        self.bases: list[Basis] = []
        self._marks: list[str] = []
        self._word_spent = False
        self._rollback: Callable[..., None] | None = None
        self._names = {"step": cell.key, "label": cell.label, "cell": cell.id}

    @property
    def variables(self) -> dict[str, str | None]:
        """Those that the step began with, as inputs."""
        keys = [] if self.fault else [f"var:{name}" for name in self.reading.variables]
        return {key: self.reading.token(key) for key in keys}

    @property
    def given(self) -> str:
        return self.attempt.journal.digest(repr([*self.variables.values()]).encode())

    def note_fault(self, fault: str) -> None:
        self.fault = self.fault or fault

    def note_start(self) -> None:
        """A call or a checkpoint is being recorded. `keep` may later have to say how they are out of date."""
        if not (self._start_noted or self.fault):
            self._start_noted, start = True, {"code": self.cell.digest, "inputs": self.variables}
            if not any(start.items() <= earlier.items() for earlier in self.step.starts):
                self.attempt.event("started-from", step=self.step.key, **start)

    def decide(self) -> Verdict:
        with contained(self.note_fault):
            return self._decide()
        self._execute_because("its inputs could not be checked", Cause.NATURE)
        return self.verdict

    def _decide(self) -> Verdict:
        assert self.cell.code
        self.reading = self.session.scope.read(self.cell.code)
        if self.step.keep and (other := keeping.review(self.session, self.step, self.cell, self.reading)):
            self.frame.note(f"`keep` did not cover this: {other}")
        self._world = AtTheStep(self.session, self.cell, self.reading)
        options = self.options
        # New values are not worth repeating a write for.
        if self.cell.auto and not self.step.marks and all(result.cheap for result in self.step.results):
            options = replace(options, ttl=self.session.settings.resume_within)
        if self.cell.auto and self.again and not self.step.keep:
            self._execute_because("it was executed again", Cause.EDIT)
        else:
            self.verdict = decide(self.step, self.cell.digest, options, self._world)
        return self.verdict

    def _execute_because(self, reason: str, cause: Cause) -> None:
        self.verdict = guard(self.step, self.options, self.attempt.run.attempt, Verdict(Mark.RUN, reason, cause=cause))

    def restore(self, set_up: Callable[[], None] = lambda: None, *, over: bool = False) -> dict[str, object] | None:
        """Bring back the verdict's answer, and return its nameless values. None: it will not load, so execute."""
        result = self.verdict.result
        assert result
        recording = self.attempt.archive.recording(result.blob)
        kept = self._refreshed(recording) if self.verdict.cause else None
        try:
            set_up()
            extra = self.reading.restore(recording.manifest, self.attempt.journal.blobs, over=over)
        except Unrestorable as error:
            if kept:
                raise self._costly(f"cannot be kept: {error}", f"Run `%durable redo {self.step.key}`.") from None
            self._execute_because(f"its record would not load ({error})", Cause.NATURE)
            return None
        if kept:
            flags = {"owes": result.owes, "marks": self.step.marks, "unsandboxed": self.step.unsandboxed}
            outcome = Status.FAILED if recording.error else Status.COMPLETED
            self._settled(kept, outcome, result.started, result.finished, result.size, **flags)
            result = self.step.results[-1]
            self.verdict = replace(self.verdict, result=result)
        if recording.budget is not None:
            self.session.budget = recording.budget
        self.frame.deferred = recording.deferred if result.owes else []
        self.replayed()
        return extra

    def replayed(self) -> None:
        assert self.verdict.result
        self.attempt.event("replayed", result=self.verdict.result.seq, **self._names)
        self.result = self.verdict.result
        self.frame.notes += self.session.files.put_back(self.result)
        self.frame.notes += credentials.remarks(self.attempt.archive.recording(self.result.blob))
        self.session.passed(self.result)

    def _refreshed(self, recording: Recording) -> Recording:
        """A kept record stands for the present inputs, so that it stays settled."""
        assert self.cell.code
        credentials.vouch_for(recording)
        keys = {*recording.inputs, *(f"var:{name}" for name in self.cell.code.reads)}
        keys |= {f"watch:{spec}" for spec in self.options.watch}
        outside = {key: current(key, self.attempt.journal.digest) for key in keys if kind_of(key) in OUTSIDE_KINDS}
        inside = {key: token for key in keys - outside.keys() if (token := self.reading.token(key)) is not None}
        wrote = {path: current(f"file:{path}", self.attempt.journal.digest) for path in recording.wrote}
        return replace(recording, inputs=inside | outside, wrote=wrote)

    def permit(self) -> None:
        """Refuse to execute where that could repeat a write, waste hours, or read the wrong file."""
        verdict, step, session = self.verdict, self.step, self.session
        result = verdict.result
        session.files.reach(step)
        if verdict.mark is Mark.WARN and not session.orders.allow_repeat_writes:
            raise self._may_repeat(f"must execute again: {verdict.reason}")
        if result and verdict.cause is Cause.DRIFT and not session.headless:
            costly = result.seconds > session.settings.costly_after or any(step.spend.values())
            if costly and not session.edited_since(result.seq, verdict.changed):
                cost = f"took {age(result.seconds)}" + " and has spend" * any(step.spend.values())
                remedy = f"Run `%durable keep {step.key}` to use its record, or `%durable redo {step.key}`."
                raise self._costly(f"{cost}, and {verdict.reason} although nobody edited anything", remedy)
        if (limit := session.orders.max_steps) is not None and session.steps_executed >= limit and not self.cell.auto:
            raise DurableStop(Problem.BUDGET_PASSED, f"{limit} steps have executed. Resume, or raise --max-steps.")
        for key in self.attempt.archive.recording(result.blob).inputs if result else ():
            if kind_of(key) == "file":
                session.require_current(key.partition(":")[2])

    def _costly(self, what: str, remedy: str) -> DurableError:
        return DurableError(Problem.COSTLY_STEP, f'step "{self.cell.label}" {what}.\n{remedy}')

    def _may_repeat(self, what: str) -> DurableStop:
        name = f" {self.step.key}" if self.options.name else ""
        remedy = "pass `--allow-repeat-writes` to nb-durable, or run" if self.session.headless else "run"
        message = (
            f'step "{self.cell.label}" {what}.\nCheck what it did, then {remedy} `%durable allow-repeat-writes{name}`.'
        )
        return DurableStop(Problem.MAY_REPEAT_WRITES, message)

    def use_word(self) -> None:
        """Take the user's leave to repeat writes, if it was given."""
        self.may_repeat = self.step.allowed or self.session.orders.allow_repeat_writes
        self._word_spent = bool(self.step.marks) and self.step.marked_in != self.attempt.run.attempt
        if self.step.allowed:
            self.attempt.record("spent-allowance", step=self.step.key)

    def begin(self) -> None:
        session, verdict = self.session, self.verdict
        self.use_word()
        session.steps_executed += 1
        # Nobody asked for a cheap cell's values to expire, and an edit to its code shows as a new cell.
        meant = not self.cell.auto or self.again or self.step.redo or verdict.changed
        if verdict.cause is Cause.EDIT and meant:
            self._asked_at = self.attempt.run.seq
        facts = {"auto": self.cell.auto, "text": "" if self.options.name else self.cell.gist}
        self.attempt.event("began", reason=redact(verdict.reason), **facts, **self._names, **self._changed)
        if not self.fault:
            with contained(self.note_fault):
                self._take_baseline()
        self._start()

    @property
    def _changed(self) -> dict[str, object]:
        return {"changed": list(self.verdict.changed)} if hasattr(self, "verdict") and self.verdict.changed else {}

    def _take_baseline(self) -> None:
        self.bases = bases(self)
        self.reading.begin()
        if self.options.retries:
            sink = Collector(self.attempt)
            try:
                self._rollback, self.attempt.held = self.reading.snapshot(sink), sink.refs
            except NoRoom as error:  # the first try needs no way back
                self.frame.note(f"it cannot be retried: {error}")

    def _start(self) -> None:
        self.started = time.time()
        if self.options.writes:
            self._mark("is declared `--writes`")
        self.session.changed()
        if not self.fault:
            with contained(self.note_fault):
                self.watch = capture.watch(self.session, self.cell, self.reading, self._mark, self.options.watch)
        # Its writes are marked, whatever else has failed.
        self.watch = self.watch or self.session.observer.watch(digest=None, on_mark=self._mark, only=())
        self._jobs = Jobs(self.session.background)
        self.watch.on_command = self._note_command
        self.change_watch = ChangeWatch(self, self.watch)

    def _mark(self, what: str) -> None:
        what = redact(what)
        if self.options.read_only or what in self._marks or len(self._marks) >= _MARKS_KEPT:
            return
        with self.frame.stopping(), self.session.observer.quiet():
            self.attempt.record("marked", step=self.step.key, what=what)
        self._marks.append(what)

    def stop_watching(self) -> Seen:
        watch, self.watch = self.watch, None
        return self.change_watch.stop(self.frame.with_inherited(watch.stop())) if watch else Seen()

    def _note_command(self, command: Command) -> None:
        if not (command.sandboxed or self.step.unsandboxed):
            with self.session.observer.quiet():
                self.attempt.event("unsandboxed", step=self.step.key)

    def retry(self) -> None:
        """Go back to the state that the step began with."""
        if self._marks and (self._word_spent or not self.may_repeat):
            raise self._may_repeat(f"failed after it {self._marks[0]}, so it is not retried")
        self._word_spent |= bool(self._marks)
        if not self._rollback:
            raise Unrestorable("the state that it began with was not saved")
        self._rollback(self.attempt.journal.blobs)
        self.stop_watching()
        self.frame.close()
        self.frame = self.session.frame = CallContext(self.session, self.cell, self.screen, self)
        self._start()

    def _used(self) -> set[str]:
        assert self.cell.code
        return {*self.reading.variables, *self.cell.code.binds}

    def is_disturbed(self) -> bool:
        return bool(self.session.subshells.meddled(used := self._used(), used))

    @contextmanager
    def without_foreign_variables(self) -> Iterator[None]:
        self.session.foreign = self.session.subshells.bound() - self._used()
        try:
            yield
        finally:
            self.session.foreign = ()

    def changes(self, extra: Mapping[str, object], *, completed: bool) -> Changes:
        unfinished = self._jobs.unfinished()  # first, since it may end while the changes are worked out
        with self.without_foreign_variables():
            changes = self.reading.changes(extra=extra, drop=self.options.drop, completed=completed)
        if unfinished:
            self._loose_work = f"{unfinished} when it ended (wait for it in the step)"
        else:
            self._loose_work = self._jobs.fed(self._used(), changes.names)
        self._disturbed = self.session.subshells.meddled(self._used(), changes.names)
        return changes

    def settle(self, changes: Changes, seen: Seen, facts: Recording, finished: float, *, cheap: bool) -> str | None:
        """Record this execution. Returns why it will not replay, if that is known already."""
        sink = Collector(self.attempt)
        recording = capture.save(facts, changes, seen, sink, self.screen.outputs())
        recording.dropped, recording.deferred = list(self.options.drop), self.frame.deferred
        recording.budget = self.frame.budget
        if self._loose_work:
            recording.live = {**recording.live, "": self._loose_work}
        interrupted = self.session.interrupts.pending
        outcome = Status.STOPPED if interrupted else Status.FAILED if facts.error else Status.COMPLETED
        flags = {
            "disturbed": self._disturbed,
            "owes": bool(recording.deferred),
            "cheap": cheap,
            "marks": self._marks,
            "error": facts.error,
            "unsandboxed": any(not command.sandboxed for command in seen.commands),
        }
        self._settled(recording, outcome, self.started, finished, sink.size, **flags)
        self.result = self.step.results[-1]
        self.session.passed(self.result)
        made = [*(f"var:{name}" for name in recording.names), *(f"file:{path}" for path in recording.wrote)]
        self.session.redone.step_executed(recording.inputs, made, self._asked_at)
        self.disown_files()
        self.attempt.held = []
        self.attempt.give_back()
        if self._disturbed:
            return f"a subshell may have changed `{self._disturbed}`; `%durable keep {self.step.key}` accepts that"
        return unreplayable(recording, self.options, self._world)

    def _settled(
        self, recording: Recording, outcome: Status, started: float, finished: float, size: int, **flags: object
    ) -> None:
        before = self.attempt.journal.blobs.written
        blob = self.attempt.put(recording)
        size += self.attempt.journal.blobs.written - before
        flags = {name: flag for name, flag in {**flags, "files": bool(recording.wrote)}.items() if flag}
        facts = {"code": self.cell.digest, "blob": blob, "started": started, "finished": finished, "size": size}
        self.attempt.record("settled", outcome=outcome, **facts, **flags, **self._names)
        self.session.files.add(self.step.results[-1])

    def disown_files(self) -> None:
        """A step above replayed because this one was to replace its file anyway, and now it has not."""
        for path, writer in self.session.files.stranded(self.step):
            self.session.pin_to(writer, path)
            name = shorten(path, self.attempt.archive.workspace)
            self.frame.notes.append(
                f'{name} is still as this step used to leave it: Run All to redo "{writer.step.label}"'
            )

    def pass_by(self, seen: Seen) -> None:
        """Auto mode: the cell is not worth a record, so it counts as a plain one."""
        self.attempt.event("passed", step=self.step.key)
        self.session.files.unsettled.forget(self.step.key, lambda change: True)
        if self._marks:
            self.session.note_plain_write(self.cell, self._marks[0])
        self.session.pin(seen)
        self.session.follow_redone(self.cell, seen)

    def leave(
        self, status: Status, error: str | None = None, *, refused: bool = False, seen: Seen | None = None
    ) -> None:
        """The visit ends with no new answer. What its body did then counts as a plain cell's doing."""
        if seen := self.stop_watching() if self.watch else seen:
            self.session.passed(None, tuple(seen.wrote))
            self.session.scope.executing(self.cell.code)
            self.session.scope.executed(self.cell.code)
            binds = self.cell.code.binds if self.cell.code else ()
            self.session.redone.step_executed(self.variables, [f"var:{name}" for name in binds], self._asked_at)
        self.attempt.event("left", status=status, error=error, refused=refused, **self._names, **self._changed)
