"""Takes one step through its life: a method for each phase of `lifecycle.py`."""

from __future__ import annotations

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress

from nb_durable.analysis.cells import Cell
from nb_durable.analysis.points import Points
from nb_durable.errors import Problem, Refusal
from nb_durable.faults import contained, describe_fault
from nb_durable.inside.checkpoints.resuming import Route, RouteFinder
from nb_durable.inside.context import CallContext
from nb_durable.inside.step_start import StepStart
from nb_durable.inside.writes.declare import deliver
from nb_durable.inside.writes.outbox import Outbox
from nb_durable.journal import NoRoom
from nb_durable.redact import redact
from nb_durable.runs import records
from nb_durable.runs.model import StepResult
from nb_durable.runs.reasons import Cause, Reason, Why
from nb_durable.runs.records import Status
from nb_durable.session.change_watch import watching_deferred
from nb_durable.session.deadline import TimedOut, back_off, deadline
from nb_durable.session.session import Session
from nb_durable.state import Reading, Unrestorable
from nb_durable.steps import conditions, deciding, keeping, plain, report, results
from nb_durable.steps.arrival import arrive
from nb_durable.steps.body import Body
from nb_durable.steps.lifecycle import AT_REST, Outcome, Phase, after
from nb_durable.steps.policy import AutoPolicy, StepPolicy
from nb_durable.steps.shell import Shell
from nb_durable.steps.write_guard import WriteGuard
from nb_durable.validity.checkpoints import CheckpointJudge
from nb_durable.validity.verdict import Action, Judge, Verdict

_ASKS = (Problem.MAY_REPEAT_WRITES, Problem.UNCONFIRMED_WRITE)


class StepExecution:
    def __init__(self, session: Session, cell: Cell, shell: Shell) -> None:
        self._session, self._shell, self._quiet = session, shell, session.observer.quiet
        with self._quiet():
            self._at = at = arrive(session, cell)
        self._policy, self._guard = (AutoPolicy if cell.auto else StepPolicy)(at), WriteGuard(at)
        self._phase = Phase.CHOOSING
        # For the calls in a condition, and for a replay's deferred writes. Each try of the body has its own.
        self._context = CallContext(session, cell, shell.screen, at.notes, at.step)
        self._context.open()
        self._reading: Reading | None = None  # of the variables, before the body
        self._fault: str | None = None  # of our own, in deciding
        self._judge: Judge  # once it is deciding
        self._verdict = Verdict(Action.RUN)
        self._body: Body | None = None
        self._result: StepResult | None = None  # that it replayed or made
        self._line: report.Line | None = None

    async def run(self) -> None:
        while self._phase not in AT_REST:
            try:
                outcome = _PHASES[self._phase](self)
                self._advance(await outcome if inspect.isawaitable(outcome) else outcome)
            except BaseException as error:
                self._abandon(error)

    def finish(self) -> None:
        """The shell's hooks have run, so all the outputs are out."""
        try:
            if self._phase is Phase.AWAITING_OUTPUTS:
                self._advance(Outcome.OK)
                self._advance(self._save())
            if self._phase is Phase.DELIVERING:
                self._advance(self._deliver())
        except BaseException as error:
            self._abandon(error)
        finally:
            self._context.close()
            self._session.leave()

    def _advance(self, outcome: Outcome) -> None:
        self._phase = after(self._phase, outcome)
        if self._phase in (Phase.DONE, Phase.ABANDONED):
            report.show(self._at, self._context, self._line)

    def _choose(self) -> Outcome:
        at = self._at
        if not at.options.when or conditions.holds(at, at.options.when):
            return Outcome.OK
        at.attempt.write(records.Left(status=Status.SKIPPED, **at.names))
        results.pin_files_left_stale(at)
        self._line = report.skipped(at)
        return Outcome.SKIP

    def _decide(self) -> Outcome:
        at, faults = self._at, list[str]()
        assert at.cell.code
        with self._quiet(), contained(faults.append):
            self._reading = reading = self._session.scope.read(at.cell.code)
            if at.step.keep:
                keeping.review(at, reading)
            self._judge, forced = self._judge_with(reading), self._policy.must_execute()
            self._verdict = self._judge.execute(forced) if forced else self._judge.decide()
            self._verdict = deciding.with_parts_named(at, self._verdict, reading)
        if faults:
            self._fault, self._reading, self._judge = faults[0], None, self._judge_with(None)
            self._verdict = self._judge.execute(Reason(Why.UNREPLAYABLE, "its inputs could not be checked"))
        return Outcome.OK if self._verdict.action.replays and not self._result_to_put_back() else Outcome.MUST_EXECUTE

    def _judge_with(self, reading: Reading | None) -> Judge:
        at = self._at
        present = deciding.present_at(self._session, at.cell.digest, self._policy.ttl(), reading)
        return deciding.judge_of(self._session, at.step, at.cell, at.options, present)

    def _result_to_put_back(self) -> StepResult | None:
        result = self._verdict.result
        return (
            result if result and self._verdict.action.replays and self._policy.executes_then_restores(result) else None
        )

    async def _restore(self) -> Outcome:
        at, shell, result, reading = self._at, self._shell, self._verdict.result, self._reading
        assert result and reading
        with self._quiet(), report.transfer(at, shell.screen, "restoring", result.size):
            recording = at.attempt.archive.recording(result.blob)
            outputs = at.attempt.archive.outputs(recording)
            try:
                shell.configure(recording.magics)
                if self._verdict.reason:
                    result, state = results.restore_kept(at, reading, result)
                else:
                    state = results.restore(at, reading, result)
            except Unrestorable as error:
                self._verdict = self._judge.execute(Reason(Why.UNREPLAYABLE, f"its record would not load ({error})"))
                return Outcome.MUST_EXECUTE
            results.note_replay(at, result)
        self._result = result
        with contained(at.notes.add):
            shell.replay(outputs, state)
        # These change how the shell compiles the cells below.
        if futures := [node for node in shell.statements if getattr(node, "module", None) == "__future__"]:
            await shell.run(futures, last=False)
        return Outcome.OK

    def _recheck(self) -> Outcome:
        at, result = self._at, self._result
        assert result
        if result.outcome is Status.COMPLETED:
            conditions.verify(at, afresh=False)
        if result.owes:
            self._guard.take_permission()
            self._context.start_step(self._start())
            self._context.defer(at.attempt.archive.recording(result.blob).deferred)
        self._line = report.replayed(at, result, self._verdict)
        return Outcome.OK

    def _start(self) -> StepStart:
        at = self._at
        return StepStart(at.options, self._verdict, at.first_seq, at.again, self._guard.may_repeat, self._reading)

    def _permit(self) -> Outcome:
        at, session, verdict = self._at, self._session, self._verdict
        with self._quiet():
            session.files.reach(at.step)
            route = self._find_route()
            if not route or route.may_repeat_writes:
                self._guard.permit(verdict)
            deciding.explain_drift(at, verdict)
            deciding.refuse_if_costly(at, verdict, saved=route.hops[-1].record.saves if route else 0)
            deciding.refuse_replaced_files(at, verdict)
            if self._policy.counts_as_step:
                deciding.count_against_max_steps(session)
            self._guard.take_permission()
            asked = verdict.cause is Cause.EDIT and self._policy.was_asked_for(verdict)
            session.redone.step_begins(at.attempt.run.seq if asked else None)
            began = records.Began(
                why=verdict.reason.why if verdict.reason else "",
                reason=redact(verdict.explain(at.step)),
                changed=verdict.changed,
                auto=at.cell.auto,
                text="" if at.options.name else at.cell.gist,
                **at.names,
            )
            at.attempt.write(began)
            if route and route.reading and at.cell.code:
                self._reading = route.reading
                route.reading.go_back(at.cell.code)
            session.remains = None
            self._body = Body(at, self._shell, self._guard, self._start(), self._fault, route)
        return Outcome.OK

    def _find_route(self) -> Route | None:
        """To the furthest of its checkpoints that holds."""
        at = self._at
        if at.step.checkpoints and self._reading and self._policy.may_go_on():
            with contained(at.notes.add):
                judge = CheckpointJudge(self._judge, at.attempt.archive, Points(self._shell.statements, at.cell.digest))
                return RouteFinder(self._session, at.cell, judge, self._reading).find(at.notes, self._verdict.cause)
        return None

    async def _execute(self) -> Outcome:
        at, shell, body = self._at, self._shell, self._body
        assert body
        self._context.close()
        with self._quiet():
            body.begin_try()
        self._context = body.context
        capturing = shell.capturing(
            body.facts.magics, body.watch.outside.add_watched, terminal=self._policy.needs_terminal
        )
        try:
            with capturing, deadline(at.options.timeout, f'step "{at.cell.label}"'):
                await body.run()
            body.end_try()
            with contained(body.note_fault):
                self._context.audit()
            if not shell.error:
                conditions.verify(at, afresh=True)
        except Exception as error:
            body.end_try()
            # A time limit has been shown already, with the line that the body had come to.
            shell.fail(error, show=not isinstance(shell.error, TimedOut))
        return Outcome.BODY_FAILED if shell.error else Outcome.OK

    def _recover(self) -> Outcome:
        at, shell, body, error = self._at, self._shell, self._body, self._shell.error
        assert body and error
        if not isinstance(error, Exception) or isinstance(error, Refusal):
            raise error
        if body.tries <= at.options.retries and not self._session.interrupts.pending and self._roll_back(body):
            report.show(at, self._context, report.retrying(at, body.tries, wait := back_off(body.tries)))
            time.sleep(wait)
            shell.forgive()
            return Outcome.TRY_AGAIN
        if not at.options.allow_fail:
            raise error
        body.facts.error = report.describe(error)
        self._context.reset_deferred()
        shell.forgive()
        return Outcome.OK

    def _roll_back(self, body: Body) -> bool:
        self._guard.permit_retry()
        try:
            with self._quiet():
                body.roll_back()
        except Unrestorable as why:
            self._at.notes.add(f"not retried: {why}")
            return False
        return True

    def _save(self) -> Outcome:
        body, interrupted = self._body, self._session.interrupts.pending
        assert body
        with self._quiet():
            body.stop_watching()
            if self._context.deferred:
                self._context.part(Outbox).vet_deferred()
            cheap, why_not = self._policy.is_cheap(body.work), body.fault
            if not (why_not or (cheap and interrupted)):
                try:
                    with nullcontext() if cheap else report.transfer(self._at, self._shell.screen, "saving"):
                        self._record(body, cheap=cheap)
                    return Outcome.INTERRUPTED if interrupted else Outcome.OK
                except Refusal:
                    raise
                except Exception as error:  # the work is done, and must not be failed for want of a record
                    why_not = str(error) if isinstance(error, NoRoom) else describe_fault(error)
            body.count_as_plain()
            self._leave(Status.STOPPED if interrupted else Status.COMPLETED)
        self._line = report.unrecorded(why_not) if why_not else None
        return Outcome.INTERRUPTED if interrupted else Outcome.OK

    def _record(self, body: Body, *, cheap: bool) -> None:
        at, changes = self._at, body.changes()
        if cheap and not changes.names:
            return plain.treat_as_plain(at, body.stop_watching(), self._guard.marks)
        if (earlier := self._result_to_put_back()) and self._put_back(earlier, changes.digest if cheap else ""):
            return None
        self._result = result = body.settle(changes, cheap=cheap)
        obstacle = self._judge.obstacle(at.attempt.archive.recording(result.blob))
        if not cheap:
            self._line = report.recorded(at, result, self._verdict, obstacle)
        elif obstacle or result.disturbed:  # it will execute every time, as a plain cell does
            plain.treat_as_plain(at, body.stop_watching(), self._guard.marks)
        return None

    def _put_back(self, result: StepResult, values: str) -> bool:
        """Give a cheap cell the values that it had before, on which the slow cells below were recorded."""
        at, archive = self._at, self._at.attempt.archive
        assert self._reading
        if values != (recording := archive.recording(result.blob)).values:
            try:
                state = results.restore(at, self._reading, result, over=True)
            except Unrestorable:
                return False
            self._shell.replay(archive.outputs(recording), state, clear=True)
            self._line = report.put_back(result)
        results.note_replay(at, result)
        return True

    def _deliver(self) -> Outcome:
        at, scope = self._at, self._session.scope
        if self._context.deferred:
            scope.executing(None)
            try:
                with watching_deferred(self._session, at.step):
                    for write in self._context.part(Outbox).deferred():
                        deliver(*write)
            finally:
                scope.executed(None)
            if self._result:
                at.attempt.write(records.Delivered(step=at.step.key, answer=self._result.seq))
        return Outcome.OK

    def _abandon(self, error: BaseException) -> None:
        shell, stopped = self._shell, isinstance(error, KeyboardInterrupt | asyncio.CancelledError)
        # A library may answer an interrupt with an error of its own.
        stopped |= self._session.interrupts.pending and not isinstance(error, Refusal | TimedOut)
        if error is not shell.error:
            shell.fail(error)
        # The journal itself may be what failed, and that has just been shown.
        with suppress(Refusal), self._quiet():
            if self._body and not self._result:
                self._body.count_as_plain()
                self._body.leave_remains()
            self._leave(Status.STOPPED if stopped else Status.FAILED, error)
        if isinstance(error, conditions.CheckFailed) and self._at.options.allow_fail:
            shell.forgive()
        self._line = None
        self._advance(Outcome.ERROR)

    def _leave(self, status: Status, error: BaseException | None = None) -> None:
        problem = error.problem if isinstance(error, Refusal) else None
        left = records.Left(
            status=status,
            error=report.describe(error) if error else None,
            problem=problem.code if problem else None,
            refused=problem in _ASKS,
            changed=self._verdict.changed,
            **self._at.names,
        )
        self._at.attempt.write(left)


_PHASES: dict[Phase, Callable[[StepExecution], Outcome | Awaitable[Outcome]]] = {
    Phase.CHOOSING: StepExecution._choose,
    Phase.DECIDING: StepExecution._decide,
    Phase.RESTORING: StepExecution._restore,
    Phase.RECHECKING: StepExecution._recheck,
    Phase.PERMITTING: StepExecution._permit,
    Phase.EXECUTING: StepExecution._execute,
    Phase.RECOVERING: StepExecution._recover,
    Phase.DELIVERING: StepExecution._deliver,
}
