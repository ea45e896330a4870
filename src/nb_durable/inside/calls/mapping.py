"""`durable.map`: recorded calls over many items, in order, on any executor."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import cached_property, partial
from queue import SimpleQueue
from typing import Any, TypeVar, cast

import cloudpickle

from nb_durable.errors import DurableError, Problem, Refusal
from nb_durable.inside.calls import workers
from nb_durable.inside.calls.decorator import make, unwrap
from nb_durable.inside.calls.log import Call, CallLog
from nb_durable.inside.calls.shared import log_for
from nb_durable.inside.calls.stretches import Stretch
from nb_durable.inside.context import current_context
from nb_durable.inside.counter import Slot
from nb_durable.inside.spend import charge, require_funds
from nb_durable.inside.value_traits import finish, is_generator, library_of, name_of
from nb_durable.locality import defines
from nb_durable.observe import Seen

T = TypeVar("T")
Items = Iterator[tuple[Any, ...]]
_COLLECTIONS = ("builtins", "numpy", "pandas", "polars")
_WORKERS = 32  # where the executor does not say how many it has, and the backlog that lets a cluster grow


def map(function: Callable[..., T], *iterables: Iterable[Any], executor: Any = None) -> list[T]:
    """Like the built-in, as a list. Each result is recorded as it finishes, so a resume computes only the rest."""
    __tracebackhide__ = True
    count = getattr(executor, "_max_workers", _WORKERS)
    if hasattr(executor, "get_executor"):  # a Dask client
        count, executor = max(count, sum(executor.nthreads().values())), executor.get_executor(pure=False)
    if not (iterables and callable(function)) or is_generator(function) or not isinstance(executor, Executor | None):
        message = "write `durable.map(function, items)`. `executor=` takes a concurrent.futures one or a Dask client."
        raise DurableError(Problem.USAGE, message)
    items = zip(*iterables, strict=False)
    if (context := current_context()) is None:
        through = partial(finish, function)
        return list(executor.map(through, *iterables)) if executor else [through(*args) for args in items]
    sized = [len(cast(Any, each)) for each in iterables if defines(type(each), "__len__")]
    total = min(sized) if len(sized) == len(iterables) else None
    stored = total is not None and all(library_of(type(each)) in _COLLECTIONS for each in iterables)
    job = _Job(
        log_for(context, unwrap(function)[1]),
        function,
        total,
        Stretch(context, []) if stored and context.ordered else None,
    )
    try:
        with context.showing_bar(), job.checked():
            _PoolJob(job, executor, 2 * count).run(items, stored=stored) if executor else job.run(items)
    except Exception:
        # The cell may catch this and map again, which should cost only what is missing.
        context.counter.release(job.slots)
        job.log.load()
        raise
    context.progress(job.name, job.done, job.done, final=True)
    return job.results


class _Job:
    def __init__(self, log: CallLog, function: Callable[..., Any], total: int | None, stretch: Stretch | None) -> None:
        self._stretch = stretch
        self.log, self.given, self.total, self.name = log, function, total, name_of(function)
        self.function, self.policy = unwrap(function)
        self.results: list[Any] = []
        self.slots: list[Slot] = []
        self.done = 0

    @contextmanager
    def checked(self) -> Iterator[None]:
        """What was proved for this `map` ends with it."""
        try:
            yield
        finally:
            if self._stretch:
                with self.log.contained:
                    self.log.arguments.end_stretch()

    def not_replayed(self, items: Items, *, here: bool, draws: bool) -> Iterator[tuple[int, Call, tuple[Any, ...]]]:
        for index, args in enumerate(items):
            pending = self.log.prepare(self.function, args, {}, here=here, draws=draws, stretch=self._stretch)
            self.results.append(None)
            self.slots.append(pending.slot)
            if self.log.recall(pending):
                self.finished(index, pending)
            else:
                yield index, pending, args

    def make(self, pending: Call, args: tuple[Any, ...]) -> None:
        __tracebackhide__ = True
        make(self.log, pending, self.function, self.policy, args, {})

    def finished(self, index: int, pending: Call) -> None:
        __tracebackhide__ = True
        self.results[index] = pending.result()
        self.done += 1
        self.log.context.progress(self.name, self.done, self.total)

    def run(self, items: Items) -> None:
        __tracebackhide__ = True
        for index, pending, args in self.not_replayed(items, here=True, draws=True):
            self.make(pending, args)
            self.finished(index, pending)


class _PoolJob:
    """A job on an executor, with at most `room` calls under way."""

    def __init__(self, job: _Job, executor: Executor, room: int) -> None:
        self._job, self._executor, self._room = job, executor, room
        self._threads = isinstance(executor, ThreadPoolExecutor)  # which record their own calls
        self._under_way: dict[Future[Any], tuple[int, Call]] = {}
        self._finished: SimpleQueue[Future[Any]] = SimpleQueue()

    @cached_property
    def _packed(self) -> Any:
        job = self._job
        return workers.pack(job.function, job.given, job.policy, self._executor)

    def run(self, items: Items, *, stored: bool) -> None:
        """`stored`: taking the next item runs no code, so what is drawn meanwhile is the calls' doing."""
        __tracebackhide__ = True
        try:
            for index, pending, args in self._job.not_replayed(items, here=False, draws=self._threads and stored):
                while len(self._under_way) >= self._room or not self._finished.empty():
                    self._collect()
                self._job.log.admit()
                if self._threads:
                    future: Future[Any] = self._executor.submit(copy_context().run, self._job.make, pending, args)
                else:
                    future = self._executor.submit(workers.work, self._packed, cloudpickle.dumps(args))
                self._under_way[future] = index, pending
                future.add_done_callback(self._finished.put)
            while self._under_way:
                self._collect()
        except BaseException as error:
            self._wind_down(wait=not isinstance(error, KeyboardInterrupt))
            raise

    def _wind_down(self, *, wait: bool) -> None:
        """What is under way is paid for, so it is recorded, unless the user wants out now."""
        # Dask's futures do not tell which have started, and would let those be cancelled too.
        if not wait or hasattr(self._executor, "_max_workers"):
            for future in list(self._under_way):
                future.cancel()
        while self._under_way and (wait or not self._finished.empty()):
            with suppress(Exception, Refusal):
                self._collect()

    def _collect(self) -> None:
        __tracebackhide__ = True
        future = self._finished.get()
        index, pending = self._under_way.pop(future)
        outcome = future.result()
        if not self._threads:
            self._receive(pending, *outcome)
        self._job.finished(index, pending)

    def _receive(self, pending: Call, data: bytes, spent: list[dict[str, float]], seen: Seen | None) -> None:
        log = self._job.log
        for amounts in spent:
            charge(log.context, amounts)
        pending.raised, pending.value = pickle.loads(data)
        if self._job.policy.settles(pending.value if pending.raised else None):
            with log.contained:
                log.record(pending, seen)
        if spent:
            require_funds(log.context)
