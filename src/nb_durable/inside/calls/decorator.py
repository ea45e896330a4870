"""`durable.step`: each call is recorded as it returns, and is replayed from its record after that."""

from __future__ import annotations

import asyncio
import functools
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

from nb_durable.errors import DurableError, Problem
from nb_durable.inside.calls.entries import role_of
from nb_durable.inside.calls.log import Call, CallLog
from nb_durable.inside.calls.policy import Failures, Policy, make_policy
from nb_durable.inside.calls.shared import SharedCallLog, log_for
from nb_durable.inside.context import current_context, warn_if_unrecorded
from nb_durable.inside.counter import CallScope, current_scope
from nb_durable.inside.value_traits import decorate, finish, is_async, is_generator, is_recorded, name_of
from nb_durable.session.deadline import back_off, within

F = TypeVar("F", bound=Callable[..., Any])
_TURN = 0.01  # seconds between looks, for a shared call that waits for an equal one


@overload
def step(function: F, /) -> F: ...
@overload
def step(
    *, retries: int = 0, timeout: float | str | None = None, allow_fail: Failures = (), shared: bool = False
) -> Callable[[F], F]: ...
def step(
    function: Any = None, /, *, retries: int = 0, timeout: Any = None, allow_fail: Failures = (), shared: bool = False
) -> Any:
    """Record each call of a function, sync or async.

    `retries` makes a call that raised again, with back-off; `timeout` limits each try; an exception whose type is in
    `allow_fail` is recorded, and raised again on replay. With `shared`, equal calls have one answer across all the
    cells and runs of the notebook.
    """
    policy = make_policy(retries, timeout, allow_fail, shared)
    return functools.partial(_wrap, policy) if function is None else _wrap(policy, function)


def _wrap(policy: Policy, function: F) -> F:
    if not callable(function) or is_generator(function):
        raise DurableError(Problem.USAGE, f"durable.step records what a function returns, and {function!r} does not.")
    return cast(F, decorate(make_step(function, is_async(function), *policy[:3], policy.shared), function))


def make_step(
    function: Any, awaited: bool, retries: int, timeout: float | None, allow_fail: Any, shared: bool = False
) -> Any:
    """Records name this function, so its name and parameters must stay."""
    policy = Policy(retries, timeout, allow_fail, shared=shared)

    def recorded(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return call(function, policy, args, kwargs)

    async def recorded_async(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return await call_async(function, policy, args, kwargs)

    wrapper: Any = recorded_async if awaited else recorded
    wrapper.nb_durable_step = function, policy
    wrapper.nb_durable_recipe = make_step, function, awaited, retries, timeout, allow_fail, *[True] * shared
    return wrapper


def unwrap(function: Any) -> tuple[Any, Policy]:
    """What `map` calls and records in place of this function, and how."""
    inner, policy = function.nb_durable_step if is_recorded(function) else (function, Policy())
    return inner, policy._replace(awaits=True)


def call(function: Callable[..., Any], policy: Policy, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    log, pending = _prepare(function, policy, args, kwargs)
    if not (log and log.recall(pending)):
        make(log, pending, function, policy, args, kwargs)
    return pending.result()


def make(log: CallLog | None, pending: Call, function: Any, policy: Policy, args: Any, kwargs: Any) -> None:
    __tracebackhide__ = True
    if policy.shared and isinstance(log, SharedCallLog):
        while not log.claim(pending):
            time.sleep(_TURN)
        try:
            return (
                None
                if log.recall(pending)
                else make(log, pending, function, policy._replace(shared=False), args, kwargs)
            )
        finally:
            log.release(pending)
    if policy.awaits:
        function = functools.partial(finish, function)
    for failures in range(policy.retries + 1):
        if failures:
            time.sleep(back_off(failures))
        with _Try(log, pending, policy, failures) as this:
            if policy.timeout is None:
                pending.value = function(*args, **kwargs)
            else:
                pending.value = within(policy.timeout, f"`{pending.name}`", lambda: function(*args, **kwargs))
        if this.last:
            break
    return None


async def call_async(function: Callable[..., Any], policy: Policy, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    log, pending = _prepare(function, policy, args, kwargs)
    if not isinstance(log, SharedCallLog):
        return await _make_async(log, pending, function, policy, args, kwargs)
    while not log.claim(pending):
        await asyncio.sleep(_TURN)
    try:
        return await _make_async(log, pending, function, policy, args, kwargs)
    finally:
        log.release(pending)


async def _make_async(log: CallLog | None, pending: Call, function: Any, policy: Policy, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    for failures in range(0 if log and log.recall(pending) else policy.retries + 1):
        if failures:
            await asyncio.sleep(back_off(failures))
        with _Try(log, pending, policy, failures) as this:
            async with asyncio.timeout(policy.timeout):
                coming, draws = function(*args, **kwargs), pending.draws
                pending.value = await (draws.follow(coming) if draws and draws.unordered else coming)
        if this.last:
            break
    return pending.result()


def _prepare(function: Callable[..., Any], policy: Policy, args: Any, kwargs: Any) -> tuple[CallLog | None, Call]:
    if context := current_context():
        log = log_for(context, policy)
        return log, log.prepare(function, args, kwargs)
    warn_if_unrecorded()
    return None, Call(name_of(function))


class _Try:
    """Around one try of a call that really executes: watches it, and records it if it is the last."""

    __slots__ = ("_call", "_call_scope", "_failures", "_log", "_observing", "_policy", "_token", "_watch", "last")

    def __init__(self, log: CallLog | None, pending: Call, policy: Policy, failures: int) -> None:
        self._log, self._call, self._policy, self._failures = log, pending, policy, failures

    def __enter__(self) -> _Try:
        if log := self._log:
            log.admit()
            if self._call.inputs:
                log.arguments.enter(self._call.inputs)
            self._call_scope = CallScope(log.context, role_of(self._call.loose))
            self._token = current_scope.set(self._call_scope)
            self._observing = log.context.session.observer.call(log.context.attempt.journal.digest)
            self._watch = self._observing.__enter__()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        __tracebackhide__ = True
        self.last = not self._policy.tries_again(error, self._failures)
        settled = self.last and self._policy.settles(error)
        if settled and error:
            self._call.raised, self._call.value = True, error
        if self._log:
            self._end(self._log, settled)
        return settled or not self.last

    def _end(self, log: CallLog, settled: bool) -> None:
        __tracebackhide__ = True
        pending, call_scope, context = self._call, self._call_scope, log.context
        seen = self._watch.peek()
        self._observing.__exit__(None, None, None)
        current_scope.reset(self._token)
        context.leave(call_scope, failed=not settled)
        if not self.last:
            context.counter.release(call_scope.slots)
        elif not settled:
            context.counter.give_up(pending.slot, call_scope.slots)
        log.end(pending, call_scope, seen, settled=settled)
