"""IPython's side of the engine's `Shell`, for one cell."""

from __future__ import annotations

import ast
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from nb_durable.analysis import swallowing
from nb_durable.errors import Refusal
from nb_durable.kernel.outputs.screen import IPythonScreen
from nb_durable.kernel.routing import configuration
from nb_durable.runs.recording import Output
from nb_durable.steps.shell import Magics, ShellState

RunNodes = Callable[[list[ast.stmt], bool], Awaitable[object]]


class IPythonShell:
    def __init__(self, shell: Any, screen: IPythonScreen, result: Any, nodes: list[ast.stmt], run: RunNodes) -> None:
        """`result` is IPython's `ExecutionResult`. Its error makes the kernel's reply an error, which stops Run All."""
        self.statements, self.screen = nodes, screen
        self._shell, self._result, self._run = shell, result, run
        self.has_one_namespace = shell.user_ns is shell.user_global_ns
        self._registries: configuration.Registries | None = None

    @property
    def error(self) -> BaseException | None:
        return error_of(self._result)

    async def run(self, statements: list[ast.stmt], *, last: bool = True) -> None:
        await self._run(swallowing.counted(statements) if self._registries else list(statements), last)

    def fail(self, error: BaseException, *, show: bool = True) -> None:
        shell = self._shell
        self._result.error_before_exec, self._result.error_in_exec = None, error
        shell.last_execution_succeeded = False
        ours = error.__traceback__ is None or isinstance(error, TimeoutError | AssertionError | KeyboardInterrupt)
        if show and ours and not isinstance(error, Refusal):
            shell._showtraceback(type(error), error, shell.InteractiveTB.get_exception_only(type(error), error))
        elif show:
            shell.showtraceback((type(error), error, error.__traceback__))

    def forgive(self) -> None:
        self._result.error_before_exec = self._result.error_in_exec = None

    @contextmanager
    def capturing(self, magics: Magics, watch: Callable[[str], None], *, terminal: bool) -> Iterator[None]:
        self._registries = self._registries or configuration.Registries(self._shell)
        self.screen.open_cell(record=True)
        self._shell.ast_transformers.append(counter := swallowing.Counter())  # for the code under `%%time`
        try:
            with configuration.noting(self._shell, magics, watch), nullcontext() if terminal else self.screen.piping():
                yield
        finally:
            self._shell.ast_transformers.remove(counter)

    def state(self, *, ran_commands: bool) -> ShellState:
        state: ShellState = {} if self._result.result is None else {"result": self._result.result}
        if ran_commands and "_exit_code" in self._shell.user_ns:
            state["exit_code"] = self._shell.user_ns["_exit_code"]
        if self._registries and (registered := self._registries.changes()):
            state["registered"] = registered
        return state | self.screen.widget_state()

    def configure(self, magics: Magics) -> None:
        configuration.apply(self._shell, magics)

    def replay(self, outputs: list[Output], state: ShellState, *, clear: bool = False) -> None:
        if "registered" in state:
            configuration.Registries(self._shell).apply(state["registered"])
        if "exit_code" in state:
            self._shell.user_ns["_exit_code"] = state["exit_code"]
        self.screen.widgets.restore(state)
        self.screen.show(outputs, clear=clear, **{"result": state["result"]} if "result" in state else {})


def error_of(result: Any) -> BaseException | None:
    error: BaseException | None = result.error_in_exec if result.error_before_exec is None else result.error_before_exec
    return error
