"""Tab completion on a `%%step` header and after `%durable`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from IPython.core import completer

from nb_durable.errors import Refusal
from nb_durable.kernel.binding import ShellBinding
from nb_durable.kernel.commands import actions as commands
from nb_durable.kernel.notebook import header

_LINE = re.compile(r"\s*(%%step|#\s*durable:\s*step|%durable)\s(.*)")


class Completion:
    def __init__(self, binding: ShellBinding) -> None:
        self._binding = binding
        self.matcher: Any = self._match_word
        if hasattr(completer, "context_matcher"):  # from IPython 8.6, a matcher can silence the others
            self.matcher = completer.context_matcher(priority=100, identifier="nb_durable")(lambda at: self._match(at))

    def _match(self, context: Any) -> Any:
        typed, words = self._complete(context.text_until_cursor)
        found = [completer.SimpleCompletion(word, type="keyword") for word in words]
        return {"completions": found, "matched_fragment": typed, "suppress": bool(found)}

    def _match_word(self, word: str) -> list[str]:
        return self._complete(self._binding.shell.Completer.text_until_cursor)[1]

    def _complete(self, text: str) -> tuple[str, list[str]]:
        """The word that is being typed, and what it may become."""
        if line := _LINE.fullmatch(text.rpartition("\n")[2]):
            *before, typed = re.split(r"\s+", line[2].lstrip())
            with suppress(Refusal), self._binding.session.observer.quiet():
                words = self._arguments(before) if line[1] == "%durable" else _options(before)
                return typed, [word for word in words if word.startswith(typed)]
        return "", []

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
