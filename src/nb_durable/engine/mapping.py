"""`durable.map`: recorded calls over many items, in order, on any executor."""

from __future__ import annotations

import functools
import inspect
import traceback
import uuid
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextvars import copy_context
from queue import SimpleQueue
from typing import Any, TypeVar

from nb_durable.engine import calls
from nb_durable.engine.call_log import Call, CallLog
from nb_durable.engine.calls import Policy
from nb_durable.engine.frame import current_frame, remote_spend
from nb_durable.engine.reach import has_generators
from nb_durable.engine.spend import charge, require_funds
from nb_durable.errors import DurableError, Problem, Refusal

T = TypeVar("T")
_IN_FLIGHT = 256  # where the executor does not say how many workers it has


def map(function: Callable[..., T], *iterables: Iterable[Any], executor: Any = None) -> list[T]:
    """Like the built-in, as a list. Each result is recorded as it finishes, so a resume computes only the rest."""
    if inspect.iscoroutinefunction(function):
        raise DurableError(Problem.USAGE, "durable.map takes a sync function. Use `asyncio.gather` on a durable.step.")
    if hasattr(executor, "get_executor"):  # a Dask client
        executor = executor.get_executor()
    if not iterables or not (executor is None or isinstance(executor, Executor)):
        raise DurableError(Problem.USAGE, "write `durable.map(function, items)`, with `executor=` if there is one.")
    items = zip(*iterables, strict=False)
    frame = current_frame()
    if frame is None:
        return list(executor.map(function, *iterables)) if executor else [function(*args) for args in items]
    sized = [len(each) for each in iterables if isinstance(each, Sized)]
    job = _Job(frame.part(CallLog), function, min(sized) if len(sized) == len(iterables) else None)
    job.spread(items, executor) if executor else job.serial(items)
    job.log.audit(job.name, *job.reach, fully=True)
    frame.progress(job.name, job.done, job.done, final=True)
    return job.results


class _Job:
    def __init__(self, log: CallLog, function: Callable[..., Any], total: int | None) -> None:
        self.log, self.given, self.total = log, function, total
        self.policy: Policy = getattr(function, "nb_durable_policy", Policy())
        self.function = function.__wrapped__ if hasattr(function, "nb_durable_policy") else function  # type: ignore[attr-defined]
        self.name = getattr(function, "__name__", "map")
        self.reach = log.reach.of_function(self.function)
        self.results: list[Any] = []
        self.done = 0

    def _prepare(self, args: tuple[Any, ...]) -> Call:
        return self.log.prepare(self.function, args, {}, self.reach)

    def _finished(self, index: int, pending: Call) -> None:
        self.results[index] = pending.result()
        self.done += 1
        self.log.frame.progress(self.name, self.done, self.total)

    def serial(self, items: Iterator[tuple[Any, ...]]) -> None:
        drawing = has_generators(self.reach[1])
        for index, args in enumerate(items):
            pending = self.log.prepare(self.function, args, {}) if drawing else self._prepare(args)
            self.results.append(None)
            if not self.log.recall(pending):
                calls.make(self.log, pending, self.function, self.policy, args, {})
            self._finished(index, pending)

    def spread(self, items: Iterator[tuple[Any, ...]], executor: Executor) -> None:
        local = isinstance(executor, ThreadPoolExecutor)
        room = 2 * getattr(executor, "_max_workers", _IN_FLIGHT // 2)
        flying: dict[Future[Any], tuple[int, Call]] = {}
        landed: SimpleQueue[Future[Any]] = SimpleQueue()

        def collect() -> None:
            future = landed.get()
            index, pending = flying.pop(future)
            if local:
                future.result()
            else:
                self._receive(future, pending)
            self._finished(index, pending)

        try:
            for index, args in enumerate(items):
                pending = self._prepare(args)
                pending.streams = {}
                self.results.append(None)
                if self.log.recall(pending):
                    self._finished(index, pending)
                    continue
                while len(flying) >= room or not landed.empty():
                    collect()
                self.log.admit()
                if local:
                    work = functools.partial(calls.make, self.log, pending, self.function, self.policy, args, {})
                    future: Future[Any] = executor.submit(copy_context().run, work)
                else:
                    future = executor.submit(_far_away, self.given, args, uuid.uuid4().hex)
                flying[future] = index, pending
                future.add_done_callback(landed.put)
            while flying:
                collect()
        except BaseException as error:
            # What is under way is paid for, so it is recorded, unless the user wants out now.
            for future in list(flying) if local else ():
                future.cancel()
            while flying and not isinstance(error, KeyboardInterrupt):
                try:
                    collect()
                except (Exception, Refusal):
                    continue
            for future in flying:
                future.cancel()
            raise

    def _receive(self, future: Future[Any], pending: Call) -> None:
        try:
            pending.value, pending.raised, spent = future.result()
            for amounts in spent:
                charge(self.log.frame, amounts)
            if pending.raised and not isinstance(pending.value, self.policy.allow_fail):
                raise pending.value
        except BaseException:
            self.log.abandon(pending)
            raise
        self.log.keep(pending)
        if spent:
            require_funds(self.log.frame)


def _far_away(function: Callable[..., Any], args: tuple[Any, ...], unique: str) -> tuple[Any, bool, list[Any]]:
    """Runs in a worker. `unique` keeps Dask from merging identical calls."""
    spent: list[dict[str, float]] = []
    token = remote_spend.set(spent)
    try:
        return function(*args), False, spent
    except Exception as error:
        error.add_note("In the worker:\n" + "".join(traceback.format_tb(error.__traceback__)[1:]))
        return error, True, spent
    finally:
        remote_spend.reset(token)
