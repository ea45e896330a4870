"""Words the line under a step."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

from nb_durable.inside.calls.log import CallLog
from nb_durable.inside.context import CallContext
from nb_durable.inside.writes.outbox import Outbox
from nb_durable.kernel.outputs.screen import Screen
from nb_durable.redact import redact
from nb_durable.runs.model import Status
from nb_durable.steps.execution import StepExecution
from nb_durable.units import age, size
from nb_durable.validity.verdict import Cause, Mark

_SLOW_TRANSFER = 1.0


def remarks(frame: CallContext) -> list[str]:
    """What happened to the calls, writes and loops inside a cell."""
    found = list(frame.notes)
    if (calls := frame.parts.get(CallLog)) and calls.replayed:
        found.append(f"{calls.replayed:,} of {calls.replayed + calls.made:,} calls replayed")
    return found + (outbox.summary() if (outbox := frame.parts.get(Outbox)) else [])


class Report:
    def __init__(self, visit: StepExecution, screen: Screen) -> None:
        self._visit, self._screen = visit, screen
        self.silent = False
        self.obstacle: str | None = None
        self.unrecorded: str | None = None

    def _say(self, event: str, mark: str, words: str, *more: str, loud: bool = False) -> None:
        cell = self._visit.cell
        name = f"{cell.options.name}: " if cell.options and cell.options.name else ""
        text = redact(" · ".join([f"{mark} {name}{words}", *more, *remarks(self._visit.frame)]))
        self._screen.say(text, loud=loud, event=event, step=cell.label)

    def _failed_commands(self) -> list[str]:
        result = self._visit.result
        return self._visit.attempt.archive.recording(result.blob).failed_commands if result else []

    def skipped(self) -> None:
        self._say("skipped", "–", f"skipped, since `{self._visit.options.when}` is false")

    def retrying(self, failures: int, wait: float) -> None:
        self._say("retrying", "↺", f"retry {failures} of {self._visit.options.retries} in {age(wait)}")

    def replayed(self) -> None:
        visit, result = self._visit, self._visit.result
        assert result
        old = time.time() - result.finished
        stale = old > visit.session.settings.resume_within and visit.attempt.archive.recording(result.blob).remote
        what = "replayed its allowed failure" if result.outcome is Status.FAILED else "replayed"
        more = [f"saved {age(result.seconds)}", *self._failed_commands()]
        if visit.verdict.cause:
            more.append(visit.verdict.reason)
        if visit.verdict.mark is Mark.WRITES:
            more.append("finished its deferred writes")
        if stale:
            more.append(f"its data from a server is {age(old)} old: `%durable redo {visit.step.key}` fetches it again")
        self._say("replayed", visit.verdict.mark.value, f"{what} from {age(old)} ago", *more, loud=stale)

    def put_back(self) -> None:
        assert self._visit.result
        old = age(time.time() - self._visit.result.finished)
        self._say("replayed", "✓", f"kept its values from {old} ago; execute it again for new ones")

    def executed(self) -> None:
        visit, verdict = self._visit, self._visit.verdict
        if self.unrecorded:
            return self._say("unrecorded", "⚠", f"not recorded: {self.unrecorded}", loud=True)
        if self.silent or not visit.result:
            return self.gave_up()
        if visit.result.outcome is Status.STOPPED:
            advice = f"if you stopped it early on purpose, `%durable keep {visit.step.key}` accepts it as it is"
            return self._say("unrecorded", "⚠", "not settled, since it ran on after an interrupt", advice, loud=True)
        what = "recorded its allowed failure" if visit.result.outcome is Status.FAILED else "recorded"
        words, more = f"{what} ({size(visit.result.size)})", self._failed_commands()
        if verdict.cause is not Cause.UNSETTLED or verdict.reason != "not run yet":
            words, more = f"ran again: {verdict.reason}", [words, *more]
        if self.obstacle and self.obstacle != verdict.reason:
            more.append(f"it will run again: {self.obstacle}")
        return self._say("recorded", "●", words, *more, loud=bool(self.obstacle))

    def gave_up(self) -> None:
        if found := remarks(self._visit.frame):
            self._screen.say(redact(" · ".join(found)))

    @contextmanager
    def transfer(self, verb: str) -> Iterator[None]:
        """Show how a save or a restore is going, once it has taken a while."""
        blobs, result = self._visit.attempt.journal.blobs, self._visit.verdict.result
        due, moved = time.monotonic() + _SLOW_TRANSFER, 0
        first = due
        total = result.size // 10**6 if result and verb == "restoring" else 0

        def advance(count: int) -> None:
            nonlocal due, moved
            moved += count
            if time.monotonic() >= due:
                due = time.monotonic() + 0.25
                self._screen.progress(f"{verb}, MB", moved // 10**6, max(total, moved // 10**6) if total else None)

        blobs.progress = advance
        try:
            yield
        finally:
            blobs.progress = None
            if due != first:
                self._screen.end_progress()
