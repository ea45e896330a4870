"""Tab completion on a `%%step` header and after `%durable`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress

from IPython.core.completer import CompletionContext, SimpleCompletion, SimpleMatcherResult, context_matcher

from nb_durable.errors import Refusal
from nb_durable.kernel.binding import ShellBinding
from nb_durable.kernel.commands import actions as commands
from nb_durable.kernel.notebook import header

_LINE = re.compile(r"\s*(%%step|%durable)\s(.*)")


class Completion:
    def __init__(self, binding: ShellBinding) -> None:
        self._binding = binding

    @context_matcher(priority=100, identifier="nb_durable")  # type: ignore[untyped-decorator]
    def matcher(self, context: CompletionContext) -> SimpleMatcherResult:
        if line := _LINE.fullmatch(context.text_until_cursor.rpartition("\n")[2]):
            *before, typed = re.split(r"\s+", line[2].lstrip())
            with suppress(Refusal), self._binding.session.observer.quiet():
                words = _options(before) if line[1] == "%%step" else self._arguments(before)
                found = [SimpleCompletion(word, type="keyword") for word in words if word.startswith(typed)]
                return {"completions": found, "matched_fragment": typed, "suppress": bool(found)}
        return {"completions": [], "suppress": False}

    def _arguments(self, before: list[str]) -> Iterable[str]:
        binding = self._binding
        if not before:
            return commands.COMMANDS
        parameters = commands.usage(before[0]).split() if before[0] in commands.COMMANDS else []
        wanted = parameters[len(before)].strip("[]") if len(before) < len(parameters) else ""
        if wanted == "RUN":
            return [ref.id[:8] for ref in binding.session.store.runs(binding.notebook.workspace)]
        if wanted in ("STEP", "NAME") and before[0] != "name" and (plan := binding.plan()):
            return [str(row.number) if row.key.startswith("#") else row.name for row in plan.rows]
        return []


def _options(before: list[str]) -> list[str]:
    """Nothing where an option's value is due: IPython completes variables and paths."""
    actions = {flag: action for action in header.parser()._actions for flag in action.option_strings}
    return [] if before and before[-1] in actions and actions[before[-1]].nargs != 0 else list(actions)
