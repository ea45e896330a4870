"""`durable.step`: each call is recorded as it returns, and answers from its record after that."""

from __future__ import annotations

import asyncio
import functools
import inspect
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, cast, overload

from nb_durable.engine.call_log import Call, CallLog
from nb_durable.engine.deadline import back_off, within
from nb_durable.engine.frame import Frame, Nest, current_frame, current_nest
from nb_durable.errors import DurableError, Problem
from nb_durable.settings import parse_duration

F = TypeVar("F", bound=Callable[..., Any])
Failures = type[BaseException] | Sequence[type[BaseException]] | bool


class Policy(NamedTuple):
    retries: int = 0
    timeout: float | None = None
    allow_fail: tuple[type[BaseException], ...] = ()


@overload
def step(function: F, /) -> F: ...
@overload
def step(*, retries: int = 0, timeout: float | str | None = None, allow_fail: Failures = ()) -> Callable[[F], F]: ...
def step(function: Any = None, /, *, retries: int = 0, timeout: Any = None, allow_fail: Failures = ()) -> Any:
    """Record each call of a function, sync or async.

    `retries` makes a call that raised again, with back-off; `timeout` limits each try; an exception whose type is in
    `allow_fail` is recorded, and raised again on replay.
    """
    policy = _policy(retries, timeout, allow_fail)
    return _wrap(function, policy) if function is not None else lambda function: _wrap(function, policy)


def _policy(retries: int, timeout: float | str | None, allow_fail: Failures) -> Policy:
    if isinstance(allow_fail, bool):
        allow_fail = (Exception,) * allow_fail
    failures = tuple(allow_fail) if isinstance(allow_fail, list | tuple) else (allow_fail,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in failures):
        raise DurableError(Problem.USAGE, f"allow_fail={allow_fail!r} is not an exception type or a tuple of them.")
    if not isinstance(retries, int) or retries < 0:
        raise DurableError(Problem.USAGE, f"retries={retries!r} is not a whole number of 0 or more.")
    try:
        return Policy(retries, None if timeout is None else parse_duration(str(timeout)), failures)
    except ValueError as error:
        raise DurableError(Problem.USAGE, f"timeout: {error}.") from None


def _wrap(function: F, policy: Policy) -> F:
    if not callable(function) or inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise DurableError(Problem.USAGE, f"durable.step records what a function returns, and {function!r} does not.")

    def recorded(*args: Any, **kwargs: Any) -> Any:
        return call(function, policy, args, kwargs)

    async def recorded_async(*args: Any, **kwargs: Any) -> Any:
        return await _call_async(function, policy, args, kwargs)

    wrapper = functools.wraps(function)(recorded_async if inspect.iscoroutinefunction(function) else recorded)
    wrapper.nb_durable_policy = policy  # type: ignore[attr-defined]
    return cast(F, wrapper)


def call(function: Callable[..., Any], policy: Policy, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if (frame := current_frame()) is None:
        return persist(None, function, policy, args, kwargs)
    log: CallLog = frame.part(CallLog)
    pending = log.prepare(function, args, kwargs)
    if not log.recall(pending):
        make(log, pending, function, policy, args, kwargs)
    return pending.result()


def make(
    log: CallLog, pending: Call, function: Callable[..., Any], policy: Policy, args: Sequence[Any], kwargs: Any
) -> None:
    with _Making(log, pending, policy):
        pending.value = persist(log.frame, function, policy, args, kwargs)


async def _call_async(function: Callable[..., Any], policy: Policy, args: Sequence[Any], kwargs: Any) -> Any:
    if (frame := current_frame()) is None:
        return await _persist_async(None, function, policy, args, kwargs)
    log: CallLog = frame.part(CallLog)
    pending = log.prepare(function, args, kwargs)
    if not log.recall(pending):
        with _Making(log, pending, policy):
            pending.value = await _persist_async(frame, function, policy, args, kwargs)
    return pending.result()


def persist(frame: Frame | None, function: Callable[..., Any], policy: Policy, args: Sequence[Any], kwargs: Any) -> Any:
    """Call the function, within its time limit and as often as its policy allows."""
    if not policy.retries and policy.timeout is None:
        return function(*args, **kwargs)
    failures = 0
    while True:
        try:
            return within(policy.timeout, f"`{function.__name__}`", lambda: function(*args, **kwargs))
        except Exception:
            if (failures := failures + 1) > policy.retries:
                raise
        _start_over(frame)
        time.sleep(back_off(failures))


async def _persist_async(frame: Frame | None, function: Any, policy: Policy, args: Sequence[Any], kwargs: Any) -> Any:
    failures = 0
    while True:
        try:
            async with asyncio.timeout(policy.timeout):
                return await function(*args, **kwargs)
        except Exception:
            if (failures := failures + 1) > policy.retries:
                raise
        _start_over(frame)
        await asyncio.sleep(back_off(failures))


def _start_over(frame: Frame | None) -> None:
    """Undo the counts of a failed try, so that the next one finds its inner calls and writes again."""
    if frame and (nest := current_nest.get()):
        frame.slots.release(nest.slots)
        frame.deferred[:] = [deferred for deferred in frame.deferred if deferred not in nest.deferred]
        nest.slots.clear()
        nest.deferred.clear()


class _Making:
    """Around a call that really executes: watches it, and records how it ended."""

    __slots__ = ("_call", "_log", "_nest", "_observing", "_policy", "_token", "_watch")

    def __init__(self, log: CallLog, pending: Call, policy: Policy) -> None:
        self._log, self._call, self._policy = log, pending, policy

    def __enter__(self) -> None:
        log, frame = self._log, self._log.frame
        log.admit()
        self._nest = Nest()
        self._token = current_nest.set(self._nest)
        self._observing = frame.runtime.observer.call(frame.attempt.journal.digest)
        self._watch = self._observing.__enter__()
        log.reach.enter()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        log, pending = self._log, self._call
        log.reach.exit()
        seen = self._watch.peek()
        self._observing.__exit__(None, None, None)
        settled = error is None or isinstance(error, self._policy.allow_fail)
        if not settled:
            _start_over(log.frame)
        current_nest.reset(self._token)
        if not settled:
            log.abandon(pending)
            return False
        if outer := current_nest.get():
            outer.slots += self._nest.slots
            outer.deferred += self._nest.deferred
        if error:
            pending.raised, pending.value = True, error
        log.keep(pending, self._nest, seen)
        return True
