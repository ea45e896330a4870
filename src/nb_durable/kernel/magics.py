"""Registers `%durable`, and a real `%%step` for help and completion."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

from nb_durable.errors import DurableError, Problem
from nb_durable.kernel import commands

if TYPE_CHECKING:
    from nb_durable.kernel.extension import Extension


def register(extension: Extension) -> None:
    def step(line: str, cell: str) -> None:
        raise DurableError(Problem.USAGE, "`%%step` must be the first line of its cell, comments aside.")

    def durable(line: str) -> None:
        lexer = shlex.shlex(line, posix=True)
        lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
        try:
            words = list(lexer)
        except ValueError as error:
            raise DurableError(Problem.USAGE, f"%durable: {str(error).lower()}.") from None
        commands.run(extension, words[: words.index("#")] if "#" in words else words)

    extension.shell.register_magic_function(step, "cell")
    extension.shell.register_magic_function(durable, "line")


def unregister(extension: Extension) -> None:
    magics = extension.shell.magics_manager.magics
    magics["cell"].pop("step", None)
    magics["line"].pop("durable", None)
