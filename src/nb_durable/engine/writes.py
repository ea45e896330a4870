"""`durable.write`: the key is on disk before the call and the receipt after it, so a write is sent once."""

from __future__ import annotations

import asyncio
import functools
import inspect
import os
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, NamedTuple

from nb_durable.engine.frame import IN_KERNEL, Present, current_frame, remote_spend
from nb_durable.engine.outbox import Outbox, Sending
from nb_durable.errors import DurableError, Problem


class Declaration(NamedTuple):
    function: Callable[..., Any]
    lookup: Callable[..., Any] | None
    idempotent: bool
    key: Callable[..., Any] | None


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
        if given is not None and not callable(given):
            raise DurableError(Problem.USAGE, f"durable.write's {name} must be a function, not {given!r}.")
    if function is None:
        return functools.partial(write, lookup=lookup, idempotent=idempotent, key=key)
    declaration = Declaration(function, lookup, idempotent, key)

    def send(*args: Any, **kwargs: Any) -> Any:
        return _send(declaration, _prepare(declaration, args, kwargs), args, kwargs)

    async def send_async(*args: Any, **kwargs: Any) -> Any:
        return await _send_async(declaration, _prepare(declaration, args, kwargs), args, kwargs)

    def defer(*args: Any, **kwargs: Any) -> None:
        """Send it once the step's body is recorded and every --check has passed."""
        if outbox := _outbox(declaration):
            outbox.defer(declaration, args, kwargs)
        else:
            deliver(declaration, None, args, kwargs)

    wrapper: Any = functools.wraps(function)(send_async if inspect.iscoroutinefunction(function) else send)
    wrapper.defer, wrapper.nb_durable_write = defer, declaration
    return wrapper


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
    name = getattr(declaration.function, "__name__", "write")
    if remote_spend.get() is not None or (Present.runtime is None and IN_KERNEL in os.environ):
        message = f"`{name}` is a durable.write, and another process has no journal. Return its data, and send it here."
        raise DurableError(Problem.USAGE, message)
    if Present.runtime is None:
        return None
    frame = current_frame()
    if not (frame and frame.cell.options and frame.cell.options.name):
        message = f"`{name}` is a durable.write, whose key needs a named step. Start the cell with `%%step NAME`."
        raise DurableError(Problem.USAGE, message)
    outbox: Outbox = frame.part(Outbox)
    return outbox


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
    with _presenting(sending):
        if sending is None:
            return declaration.function(*args, **kwargs)
        with sending:
            if sending.in_doubt and declaration.lookup:
                with sending.looking():
                    sending.found(_resolve(declaration.lookup(sending.key, *args, **kwargs)))
            if sending.must_send():
                sending.sent(declaration.function(*args, **kwargs))
        return sending.receipt


async def _send_async(declaration: Declaration, sending: Sending | None, args: Any, kwargs: Any) -> Any:
    with _presenting(sending):
        if sending is None:
            return await declaration.function(*args, **kwargs)
        with sending:
            if sending.in_doubt and declaration.lookup:
                with sending.looking():
                    found = declaration.lookup(sending.key, *args, **kwargs)
                    sending.found(await found if inspect.isawaitable(found) else found)
            if sending.must_send():
                sending.sent(await declaration.function(*args, **kwargs))
        return sending.receipt


def deliver(declaration: Declaration, sending: Sending | None, args: Any, kwargs: Any) -> None:
    send = _send_async if inspect.iscoroutinefunction(declaration.function) else _send
    _resolve(send(declaration, sending, args, kwargs))


def _resolve(value: Any) -> Any:
    """Finish a coroutine where nothing can be awaited: the kernel's own loop is busy with this very cell."""
    if not inspect.iscoroutine(value):
        return value
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(copy_context().run, asyncio.run, value).result()
