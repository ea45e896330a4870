"""Work that outlives the code that started it, in a thread, a pool or a task. No record could hold its results."""

from __future__ import annotations

import asyncio
import functools
import inspect
import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from types import FrameType
from typing import Any

import wrapt

from nb_durable.analysis.usage import globals_behind
from nb_durable.locality import is_local_file
from nb_durable.observe import QUIET
from nb_durable.patching import Patcher
from nb_durable.session.deadline import ABANDONED

SUBSHELL = "subshell-"  # how ipykernel's threads for subshells are named
_CHANNELS = frozenset({"queue", "_queue", "threading", "multiprocessing", "asyncio"})


class Background:
    """One for each kernel. It tells every open `Jobs` of the work that the cell's thread starts."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = namespace
        self.open: weakref.WeakSet[Jobs] = weakref.WeakSet()
        self._patcher, self._closed = Patcher(), False
        self._patcher.after(Future, "__init__", lambda future: self._started(future, _future_is_pending))
        self._patcher.after(threading.Thread, "start", self._thread_started)
        self._patcher.after(subprocess.Popen, "__init__", self._command_started)
        self._patcher.around(asyncio.BaseEventLoop, "create_task", self._create_task)
        self._patcher.around(asyncio.BaseEventLoop, "call_at", self._call_at)
        wrapt.register_post_import_hook(self._watch_pools, "multiprocessing.pool")
        wrapt.register_post_import_hook(self._watch_processes, "multiprocessing.process")

    def close(self) -> None:
        self._closed = True
        self._patcher.undo()

    def is_users(self, frame: FrameType) -> bool:
        return frame.f_globals is self.namespace or _is_local_source(frame.f_code.co_filename)

    def _watch_pools(self, pool: Any) -> None:
        if not self._closed:
            self._patcher.after(pool.ApplyResult, "__init__", self._pool_job_started)
            self._patcher.after(pool.IMapIterator, "__init__", self._pool_job_started)

    def _watch_processes(self, process: Any) -> None:
        if not self._closed:
            self._patcher.after(process.BaseProcess, "start", self._thread_started)

    def _pool_job_started(self, job: Any, /, *args: Any, **kwargs: Any) -> None:
        self._started(job, _pool_job_is_pending)

    def _thread_started(self, thread: Any) -> None:
        if self._called_by_user(through=()):
            self._started(thread, _is_alive)

    def _command_started(self, command: Any, /, *args: Any, **kwargs: Any) -> None:
        if self._called_by_user(through=()):
            self._started(command, lambda _: command.poll() is None)  # held, since the cell need not keep it

    def _create_task(self, create: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        task = create(*args, **kwargs)
        if self._called_by_user(through=("asyncio.",)):
            self._started(task, _future_is_pending)
        return task

    def _call_at(self, schedule: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        timer = schedule(*args, **kwargs)
        if self._called_by_user(through=("asyncio.base_events",)):
            self._started(timer, lambda timer: timer._scheduled and not timer.cancelled())
        return timer

    def _called_by_user(self, through: tuple[str, ...]) -> bool:
        """What a library starts for itself counts only while it runs the user's code."""
        for frame in _callers(sys._getframe(2)) if self.open and not QUIET.get() else ():
            if self.is_users(frame):
                return True
            if not (frame.f_globals.get("__name__", "").startswith(through) or _passes_calls_on(frame)):
                return False
        return False

    def _started(self, job: Any, is_pending: Callable[[Any], bool]) -> None:
        for jobs in self.open:
            if jobs.thread == threading.get_ident() and not QUIET.get():
                jobs.started[job] = is_pending


class Jobs:
    """The work that is started from now on."""

    def __init__(self, background: Background) -> None:
        self._background, self.thread = background, threading.get_ident()
        self.started: weakref.WeakKeyDictionary[Any, Callable[[Any], bool]] = weakref.WeakKeyDictionary()
        self._older = dict(self._running())
        self._older_callbacks = set(self._callbacks())
        background.open.add(self)

    def unfinished(self) -> str | None:
        """What is still queued or running, in words."""
        for frame, _ in self._running():
            if frame not in self._older:
                return f"`{frame.f_code.co_name}` was still running"
        for handle in self._callbacks():
            if handle not in self._older_callbacks:
                return "a callback was still queued"
        for job, is_pending in list(self.started.items()):
            if is_pending(job):
                return "work in a thread, pool, task or process was still queued or running"
            del self.started[job]
        return None

    def shared_with_older_work(self, used: Collection[str], changed: Collection[str]) -> str | None:
        """Older work that shares a changed variable or a queue with the code, which may so have handed it a job."""
        namespace = self._background.namespace
        if not self._older:
            return None
        shared = {
            name: namespace[name]
            for name in used
            if name in namespace and (name in changed or _is_channel(namespace[name]))
        }
        for outermost, frames in self._older.items():
            names = {name for frame in frames if frame.f_globals is namespace for name in frame.f_code.co_names}
            names = globals_behind(names, namespace)
            held = {id(value) for frame in frames if frame.f_locals is not namespace for value in _locals(frame)}
            if name := next((name for name, value in shared.items() if name in names or id(value) in held), None):
                return f"`{outermost.f_code.co_name}` was running beside it, and shares `{name}`"
        return None

    def _running(self) -> Iterator[tuple[FrameType, list[FrameType]]]:
        """For each other thread and task that is inside the user's code: its outermost such frame, and all of them."""
        tops, is_users, stacks = sys._current_frames(), self._background.is_users, []
        for thread in threading.enumerate():
            if thread.ident != self.thread and not thread.name.startswith((SUBSHELL, ABANDONED)):
                stacks.append([*filter(is_users, _callers(tops.get(thread.ident or 0)))][::-1])
        del tops  # it holds this very frame
        if asyncio._get_running_loop():
            others = asyncio.all_tasks() - {asyncio.current_task()}
            stacks += [[*filter(is_users, _awaited(task.get_coro()))] for task in others]
        return ((frames[0], frames) for frames in stacks if frames)

    def _callbacks(self) -> Iterator[Any]:
        """The notebook's functions that wait in the event loop, as after `call_soon`."""
        loop = asyncio._get_running_loop()
        for handle in tuple(getattr(loop, "_ready", ())):
            if (
                getattr(getattr(handle._callback, "func", handle._callback), "__globals__", None)
                is self._background.namespace
            ):
                yield handle


@functools.cache
def _is_local_source(file: str) -> bool:
    return os.path.isabs(file) and is_local_file(file)


def _passes_calls_on(frame: FrameType) -> bool:
    """Whether it looks like a wrapper that somebody has put around the function: it takes whatever it is given."""
    code = frame.f_code
    takes_all = code.co_flags & inspect.CO_VARARGS and code.co_flags & inspect.CO_VARKEYWORDS
    return bool(takes_all) or ("<locals>" in code.co_qualname and bool(code.co_freevars))


def _is_channel(value: object) -> bool:
    return str(type(value).__module__).partition(".")[0] in _CHANNELS


def _future_is_pending(future: Future[Any]) -> bool:
    return not future.done()


def _pool_job_is_pending(job: Any) -> bool:
    return job._job in job._cache and getattr(job._pool, "_state", None) != "TERMINATE"


def _is_alive(thread: Any) -> bool:
    return not getattr(thread, "_closed", False) and bool(thread.is_alive())  # a closed process cannot be asked


def _locals(frame: FrameType) -> list[object]:
    """With the attributes of a thread's own object, such as `self.queue`."""
    values = dict(frame.f_locals)
    return [*values.values(), *getattr(values.get("self"), "__dict__", {}).values()]


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _awaited(coroutine: Any) -> Iterator[FrameType]:
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await
