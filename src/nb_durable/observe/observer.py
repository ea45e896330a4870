"""The layer's front: installs the hooks and starts watches."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from nb_durable.observe import world
from nb_durable.observe.commands import hooks as commands
from nb_durable.observe.databases import duck, sqlite
from nb_durable.observe.events import DECLARED, EventHub
from nb_durable.observe.files.listings import around_listing
from nb_durable.observe.files.log import CallFileLog, FileLog
from nb_durable.observe.files.worker_reports import open_report
from nb_durable.observe.hooking import HookPatcher, quiet
from nb_durable.observe.hooks import environment, native_files, standard_files, workers
from nb_durable.observe.modules import local_modules
from nb_durable.observe.network import bare, logins, sockets
from nb_durable.observe.variables import Digest
from nb_durable.observe.watch import Watch

_HOOKS = (standard_files, environment, commands, sockets, bare, logins, sqlite, native_files, duck, workers)


class Observer:
    """One for each kernel."""

    quiet = staticmethod(quiet)

    def __init__(self, namespace: dict[str, Any], *, ignore: Collection[Path]) -> None:
        events = self._events = EventHub(namespace, ignore)
        self._patcher, self.effects = HookPatcher(events), events.effects
        with quiet():
            for hooks in _HOOKS:
                hooks.install(self._patcher, events)
            # The user's code may have bound a function before it was hooked.
            for names in (namespace, *(names for _, names in local_modules())):
                self._patcher.rebind(names)
        world.observed.append(events)
        self._patcher.on_undo(lambda: world.observed.remove(events))
        around_listing.append(events.native.unnoticed)
        self._patcher.on_undo(lambda: around_listing.remove(events.native.unnoticed))
        self._patcher.on_undo(events.native.close)

    def watch(
        self,
        *,
        digest: Digest | None,
        on_mark: Callable[[str], None],
        on_read: Callable[[str], None] | None = None,
        only: Container[str] | None = None,
    ) -> Watch:
        """Start watching every thread. The callbacks come before the act, and may raise a `Refusal` to prevent it.

        With `only`, marks and commands are seen as usual, but just those paths are tracked, and reads are not hashed.
        """
        watch = Watch(self._events, FileLog(self._events.versions), digest, on_mark, on_read, only)
        self._events.start(watch, all_threads=True)
        return watch

    def call(self, digest: Digest | None) -> _CallWatch:
        """Like `declared`, and gives a watch on this thread or task alone."""
        return _CallWatch(self._events, digest)

    @contextmanager
    def declared(self) -> Iterator[None]:
        """This thread or task is inside a `durable.write` or `durable.step` call: mark nothing."""
        token = DECLARED.set(DECLARED.get() or ())
        try:
            yield
        finally:
            DECLARED.reset(token)

    def close(self) -> None:
        self._events.stop_all()
        self._patcher.undo()


def join_as_worker(path: str, name: str, ignore: list[str]) -> None:
    """Called in a new worker process, so that the kernel learns which files it uses."""
    descriptor = open_report(path, name)
    workers.become_worker(Observer({}, ignore=list(map(Path, ignore)))._events, descriptor)


def watch_in_worker() -> AbstractContextManager[Watch | None]:
    """On one call, in a process that has joined. The files of a worker on another machine are not the notebook's."""
    events = world.observed[-1] if world.observed else None
    return _CallWatch(events, None) if isinstance(events, EventHub) else nullcontext()


class _CallWatch:
    __slots__ = ("_events", "_token", "_watch")

    def __init__(self, events: EventHub, digest: Digest | None) -> None:
        self._watch, self._events = Watch(events, CallFileLog(events.versions), digest), events

    def __enter__(self) -> Watch:
        self._token = DECLARED.set((*(DECLARED.get() or ()), self._watch))
        self._events.start(self._watch, all_threads=False)
        return self._watch

    def __exit__(self, *error: object) -> None:
        self._events.stop(self._watch)
        DECLARED.reset(self._token)
