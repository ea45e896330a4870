"""The writes that an unchanged step made before. A new write is compared with them, and refused if in doubt."""

from __future__ import annotations

import time
from collections import Counter

from nb_durable.errors import DurableStop, Problem, Refusal
from nb_durable.inside.context import CallContext
from nb_durable.inside.step_start import StepStart
from nb_durable.journal.signed import FORMAT
from nb_durable.runs.model import Write
from nb_durable.runs.reasons import Cause
from nb_durable.runs.records import Intent
from nb_durable.units import age


class ExpectedWrites:
    """Executions that should make the same writes share a round."""

    def __init__(self, context: CallContext, start: StepStart) -> None:
        self._context, self.start = context, start
        self.spared: list[Write] = []  # not sent again
        self._made = context.counter.counts  # has each write's key too, those of replayed calls and iterations included
        given = context.attempt.journal.digest(repr([*start.variables.values()]).encode())
        self.basis = [context.cell.digest, given]
        writes = context.step.writes.values()
        self._of_earlier_formats = [
            each.intent for each in writes if each.intent.format < FORMAT and not start.may_repeat
        ]
        last = max((write.intent for write in writes), key=lambda intent: intent.seq, default=None)
        alike, unchanged = self._compare(context, start, last) if last else (False, False)
        self.same_basis = last is not None and last.basis == self.basis
        self.round = last.round + (not unchanged) if last else 0
        earlier = [write for write in writes if alike and last and write.intent.round == last.round]
        self._all = earlier if unchanged else []
        self._ordered = [write for write in reversed(self._all) if write.intent.ordered]
        self._twins: dict[str, list[Write]] = {}
        for write in earlier:
            if write.intent.likeness:
                self._twins.setdefault(write.intent.likeness, []).append(write)

    def _compare(self, context: CallContext, start: StepStart, last: Intent) -> tuple[bool, bool]:
        """Whether nobody has edited what led to `last`, and whether the very same writes are due again."""
        if last.seq >= start.first_seq or start.verdict.action.replays:
            return True, True  # an earlier try of this very execution, or the one that is being replayed
        edited = start.verdict.cause is Cause.EDIT and start.verdict.changed
        if last.basis[0] != self.basis[0] or start.may_repeat or edited:
            return False, False
        if last.basis == self.basis:
            return True, True
        # Its variables differ. In a live kernel that may be the user's doing, with no edit to show for it.
        alike = not context.session.edited_since(last.seq, start.variables)
        return alike, alike and not start.again

    def _missing(self) -> list[Write]:
        return [write for write in self._all if write.intent.write not in self._made]

    def overtaken(self) -> Write | None:
        """A write of the cell's own thread that should have come before any new one."""
        while self._ordered and self._ordered[-1].intent.write in self._made:
            self._ordered.pop()
        return self._ordered[-1] if self._ordered else None

    def twin(self, likeness: str) -> Write | None:
        """An earlier write that differs only in a time or a random value, while none such has come up again."""
        twins = self._twins.get(likeness, [])
        if any(write.intent.write in self._made for write in twins):
            self._twins.pop(likeness, None)  # so those values are data, and stay the same
            return None
        return twins[0] if twins else None

    def predates_format(self, function: str) -> bool:
        """Whether an earlier format holds a write by that function which has not come up again."""
        older = (each for each in self._of_earlier_formats if each.function == function)
        return any(each.write not in self._made for each in older)

    def refuse_other(self, name: str, earlier: Write) -> Refusal:
        other = (
            "with other arguments than"
            if name == earlier.intent.function
            else f"in place of `{earlier.intent.function}`, sent"
        )
        advice = "If they hold a time or a random value, give the write a `key=` that does not."
        return self.refuse(f"is unchanged, but calls `{name}` {other} {age(time.time() - earlier.at)} ago", advice)

    def refuse(self, what: str, advice: str) -> Refusal:
        name = self._context.cell.key
        message = f'step "{name}" {what}.\n{advice} To send it, run `%durable allow-repeat-writes {name}`'
        ending = ", or pass `--allow-repeat-writes` to nb-durable." if self._context.session.headless else "."
        return self._context.halt(DurableStop(Problem.UNCONFIRMED_WRITE, message + ending))

    def summary(self, *, finished: bool) -> list[str]:
        counts, lines = Counter(write.intent.function for write in self.spared), []
        for name, last in {write.intent.function: write for write in self.spared}.items():
            sent = f"{counts[name]:,} writes, the last sent" if counts[name] > 1 else "sent"
            lines.append(f"`{name}` not sent again ({sent} {age(time.time() - last.at)} ago)")
        if finished and (missing := self._missing()):
            lines.append(f"{len(missing):,} of its earlier writes did not come up again")
        return lines
