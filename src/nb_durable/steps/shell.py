"""The interface between the engine and the shell. `kernel/routing/ipython_shell.py` is IPython's side of it."""

from __future__ import annotations

import ast
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from nb_durable.runs.recording import Output
from nb_durable.session.screen import Screen

Magics = list[list[str]]  # those that configure the kernel: a name and its line
ShellState = dict[str, object]  # what is in no variable, such as the last expression's value


class Shell(Protocol):
    """For one cell."""

    statements: list[ast.stmt]
    has_one_namespace: bool  # not so a shell that is embedded in a function

    @property
    def screen(self) -> Screen: ...

    @property
    def error(self) -> BaseException | None:
        """What the cell has failed with."""

    async def run(self, statements: list[ast.stmt], *, last: bool = True) -> None:
        """Execute them as a plain cell's. An exception is shown, and becomes `error`. The `last` may show a value."""

    def fail(self, error: BaseException, *, show: bool = True) -> None: ...

    def forgive(self) -> None:
        """The failure stays on the screen, but the notebook goes on."""

    def capturing(
        self, magics: Magics, watch: Callable[[str], None], *, terminal: bool
    ) -> AbstractContextManager[None]:
        """Around one try: keep the outputs, add to `magics`, and `watch` files that only the shell knows it reads."""

    def state(self, *, ran_commands: bool) -> ShellState: ...

    def configure(self, magics: Magics) -> None: ...

    def replay(self, outputs: list[Output], state: ShellState, *, clear: bool = False) -> None: ...


class CellExecution(Protocol):
    """A step's or a plain cell's. The shell calls each once, in this order, with its own hooks in between."""

    async def run(self) -> None: ...

    def finish(self) -> None: ...
