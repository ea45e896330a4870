"""Takes one step through IPython: replays it, or executes its body with checks and retries and settles it."""

from __future__ import annotations

import ast
import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from typing import Any

from nb_durable.analysis.cells import Cell
from nb_durable.errors import Problem, Refusal
from nb_durable.faults import contained, describe_fault
from nb_durable.inside.checkpoints.code import turn_inside_out
from nb_durable.inside.writes import deliver
from nb_durable.inside.writes.outbox import Outbox
from nb_durable.journal import NoRoom
from nb_durable.kernel.outputs.screen import Screen
from nb_durable.kernel.routing import configuration
from nb_durable.kernel.routing.failures import clear, describe, error_of, fail
from nb_durable.observe import Seen
from nb_durable.runs.model import Status
from nb_durable.runs.recording import Recording
from nb_durable.session.change_watch import watching_deferred
from nb_durable.session.deadline import TimedOut, back_off, deadline
from nb_durable.session.session import Session
from nb_durable.state import Unrestorable
from nb_durable.steps import conditions
from nb_durable.steps.execution import StepExecution
from nb_durable.steps.report import Report

# Executes statements of the cell; the flag says whether they end it, and so may show a result.
Body = Callable[[list[ast.stmt], bool], Awaitable[bool]]
WORTH_RECORDING = 1.0  # seconds, in auto mode
_ASKS = (Problem.MAY_REPEAT_WRITES, Problem.UNCONFIRMED_WRITE)


class Driver:
    def __init__(self, shell: Any, session: Session, screen: Screen, cell: Cell, result: Any) -> None:
        self._shell, self._session, self._screen, self._result = shell, session, screen, result
        self._quiet = session.observer.quiet
        with self._quiet():
            self._visit = StepExecution(session, cell, screen)
        self._report = Report(self._visit, screen)
        self._facts = Recording()
        self._executed = self._rehearsal = False
        self._finished = self._importing = 0.0

    async def run(self, nodes: list[ast.stmt], body: Body) -> None:
        """All that happens before IPython's own hooks, which may still draw figures."""
        visit = self._visit
        try:
            if visit.options.when and not conditions.holds(visit, visit.options.when):
                visit.leave(Status.SKIPPED)
                visit.disown_files()
                self._report.skipped()
            elif self._replay():
                # These change how the shell compiles the cells below.
                await body([node for node in nodes if getattr(node, "module", None) == "__future__"], False)
            else:
                await self._execute(nodes, body)
        except BaseException as error:
            self._executed = False
            self._give_up(error)

    def _replay(self) -> bool:
        visit = self._visit
        with self._quiet():
            result = visit.decide().result
            if not (result and visit.verdict.replays):
                return False
            recording = visit.attempt.archive.recording(result.blob)
            # A cheap cell may set a library up in ways unseen, so it executes, and its values are put back after.
            self._rehearsal = result.cheap and not (recording.wrote or visit.step.marks)
            if self._rehearsal:
                return False
            outputs = visit.attempt.archive.outputs(recording)
            with self._report.transfer("restoring"):
                extra = visit.restore(lambda: configuration.apply(self._shell, recording.magics))
        if extra is None:
            return False
        with contained(visit.frame.note):
            self._present(outputs, extra, clear=False)
        try:
            if not recording.error:
                conditions.verify(visit, afresh=False)
        except conditions.CheckFailed as error:
            if not visit.options.allow_fail:
                raise
            self._give_up(error)
            clear(self._result)
            return True
        if result.owes:
            visit.use_word()
            self._deliver()
        self._report.replayed()
        return True

    def _present(self, outputs: Any, extra: dict[str, object], *, clear: bool) -> None:
        if "registered" in extra:
            configuration.Registries(self._shell).apply(extra["registered"])
        if "exit_code" in extra:
            self._shell.user_ns["_exit_code"] = extra["exit_code"]
        self._screen.show(outputs, clear=clear, **{"result": extra["result"]} if "result" in extra else {})

    async def _execute(self, nodes: list[ast.stmt], body: Body) -> None:
        visit = self._visit
        with self._quiet():
            visit.permit()
            visit.begin()
        if "loop" in visit.cell.python:
            turn_inside_out(nodes, self._session.namespace)
        self._registries = configuration.Registries(self._shell)
        for failures in range(visit.options.retries + 1):
            if failures:
                try:
                    with self._quiet():
                        visit.retry()
                except Unrestorable as why:
                    visit.frame.notes.append(f"not retried: {why}")
                    break
                self._report.retrying(failures, back_off(failures))
                time.sleep(back_off(failures))
                clear(self._result)
            self._screen.open_cell(record=True)
            error = await self._try(nodes, body)
            if not isinstance(error, Exception) or isinstance(error, Refusal) or self._session.interrupts.pending:
                break
        if error and not (visit.options.allow_fail and isinstance(error, Exception) and not isinstance(error, Refusal)):
            raise error
        if error:
            self._facts.error = describe(error)
            visit.frame.deferred.clear()
            clear(self._result)
        self._executed = True

    async def _try(self, nodes: list[ast.stmt], body: Body) -> BaseException | None:
        visit, self._facts = self._visit, Recording()
        assert visit.watch
        magics = configuration.noting(self._shell, self._facts.magics, visit.watch.add_watched)
        # In auto mode the cell may be a `!vim`, which needs the terminal.
        piping = nullcontext() if visit.cell.auto else self._screen.piping()
        try:
            with magics, piping, deadline(visit.options.timeout, f'step "{visit.cell.label}"'):
                await (self._time_imports(nodes, body) if visit.cell.auto else body(nodes, True))
            self._finished = time.time()
            with contained(visit.note_fault):
                visit.frame.audit()
            if not error_of(self._result):
                conditions.verify(visit, afresh=True)
        except Exception as error:
            self._finished = time.time()
            if isinstance(error_of(self._result), TimedOut):  # shown already, with the line that it had come to
                self._result.error_in_exec = error
            else:
                fail(self._shell, self._result, error)
        return error_of(self._result)

    async def _time_imports(self, nodes: list[ast.stmt], body: Body) -> None:
        """A replay would import as slowly, so imports do not make a cell worth recording."""
        imports = [index for index, node in enumerate(nodes) if isinstance(node, ast.Import | ast.ImportFrom)]
        rest = imports[-1] + 1 if imports else 0
        for index, node in enumerate(nodes[:rest]):
            began = time.time()
            if await body([node], False):
                return
            self._importing += (time.time() - began) * (index in imports)
        await body(nodes[rest:], True)

    def finish(self) -> None:
        """Settle what was executed, now that all its outputs are out."""
        if not self._executed:
            return
        try:
            with self._quiet():
                seen = Seen()
                with contained(self._visit.note_fault):
                    seen = self._visit.stop_watching()
                if self._visit.frame.deferred:
                    self._visit.frame.part(Outbox).vet_deferred()
                self._settle(seen)
            self._deliver()
            self._report.executed()
        except BaseException as error:
            self._give_up(error)

    def _settle(self, seen: Seen) -> None:
        visit, facts, report = self._visit, self._facts, self._report
        cheap = visit.cell.auto and self._finished - visit.started - self._importing <= WORTH_RECORDING
        if visit.fault:
            return self._unrecorded(seen, visit.fault)
        if cheap and self._session.interrupts.pending:
            return visit.leave(Status.STOPPED, seen=seen)
        extra = {} if self._result.result is None else {"result": self._result.result}
        if seen.commands and "_exit_code" in self._shell.user_ns:
            extra["exit_code"] = self._shell.user_ns["_exit_code"]
        if registered := self._registries.changes():
            extra["registered"] = registered
        try:
            with report.transfer("saving") if not cheap else nullcontext():
                changes = visit.changes(extra, completed=not facts.error)
                report.silent = cheap
                if cheap and not changes.names:
                    return visit.pass_by(seen)
                facts.values = changes.digest if cheap else ""
                if self._rehearsal and self._put_back(facts.values):
                    return None
                report.obstacle = visit.settle(changes, seen, facts, self._finished, cheap=cheap)
                if cheap and report.obstacle:  # it will execute every time, as a plain cell does
                    visit.pass_by(seen)
        except Refusal:
            raise
        except Exception as error:  # the work is done, and must not be failed for want of a record
            self._unrecorded(seen, str(error) if isinstance(error, NoRoom) else describe_fault(error))
        return None

    def _put_back(self, values: str) -> bool:
        """Give a cheap cell the values that it had before, on which the slow cells below were recorded."""
        visit = self._visit
        assert visit.verdict.result
        recording = visit.attempt.archive.recording(visit.verdict.result.blob)
        if values == recording.values:
            visit.replayed()
            return True
        if (extra := visit.restore(over=True)) is None:
            return False
        self._present(visit.attempt.archive.outputs(recording), extra, clear=True)
        self._report.put_back()
        return True

    def _unrecorded(self, seen: Seen, why: str) -> None:
        self._visit.leave(Status.STOPPED if self._session.interrupts.pending else Status.COMPLETED, seen=seen)
        self._report.unrecorded = why

    def _deliver(self) -> None:
        visit = self._visit
        if not visit.frame.deferred or (self._executed and self._session.interrupts.pending):
            return
        self._session.scope.executing(None)
        try:
            with watching_deferred(visit):
                for write in visit.frame.part(Outbox).deferred():
                    deliver(*write)
        finally:
            self._session.scope.executed(None)
        if visit.result:
            visit.attempt.record("delivered", step=visit.step.key, result=visit.result.seq)

    def _give_up(self, error: BaseException) -> None:
        if error is not error_of(self._result):
            fail(self._shell, self._result, error)
        stopped = isinstance(error, KeyboardInterrupt | asyncio.CancelledError)
        refused = isinstance(error, Refusal) and error.problem in _ASKS
        # The journal itself may be what failed, and that has just been shown.
        with suppress(Refusal), self._quiet():
            self._visit.leave(Status.STOPPED if stopped else Status.FAILED, describe(error), refused=refused)
        self._report.gave_up()
