"""Registers `%durable`, and a real `%%step`, with their help and completion."""

from __future__ import annotations

from typing import Any

from nb_durable.errors import DurableError, Problem
from nb_durable.kernel.binding import ShellBinding
from nb_durable.kernel.commands import actions as commands
from nb_durable.kernel.commands.board import Board
from nb_durable.kernel.commands.completion import Completion
from nb_durable.kernel.notebook import header
from nb_durable.kernel.notebook.words import split
from nb_durable.patching import Patcher


class MagicFunctions:
    def __init__(self, binding: ShellBinding, board: Board) -> None:
        self._notebook, self._board, self._shell = binding.notebook, board, binding.shell

        def step(line: str, cell: str) -> None:
            raise DurableError(Problem.USAGE, "`%%step` must be the first line of its cell, comments aside.")

        def durable(line: str) -> None:
            if said := commands.run(binding, board, _words(line)):
                binding.screen.say(said)

        step.__doc__, durable.__doc__ = header.parser().format_help(), _help()
        self._shell.register_magic_function(step, "cell")
        self._shell.register_magic_function(durable, "line")
        self._completion = Completion(binding)
        self._shell.Completer.custom_matchers.append(self._completion.matcher)
        self._patcher = Patcher()
        self._load = self._patcher.put(self._shell.extension_manager, "load_extension", self._load_again)

    def _load_again(self, name: str) -> Any:
        """A second Run All has just cleared the plan from under `%load_ext`, and auto-load has yet to show it."""
        if name != "nb_durable" or name not in self._shell.extension_manager.loaded:
            return self._load(name)
        self._notebook.identify()
        return self._board.greet()

    def close(self) -> None:
        self._patcher.undo()
        self._shell.Completer.custom_matchers.remove(self._completion.matcher)
        magics = self._shell.magics_manager.magics
        magics["cell"].pop("step", None)
        magics["line"].pop("durable", None)


def _words(line: str) -> list[str]:
    try:
        return split(line)
    except ValueError as error:
        raise DurableError(Problem.USAGE, f"%durable: {str(error).lower()}.") from None


def _help() -> str:
    entries = (f"%durable {commands.usage(name)}\n    {command.__doc__}" for name, command in commands.COMMANDS.items())
    return "\n".join(["Look at this notebook's run, and steer it. Alone, it shows the plan.\n", *entries])
