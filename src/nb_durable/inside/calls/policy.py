"""How often a recorded function is tried, for how long, and which of its failures are recorded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from nb_durable.errors import DurableError, Problem, Refusal
from nb_durable.settings import parse_duration

Failures = type[BaseException] | Sequence[type[BaseException]] | bool


class Policy(NamedTuple):
    retries: int = 0
    timeout: float | None = None
    allow_fail: tuple[type[BaseException], ...] = ()
    awaits: bool = False  # a coroutine that it returns is run to its end
    shared: bool = False

    def settles(self, error: BaseException | None) -> bool:
        return error is None or (isinstance(error, self.allow_fail) and not isinstance(error, Refusal))

    def tries_again(self, error: BaseException | None, failures: int) -> bool:
        return isinstance(error, Exception) and not isinstance(error, Refusal) and failures < self.retries


def make_policy(retries: int, timeout: float | str | None, allow_fail: Failures, shared: bool) -> Policy:
    if not isinstance(shared, bool):
        raise DurableError(Problem.USAGE, f"shared={shared!r} is neither True nor False.")
    if isinstance(allow_fail, bool):
        allow_fail = (Exception,) * allow_fail
    failures = tuple(allow_fail) if isinstance(allow_fail, list | tuple) else (allow_fail,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in failures):
        raise DurableError(Problem.USAGE, f"allow_fail={allow_fail!r} is not an exception type or a tuple of them.")
    if not isinstance(retries, int) or retries < 0:
        raise DurableError(Problem.USAGE, f"retries={retries!r} is not a whole number of 0 or more.")
    try:
        return Policy(retries, None if timeout is None else parse_duration(str(timeout)), failures, shared=shared)
    except ValueError as error:
        raise DurableError(Problem.USAGE, f"timeout: {error}.") from None
