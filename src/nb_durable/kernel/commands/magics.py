"""Registers `%durable`, and a real `%%step`, with their help and completion."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING, Any

from nb_durable.errors import DurableError, Problem
from nb_durable.kernel.commands import actions as commands
from nb_durable.kernel.commands.completion import Completion
from nb_durable.kernel.notebook import header
from nb_durable.kernel.overrides import Overrides

if TYPE_CHECKING:
    from nb_durable.kernel.extension import Extension


class Magics:
    def __init__(self, extension: Extension) -> None:
        self._extension, self._shell = extension, extension.shell

        def step(line: str, cell: str) -> None:
            raise DurableError(Problem.USAGE, "`%%step` must be the first line of its cell, comments aside.")

        def durable(line: str) -> None:
            if said := commands.run(extension, _words(line)):
                extension.screen.say(said)

        step.__doc__, durable.__doc__ = header.parser().format_help(), _help()
        self._shell.register_magic_function(step, "cell")
        self._shell.register_magic_function(durable, "line")
        self._completion = Completion(extension)
        self._shell.Completer.custom_matchers.append(self._completion.matcher)
        self._overrides = Overrides()
        self._load = self._overrides.put(self._shell.extension_manager, "load_extension", self._load_again)

    def _load_again(self, name: str) -> Any:
        """A second Run All has just cleared the plan from under `%load_ext`, and auto-load has yet to show it."""
        if name != "nb_durable" or name not in self._shell.extension_manager.loaded:
            return self._load(name)
        self._extension.notebook.identify()
        return self._extension.greet()

    def close(self) -> None:
        self._overrides.undo()
        self._shell.Completer.custom_matchers.remove(self._completion.matcher)
        magics = self._shell.magics_manager.magics
        magics["cell"].pop("step", None)
        magics["line"].pop("durable", None)


def _words(line: str) -> list[str]:
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
    try:
        words = list(lexer)
    except ValueError as error:
        raise DurableError(Problem.USAGE, f"%durable: {str(error).lower()}.") from None
    return words[: words.index("#")] if "#" in words else words


def _help() -> str:
    entries = (f"%durable {commands.usage(name)}\n    {command.__doc__}" for name, command in commands.COMMANDS.items())
    return "\n".join(["Look at this notebook's run, and steer it. Alone, it shows the plan.\n", *entries])
