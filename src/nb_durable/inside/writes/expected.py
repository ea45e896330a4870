"""The writes that an unchanged step made before, against which a new write of its is held."""

from __future__ import annotations

from nb_durable.inside.counter import CallCounter
from nb_durable.runs.model import Write
from nb_durable.steps.execution import StepExecution
from nb_durable.validity.verdict import Cause


class Expected:
    """Executions that should make the same writes share a round."""

    def __init__(self, visit: StepExecution, slots: CallCounter) -> None:
        self._made = slots.counts  # has each write's key too, those of replayed calls and iterations included
        self.basis = [visit.cell.digest, visit.given]
        last = max(visit.step.writes.values(), key=lambda write: write.seq, default=None)
        alike, unchanged = self._compare(visit, last) if last else (False, False)
        self.same_basis = last is not None and last.basis == self.basis
        self.round = last.round + (not unchanged) if last else 0
        earlier = [write for write in visit.step.writes.values() if alike and last and write.round == last.round]
        self._all = earlier if unchanged else []
        self._ordered = [write for write in reversed(self._all) if write.ordered]
        self._twins: dict[str, list[Write]] = {}
        for write in earlier:
            if write.likeness:
                self._twins.setdefault(write.likeness, []).append(write)

    def _compare(self, visit: StepExecution, last: Write) -> tuple[bool, bool]:
        """Whether nobody has edited what led to `last`, and whether the very same writes are due again."""
        if last.seq >= visit.first_seq or visit.verdict.replays:
            return True, True  # an earlier try of this very visit, or the execution that is being replayed
        edited = visit.verdict.cause is Cause.EDIT and visit.verdict.changed
        if last.basis[0] != self.basis[0] or visit.may_repeat or edited:
            return False, False
        if last.basis == self.basis:
            return True, True
        # Its variables differ. In a live kernel that may be the user's doing, with no edit to show for it.
        alike = not visit.session.edited_since(last.seq, visit.variables)
        return alike, alike and not visit.again

    def missing(self) -> list[Write]:
        return [write for write in self._all if write.key not in self._made]

    def overtaken(self) -> Write | None:
        """A write of the cell's own thread that should have come before any new one."""
        while self._ordered and self._ordered[-1].key in self._made:
            self._ordered.pop()
        return self._ordered[-1] if self._ordered else None

    def twin(self, likeness: str) -> Write | None:
        """An earlier write that differs only in a time or a random value, while none such has come up again."""
        twins = self._twins.get(likeness, [])
        if any(write.key in self._made for write in twins):
            self._twins.pop(likeness, None)  # so those values are data, and stay the same
            return None
        return twins[0] if twins else None
