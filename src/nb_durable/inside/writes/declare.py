"""`durable.write`: the key is on disk before the call and the receipt after it, so a write is sent once."""

from __future__ import annotations

import asyncio
import functools
import inspect
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from nb_durable.errors import DurableError, Problem
from nb_durable.inside.context import current_context, in_worker
from nb_durable.inside.value_traits import decorate, finish, is_async, is_generator, name_of
from nb_durable.inside.writes.outbox import Outbox
from nb_durable.inside.writes.sending import Declaration, Sending
from nb_durable.session.session import Session

_present: ContextVar[tuple[str, float] | None] = ContextVar("nb_durable_write", default=None)


def write(
    function: Callable[..., Any] | None = None,
    /,
    *,
    lookup: Callable[..., Any] | None = None,
    idempotent: bool = False,
    key: Callable[..., Any] | None = None,
) -> Any:
    """Declare a function, sync or async, that changes something outside. It gains `.defer(...)`.

    After a crash in mid-write, `lookup(key, *args, **kwargs)` returns the receipt, or None if the write is certainly
    absent; an `idempotent` write is just sent again. `key(*args, **kwargs)` stands in for the arguments.
    """
    for name, given in (("function", function), ("lookup", lookup), ("key", key)):
        if given is not None and (not callable(given) or is_generator(given)):
            raise DurableError(Problem.USAGE, f"durable.write's {name} must be a function that returns, not {given!r}.")
    if function is None:
        return functools.partial(write, lookup=lookup, idempotent=idempotent, key=key)
    wrapper = decorate(make_write(function, is_async(function), lookup, idempotent, key), function)
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    in_class = inspect.isfunction(function) and owner and not owner.endswith("<locals>")
    return _Method(wrapper) if in_class else wrapper


def make_write(function: Any, awaited: bool, lookup: Any, idempotent: bool, key: Any) -> Any:
    """Records name this function, so its name and parameters must stay."""
    declaration = Declaration(function, lookup, idempotent, key)

    def send(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return _send(declaration, _prepare(declaration, args, kwargs), args, kwargs)

    async def send_async(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return await _send_async(declaration, _prepare(declaration, args, kwargs), args, kwargs)

    def defer(*args: Any, **kwargs: Any) -> None:
        """Send it once the step's body is recorded and every --check has passed."""
        if outbox := _outbox(declaration):
            outbox.defer(declaration, args, kwargs)
        else:
            deliver(declaration, None, args, kwargs)

    wrapper: Any = send_async if awaited else send
    wrapper.defer, wrapper.nb_durable_write = defer, declaration
    wrapper.nb_durable_recipe = make_write, function, awaited, lookup, idempotent, key
    return wrapper


class _Method:
    """A write in a class, whose `.defer` gets `self` too."""

    def __init__(self, wrapper: Any) -> None:
        self.__func__ = wrapper

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self.__func__
        bound: Any = functools.partial(self.__func__, instance)
        bound.defer = functools.partial(self.__func__.defer, instance)
        return bound

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(*args, **kwargs)


def write_key() -> str:
    """The key of the write being sent or looked up: the same in every attempt, so fit for an idempotency key."""
    return _in_write("write_key")[0]


def write_started() -> float:
    """When the write being sent or looked up was first tried, in seconds since the epoch."""
    return _in_write("write_started")[1]


def marker(key: str | None = None) -> str:
    """A comment that hides the key in Markdown or HTML, for a lookup to find."""
    return f"\n\n<!-- nb_durable:{key or write_key()} -->"


def _in_write(name: str) -> tuple[str, float]:
    if (present := _present.get()) is None:
        raise DurableError(Problem.USAGE, f"durable.{name}() has a value only inside a durable.write or its lookup.")
    return present


def _outbox(declaration: Declaration) -> Outbox | None:
    name = name_of(declaration.function)
    if in_worker():
        message = f"`{name}` is a durable.write, and another process has no journal. Return its data, and send it here."
        raise DurableError(Problem.USAGE, message)
    if Session.current is None:
        return None
    context = current_context()
    if not (context and context.start and context.start.options.name):
        message = f"`{name}` is a durable.write, whose key needs a named step. Call it in a `%%step NAME` cell."
        raise DurableError(Problem.USAGE, message)
    return context.part(Outbox)


def _prepare(declaration: Declaration, args: Any, kwargs: Any) -> Sending | None:
    outbox = _outbox(declaration)
    return outbox.prepare(declaration, args, kwargs) if outbox else None


@contextmanager
def _presenting(sending: Sending | None) -> Iterator[None]:
    token = _present.set((sending.key, sending.started) if sending else (uuid.uuid4().hex, time.time()))
    try:
        yield
    finally:
        _present.reset(token)


def _send(declaration: Declaration, sending: Sending | None, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    with _presenting(sending):
        if sending is None:
            return declaration.function(*args, **kwargs)
        with sending:
            for pause in sending.pauses():
                time.sleep(pause)
            if sending.needs_lookup and declaration.lookup:
                with sending.looking():
                    sending.found(finish(declaration.lookup, sending.key, *args, **kwargs))
            if sending.must_send():
                sending.sent(declaration.function(*args, **kwargs))
        return sending.receipt


async def _send_async(declaration: Declaration, sending: Sending | None, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    with _presenting(sending):
        if sending is None:
            return await declaration.function(*args, **kwargs)
        with sending:
            for pause in sending.pauses():
                await asyncio.sleep(pause)
            if sending.needs_lookup and declaration.lookup:
                with sending.looking():
                    found = declaration.lookup(sending.key, *args, **kwargs)
                    sending.found(await found if inspect.isawaitable(found) else found)
            if sending.must_send():
                sending.sent(await declaration.function(*args, **kwargs))
        return sending.receipt


def deliver(declaration: Declaration, sending: Sending | None, args: Any, kwargs: Any) -> None:
    __tracebackhide__ = True
    send = _send_async if is_async(declaration.function) else _send
    finish(send, declaration, sending, args, kwargs)
