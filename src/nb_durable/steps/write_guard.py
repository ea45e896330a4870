"""A step's undeclared writes: marks each on disk before it happens, and asks before one could be repeated."""

from __future__ import annotations

from nb_durable.errors import DurableStop, Problem
from nb_durable.inputs import shorten
from nb_durable.inside.context import CallContext
from nb_durable.observe import Command
from nb_durable.redact import redact
from nb_durable.runs import records
from nb_durable.steps.arrival import Arrival
from nb_durable.validity.verdict import Action, Verdict

_MARKS_KEPT = 8  # each costs a synced record, and the first is the one that matters


class WriteGuard:
    def __init__(self, at: Arrival) -> None:
        self._at = at
        self.marks: list[str] = []  # of this execution
        self.since_checkpoint = 0  # how many of them, other than appends
        self._appended: set[str] = set()
        self.may_repeat = False
        self._permission_used = False

    def permit(self, verdict: Verdict) -> None:
        if verdict.action is Action.WARN and not self._at.session.orders.allow_repeat_writes:
            raise self._refusal(f"must execute again: {verdict.explain(self._at.step)}")

    def take_permission(self) -> None:
        """Use up the one-time permission from `allow-repeat-writes`, if it was given."""
        at, step = self._at, self._at.step
        self.may_repeat = step.allowed or at.session.orders.allow_repeat_writes
        self._permission_used = bool(step.marks) and step.marked_in != at.attempt.run.attempt
        if step.allowed:
            at.attempt.write(records.AllowanceUsed(step=step.key))

    def permit_retry(self) -> None:
        if self.marks and (self._permission_used or not self.may_repeat):
            raise self._refusal(f"failed after it {self.marks[0]}, so it is not retried")
        self._permission_used |= bool(self.marks)

    def mark(self, context: CallContext, what: str, appended: str = "") -> None:
        """`appended`: the file, if it is an append. A loop that goes on may be able to take that back."""
        at, what = self._at, redact(what)
        name = shorten(appended, at.attempt.archive.workspace) if len(self._appended) < _MARKS_KEPT else ""
        if at.options.read_only or appended in self._appended:
            return
        is_new = what not in self.marks and len(self.marks) < _MARKS_KEPT
        if name or is_new or not self.since_checkpoint:
            with context.stopping(), at.session.observer.quiet():
                at.attempt.write(records.Marked(step=at.step.key, what=what, appended=name))
        self.marks += [what] * is_new
        self._appended |= {appended} if name else set()
        self.since_checkpoint += not name

    def note_command(self, command: Command) -> None:
        at = self._at
        if not (command.sandboxed or at.step.unsandboxed):
            with at.session.observer.quiet():
                at.attempt.write(records.Unsandboxed(step=at.step.key))

    def _refusal(self, what: str) -> DurableStop:
        at = self._at
        command = "`%durable allow-repeat-writes" + (f" {at.step.key}`" if at.options.name else "`")
        remedy = "pass `--allow-repeat-writes` to nb-durable, or run" if at.session.headless else "run"
        message = f'step "{at.cell.label}" {what}.\nCheck what it did, then {remedy} {command}.'
        return DurableStop(Problem.MAY_REPEAT_WRITES, message)
