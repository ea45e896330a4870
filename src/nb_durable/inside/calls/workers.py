"""Carries a call to another process, and its result and spend back."""

from __future__ import annotations

import functools
import io
import pickle
import pkgutil
import traceback
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from typing import Any

import cloudpickle

from nb_durable.inside.calls.decorator import call
from nb_durable.inside.calls.policy import Policy
from nb_durable.inside.context import remote_spend
from nb_durable.observe import Seen, watch_in_worker

_WORTH_INHERITING = 1 << 20


def pack(function: Callable[..., Any], given: Callable[..., Any], policy: Policy, executor: Executor) -> Any:
    """By value, since a worker may be older than the function. A forked one can do without what will not travel."""
    context = getattr(executor, "_mp_context", None)
    forked = isinstance(executor, ProcessPoolExecutor) and context is not None and context.get_start_method() == "fork"
    try:
        data = cloudpickle.dumps((function, policy._replace(allow_fail=())))
    except (TypeError, pickle.PicklingError):
        if not forked:
            raise
        return given
    return given if forked and len(data) > _WORTH_INHERITING and _has_a_name(given) else data


def _has_a_name(function: object) -> bool:
    return "<" not in getattr(function, "__qualname__", "<")


def work(packed: Any, arguments: bytes) -> tuple[bytes, list[dict[str, float]], Seen | None]:
    """Runs in the worker. Returns the pickle of whether it raised and with what, its spend, and the files it used."""
    spent: list[dict[str, float]] = []
    token = remote_spend.set(spent)
    try:
        with watch_in_worker() as watch:
            return _outcome(packed, arguments), spent, watch.peek() if watch else None
    finally:
        remote_spend.reset(token)


def _outcome(packed: Any, arguments: bytes) -> bytes:
    try:
        function, policy = _unpack(packed) if isinstance(packed, bytes) else (packed, Policy(awaits=True))
        return _for_the_kernel((False, call(function, policy, pickle.loads(arguments), {})))
    except Exception as error:
        error.add_note("In the worker:\n" + "".join(traceback.format_tb(error.__traceback__)[-3:]))
        try:
            return _for_the_kernel((True, error))
        except (TypeError, pickle.PicklingError):  # it holds a connection
            return _for_the_kernel((True, _rebuild(type(error), (str(error),), {})))


_unpack = functools.lru_cache(maxsize=1)(pickle.loads)


def _for_the_kernel(value: object) -> bytes:
    file = io.BytesIO()
    _ResultPickler(file).dump(value)
    return file.getvalue()


class _ResultPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: Any) -> Any:
        # Sent by value, a copy of the notebook's class would overwrite the methods of the original.
        if isinstance(obj, type) and obj.__module__ == "__main__" and _has_a_name(obj):
            return pkgutil.resolve_name, (f"__main__:{obj.__qualname__}",)
        # Many exceptions cannot be made again from their `args`.
        if isinstance(obj, Exception) and type(obj).__reduce__ is BaseException.__reduce__:
            return _rebuild, (type(obj), obj.args, vars(obj))
        return super().reducer_override(obj)


def _rebuild(kind: type[Exception], args: tuple[Any, ...], attributes: dict[str, Any]) -> Exception:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(attributes)
    return error
