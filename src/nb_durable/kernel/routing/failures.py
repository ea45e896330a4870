"""Failing a cell, and clearing its failure."""

from __future__ import annotations

from typing import Any

from nb_durable.errors import Refusal
from nb_durable.redact import redact

_LONGEST = 2000


def error_of(result: Any) -> BaseException | None:
    error: BaseException | None = result.error_in_exec if result.error_before_exec is None else result.error_before_exec
    return error


def fail(shell: Any, result: Any, error: BaseException) -> None:
    """Setting the result's error is what makes the kernel's reply an error, which stops Run All."""
    result.error_before_exec, result.error_in_exec = None, error
    shell.last_execution_succeeded = False
    ours = error.__traceback__ is None or isinstance(error, TimeoutError | AssertionError | KeyboardInterrupt)
    if ours and not isinstance(error, Refusal):
        shell._showtraceback(type(error), error, shell.InteractiveTB.get_exception_only(type(error), error))
    else:
        shell.showtraceback((type(error), error, error.__traceback__))


def clear(result: Any) -> None:
    result.error_before_exec = result.error_in_exec = None


def describe(error: BaseException) -> str:
    text = str(error) if isinstance(error, Refusal) else f"{type(error).__name__}: {error}".removesuffix(": ")
    return redact(text)[:_LONGEST]
