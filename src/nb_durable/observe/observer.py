"""The layer's front: installs the hooks and starts watches."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from nb_durable.locality import attributes_of
from nb_durable.observe import commands, environment, file_hooks, inputs, libraries, logins, network, sql
from nb_durable.observe.events import DECLARED, Events
from nb_durable.observe.file_log import CallLog
from nb_durable.observe.patches import Patches, quiet
from nb_durable.observe.watch import Watch
from nb_durable.observe.workers import open_report


class Observer:
    """One for each kernel."""

    holds = staticmethod(inputs.holds)
    file_version = staticmethod(inputs.file_version)
    quiet = staticmethod(quiet)

    def __init__(self, namespace: dict[str, Any], *, ignore: Collection[Path]) -> None:
        events = self._events = Events(namespace, ignore)
        self._patches = Patches(
            events.active, lambda: [namespace, *(attributes_of(module) for _, module in events.places.local_modules())]
        )
        with quiet():
            for hooks in (file_hooks, environment, commands, network, logins, sql, libraries):
                hooks.install(self._patches, events)
            events.workers.install(self._patches)
            self._patches.rebind_users()
        inputs.observed.append(events)
        self._patches.on_close(lambda: inputs.observed.remove(events))

    def watch(
        self,
        *,
        digest: inputs.Digest | None,
        on_mark: Callable[[str], None],
        on_read: Callable[[str], None] | None = None,
        only: Container[str] | None = None,
    ) -> Watch:
        """Start watching every thread. The callbacks come before the act, and may raise to prevent it.

        With `only`, marks and commands are seen as usual, but just those paths are tracked, and reads are not hashed.
        """
        watch = Watch(self._events, digest, on_mark, on_read, only)
        self._events.start(watch, all_threads=True)
        return watch

    def call(self, digest: inputs.Digest | None) -> _Call:
        """Like `declared`, and gives a watch on this thread or task alone."""
        return _Call(Watch(self._events, digest, files=CallLog), self._events)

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
        self._patches.close()


def join_as_worker(path: str, name: str, ignore: list[str]) -> None:
    """Called in a new worker process, so that the kernel learns which files it uses."""
    descriptor = open_report(path, name)
    Observer({}, ignore=list(map(Path, ignore)))._events.workers.join(descriptor)


def watch_in_worker() -> AbstractContextManager[Watch | None]:
    """On one call, in a process that has joined. The files of a worker on another machine are not the notebook's."""
    events = inputs.observed[-1] if inputs.observed else None
    return _Call(Watch(events, None, files=CallLog), events) if isinstance(events, Events) else nullcontext()


class _Call:
    __slots__ = ("_events", "_token", "_watch")

    def __init__(self, watch: Watch, events: Events) -> None:
        self._watch, self._events = watch, events

    def __enter__(self) -> Watch:
        self._token = DECLARED.set((*(DECLARED.get() or ()), self._watch))
        self._events.start(self._watch, all_threads=False)
        return self._watch

    def __exit__(self, *error: object) -> None:
        self._events.stop(self._watch)
        DECLARED.reset(self._token)
