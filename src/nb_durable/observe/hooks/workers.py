"""Makes each new worker process, forked or spawned, report the files that it uses to the kernel."""

from __future__ import annotations

import os
import sys
from typing import Any

from nb_durable.observe.events import EventHub
from nb_durable.observe.files.worker_reports import ReportingLog
from nb_durable.observe.hooking import ALWAYS, After, Args, HookPatcher, Kwargs
from nb_durable.observe.watch import Watch

_SPAWNERS = ("multiprocessing.spawn", "joblib.externals.loky.backend.spawn", "loky.backend.spawn")
# A worker must start even where it cannot import this package or reach the file.
_JOIN = """
import contextlib
with contextlib.suppress(ImportError, OSError):
    from nb_durable.observe.observer import join_as_worker
    join_as_worker({path!r}, {name!r}, {ignore!r})
"""


def install(patcher: HookPatcher, events: EventHub) -> None:
    if os.name != "posix":
        return
    reports = events.worker_reports

    def forked() -> None:
        events.native.forked()
        if reports.file:
            become_worker(events, reports.file.fileno())
        elif not reports.in_worker:
            events.stop_all()

    def spawning(args: Args, kwargs: Kwargs) -> After | None:
        reports.open()
        if not reports.file:
            return None
        path = f"/proc/{os.getpid()}/fd/{reports.file.fileno()}"
        code = _JOIN.format(path=path, name=os.readlink(path), ignore=list(map(str, events.ignore)))
        return lambda data: data.update(nb_durable=_RunWhenUnpickled(code))

    os.register_at_fork(before=reports.open, after_in_child=forked)
    patcher.on_undo(reports.close)
    if sys.platform == "linux":  # elsewhere a new interpreter has no way to a nameless file
        for module in _SPAWNERS:
            patcher.wrap_on_import(module, "get_preparation_data", spawning, when=ALWAYS)


def become_worker(events: EventHub, descriptor: int) -> None:
    """From now on this process marks nothing, and must not write to the kernel's journal."""
    events.worker_reports.in_worker = True
    events.stop_all()
    events.start(Watch(events, ReportingLog(events.versions, descriptor), None), all_threads=True)


class _RunWhenUnpickled:
    def __init__(self, code: str) -> None:
        self._code = code

    def __reduce__(self) -> tuple[Any, ...]:
        return exec, (self._code, {})
