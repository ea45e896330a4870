"""The choices in which a cell in auto mode differs from a `%%step`. Its phases are the same."""

from __future__ import annotations

import ast
import time

from nb_durable.runs.model import StepResult
from nb_durable.runs.reasons import Reason, Why
from nb_durable.steps.arrival import Arrival
from nb_durable.steps.shell import Shell
from nb_durable.validity.verdict import Verdict

WORTH_RECORDING = 1.0  # seconds


class StepPolicy:
    needs_terminal = False
    counts_as_step = True  # for `--max-steps`

    def __init__(self, at: Arrival) -> None:
        self._at = at

    def ttl(self) -> float | None:
        return self._at.options.ttl

    def must_execute(self) -> Reason | None:
        """Whatever it has recorded."""
        return None

    def executes_then_restores(self, result: StepResult) -> bool:
        """Whether it executes although the result holds, and has that result's values put back afterwards."""
        return False

    def was_asked_for(self, verdict: Verdict) -> bool:
        """Whether an execution that an edit has caused is one that somebody meant."""
        return True

    async def run_body(self, shell: Shell) -> None:
        await shell.run(shell.statements)

    def is_cheap(self, seconds: float) -> bool:
        """Whether it is recorded only for the values that it left, and with no line."""
        return False


class AutoPolicy(StepPolicy):
    needs_terminal = True  # the cell may be a `!vim`
    counts_as_step = False
    _importing = 0.0

    def ttl(self) -> float | None:
        """A cheap cell's values expire, unless new ones would repeat a write."""
        step = self._at.step
        cheap = not step.marks and all(result.cheap for result in step.results)
        return self._at.session.settings.resume_within if cheap else None

    def must_execute(self) -> Reason | None:
        return Reason(Why.EXECUTED_AGAIN) if self._at.again and not self._at.step.keep else None

    def executes_then_restores(self, result: StepResult) -> bool:
        """A cheap cell may set a library up in ways that nothing sees."""
        return result.cheap and not (result.files or self._at.step.marks)

    def was_asked_for(self, verdict: Verdict) -> bool:
        """Nobody asked for a cheap cell's values to expire, and an edit to its code shows as a new cell."""
        return bool(self._at.again or self._at.step.redo or verdict.changed)

    async def run_body(self, shell: Shell) -> None:
        """A replay would import as slowly, so imports are timed apart, and do not make a cell worth recording."""
        statements = shell.statements
        imports = [index for index, node in enumerate(statements) if isinstance(node, ast.Import | ast.ImportFrom)]
        rest = imports[-1] + 1 if imports else 0
        for index, statement in enumerate(statements[:rest]):
            began = time.time()
            await shell.run([statement], last=False)
            if shell.error:
                return
            self._importing += (time.time() - began) * (index in imports)
        await shell.run(statements[rest:])

    def is_cheap(self, seconds: float) -> bool:
        return seconds - self._importing <= WORTH_RECORDING
