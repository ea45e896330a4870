"""Notes a step's changes to the files that other steps use, before it makes them, in case it never settles."""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from nb_durable.inputs import InputKind, shorten
from nb_durable.observe import Act, Seen, Watch, file_is, file_version, same_version
from nb_durable.runs.model import Step
from nb_durable.session.session import Session
from nb_durable.validity.unsettled import ChangeKind, FileChange

_MOST_COPIED, _LEAST_ROOM = 64 << 20, 64 << 10  # for one execution; what a file takes of that, however small
# A heartbeat vouches for the time until the one after next. So a change that comes that soon after a crash passes for
# the step's own, as does one made while it runs. The interval grows with the step's time, which keeps the log short.
_SHORTEST_BEAT, _LONGEST_BEAT, _BEAT_SHARE = 0.015, 0.25, 0.003
_LASTING = {Act.DECLARED: ChangeKind.SENT, Act.RECORDED: ChangeKind.BUILT_UPON, Act.MARKED: ChangeKind.BUILT_UPON}


class ChangeWatch:
    def __init__(self, session: Session, step: Step, watch: Watch) -> None:
        self._file_versions, self._unsettled = session.files, session.files.unsettled
        self._step, self._archive, self._files = step, session.join().archive, watch.files
        self._began, self._room = time.time(), _MOST_COPIED
        self._changes: dict[str, FileChange] = {}
        self._only_appended: dict[str, bool] = {}
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._heart: threading.Thread | None = None
        self._alive_until = math.inf
        self._unsettled.close()
        watch.files.on_change, watch.files.run = self.changing, session.files

    @property
    def copied(self) -> list[str]:
        """The files that will be put back if this execution does not settle."""
        return [path for path, change in self._changes.copy().items() if change.kind is ChangeKind.COPIED]

    def changing(self, path: str, act: Act) -> None:
        self._only_appended[path] = act is Act.APPEND and self._only_appended.get(path, True)
        if path in self._changes:
            if act in _LASTING:
                self._keep(path, _LASTING[act])
        elif (act is Act.DECLARED or self._file_versions.is_used(path)) and not os.path.isdir(path):
            with self._lock:
                if path not in self._changes:
                    self._note(self._first_change(path, act))
        if self._heart and time.time() + self._interval() > self._alive_until:  # its thread is being kept waiting
            self._vouch()

    def _keep(self, path: str, kind: ChangeKind) -> None:
        """The file now holds work that another execution would not do again, so it must not be put back."""
        if self._changes[path].kind not in (kind, ChangeKind.SENT):
            with self._lock:
                self._note(replace(self._changes[path], kind=kind))

    def _first_change(self, path: str, act: Act) -> FileChange:
        change = FileChange(
            self._step.key, path, _LASTING.get(act, ChangeKind.BUILT_UPON), self._archive.run.seq, file_version(path)
        )
        if act in _LASTING:
            return change
        for earlier in self._unsettled.on(path):  # the step is executed again with nothing put back
            if earlier.step == change.step and earlier.kind is ChangeKind.COPIED and file_is(path, earlier.after or ""):
                return replace(earlier, after=None)
        # Putting a file back must destroy nothing that running its writers again would spare, such as a cache.
        afresh = self._file_versions.starts_afresh(path, self._step)
        if afresh and (copy := self._copy(path, change.before)):
            return replace(change, kind=ChangeKind.COPIED, copy=copy)
        if path not in self._files.reads:
            return replace(change, kind=ChangeKind.REPLACED)
        return replace(change, kind=ChangeKind.SPOILT) if afresh and act is not Act.APPEND else change

    def _copy(self, path: str, version: str) -> str | None:
        try:
            if self._file_versions.is_last_version(path, version) and (size := os.path.getsize(path)) < self._room:
                self._room -= max(size, _LEAST_ROOM)
                return self._unsettled.keep_copy(path)
        except OSError:  # the step's own use of the file will say what is wrong
            pass
        return None

    def checkpointed(self, loop: str, wrote: dict[str, str], carried: list[str]) -> None:
        """The loop has made a checkpoint, or gone on from one."""
        names = {path: shorten(path, self._archive.workspace) for path in wrote}
        for path in self.copied:
            if path in names and names[path] not in carried:  # putting it back would start the loop over
                if path not in self._files.reads:
                    self._keep(path, ChangeKind.REPLACED)
                elif self._only_appended[path]:
                    self._keep(path, ChangeKind.BUILT_UPON)
        if wrote:
            # A file with no digest is too large for its beginning to be compared.
            appended = [name for path, name in names.items() if self._only_appended.get(path) and wrote[path][0] != "/"]
            with self._lock:
                self._start_heart()
                self._unsettled.note(loop=loop, appended=appended)

    def _note(self, change: FileChange) -> None:
        self._start_heart()
        self._changes[change.path] = change
        self._unsettled.note_change(change)

    def _start_heart(self) -> None:
        if not self._heart:
            facts = {"step": self._step.key, "attempt": self._archive.run.attempt, "began": self._began}
            self._vouch(**facts)
            self._heart = threading.Thread(target=self._beat, name="nb_durable heartbeat", daemon=True)
            self._heart.start()

    def _interval(self) -> float:
        return min(max(_BEAT_SHARE * (time.time() - self._began), _SHORTEST_BEAT), _LONGEST_BEAT)

    def _beat(self) -> None:
        execution = self._unsettled.execution
        while not self._stopped.wait(self._interval()) and self._unsettled.execution is execution:
            self._vouch()

    def _vouch(self, **facts: object) -> None:
        """After a late beat the next may be late too, so it vouches for longer."""
        now, interval = time.time(), self._interval()
        late = min(max(now + interval - self._alive_until, 0), _LONGEST_BEAT)
        self._alive_until = now + 2 * interval + late
        self._unsettled.note(**facts, alive_until=self._alive_until)

    def stop(self, seen: Seen) -> Seen:
        """An input that this step's earlier, unfinished execution changed gets its version from before that change."""
        files, step = self._files, self._step.key
        files.on_change = None
        self._stopped.set()
        earlier = [change for change in self._unsettled.of_step(step) if change.kind is not ChangeKind.LOOP]
        if self._heart and self._unsettled.execution:
            self._heart.join()
            self._unsettled.execution.alive_until = math.inf
            self._unsettled.close()
        for change in reversed(earlier):
            if same_version(seen.inputs.get(key := InputKind.FILE.key(change.path), ""), change.after or ""):
                seen.inputs[key] = change.before
        if seen.wrote:
            looked_for = seen.wrote.keys() & {*files.reads, *files.checks}
            afresh = {path for path in looked_for if path in files.changes and files.changes[path].afresh}
            self._unsettled.set_consulted(step, looked_for - afresh)
        return seen


@contextmanager
def watching_deferred(session: Session, step: Step) -> Iterator[None]:
    """Deferred writes are sent once the step's record has been made, so their changes are not in it."""
    observer = session.observer
    watch = observer.watch(digest=None, on_mark=lambda what: None)
    try:
        with observer.quiet():
            changes = ChangeWatch(session, step, watch)
        try:
            yield
        finally:
            with observer.quiet():
                changes.stop(Seen())
                session.files.reach(step)
    finally:
        watch.stop()
