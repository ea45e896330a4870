"""Ownership across machines.

1. An owner wins its epoch by a conditional write, and only then reads the newest state.
2. A state counts as written only if, after writing it, no later lease exists.

So whatever an owner was told is mirrored, its successor reads. Clocks decide only when it is polite to take over.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time

from nb_durable.errors import DurableError, DurableStop, Problem, Refusal
from nb_durable.journal.blobs.sidelog import new_name
from nb_durable.journal.lock import Owner
from nb_durable.journal.meta import Meta
from nb_durable.journal.mirror.remote import Remote, RemoteRun, last_epoch, states
from nb_durable.journal.mirror.snapshot import RunSnapshot

LAPSE = 30.0
BEAT = 5.0
_POLL = 0.5

# The leases that this process still holds, as against those it could not give back during an outage.
_our_tokens: set[str] = set()


def is_owned(remote_run: RemoteRun) -> bool:
    """Whether the run's owner may still be alive."""
    if (owner := remote_run.owner) and owner.is_here():
        alive = remote_run.token in _our_tokens if owner.pid == os.getpid() else owner.is_alive_here()
        if not alive:
            return False
    return remote_run.owned and time.time() - remote_run.heard_at < LAPSE


class Lease:
    def __init__(self, remote: Remote, run: str, meta: Meta, wait: float, *, patient: bool = True) -> None:
        """A live owner gets `wait` seconds to leave. A silent one is waited out, if `patient`."""
        self._remote, self._run, self._token = remote, run, new_name("")
        self._lock, self._closed = threading.RLock(), threading.Event()
        self._count, self._published_at = 0, 0.0
        self._garbage: set[str] = set()
        self.fenced: DurableStop | None = None
        self.snapshot: RunSnapshot | None = None
        _our_tokens.add(self._token)
        try:
            with remote.reaching():
                self._epoch = self._win(meta, wait, patient)
                remote_run = remote.look(run)
                if remote_run.fault:
                    raise remote_run.fault
                if remote_run.snapshot:
                    self.publish(remote_run.snapshot)
        except BaseException:
            _our_tokens.discard(self._token)
            raise
        threading.Thread(target=self._beat, name="nb_durable lease", daemon=True).start()

    def piece_name(self) -> str:
        return f"data/{self._run}/{self._epoch:08}-{new_name('')}"

    def publish(self, snapshot: RunSnapshot, *, leaving: bool = False) -> None:
        """Raises OSError in an outage, and DurableStop once another owner has taken over."""
        with self._lock:
            if self.fenced:
                raise DurableStop(self.fenced.problem, self.fenced.message)
            self._count += 1
            state = f"state-{self._epoch:08}-{self._count:010}"
            fields = {**self._signature(), "snapshot": snapshot.fields()} | ({"owner": None} if leaving else {})
            name, bucket = f"runs/{self._run}/{state}", self._remote.bucket
            bucket.put(name, self._remote.envelope.seal_json(name, fields))
            names = bucket.names(f"runs/{self._run}")
            if last_epoch(names) > self._epoch:
                self.fenced = DurableStop(
                    Problem.IN_USE,
                    f"another machine took run {snapshot.id[:8]} over while this one was silent or cut off, so "
                    "nothing more is recorded here. Let it finish there, or start a fresh run with `%durable new`.",
                )
                raise DurableStop(self.fenced.problem, self.fenced.message)
            if last_epoch(names) < self._epoch:
                raise OSError("the run is no longer on it")
            self._garbage.update(f"runs/{self._run}/{old}" for old in states(names) if old < state)
            if self.snapshot and self.snapshot is not snapshot:
                self._garbage |= self.snapshot.piece_names() - snapshot.piece_names()
            self.snapshot, self._published_at = snapshot, time.monotonic()

    def tidy(self) -> None:
        """Delete what later states have replaced. It can wait, so it is kept out of an append's way."""
        with self._lock:
            garbage = set(self._garbage)
        self._remote.bucket.delete(sorted(garbage))
        with self._lock:
            self._garbage -= garbage

    def sweep(self) -> None:
        """Mark the pieces that crashes and outages left. No upload may be under way."""
        pieces = self._remote.bucket.names(f"data/{self._run}")
        with self._lock:
            ours = {f"data/{self._run}/{piece}" for piece in pieces if piece[:8] <= f"{self._epoch:08}"}
            self._garbage |= ours - self.snapshot.piece_names() if self.snapshot and not self.fenced else set()

    def close(self) -> None:
        """Give the run back. If that cannot be said, the lease lapses."""
        if self._stop():
            with contextlib.suppress(OSError, Refusal):
                if self.snapshot:
                    self.publish(self.snapshot, leaving=True)
                self.tidy()

    def erase(self) -> None:
        """States first and leases last, so that no crash leaves a run that is listed but not whole."""
        self._stop()
        bucket, folder = self._remote.bucket, f"runs/{self._run}"
        with self._lock, self._remote.reaching():
            for state in states(names := bucket.names(folder)):
                bucket.delete([f"{folder}/{state}"])
            bucket.delete([f"data/{self._run}/{piece}" for piece in bucket.names(f"data/{self._run}")])
            bucket.delete([f"{folder}/{name}" for name in names if not states([name])])

    def _stop(self) -> bool:
        with self._lock:
            running = not self._closed.is_set()
            self._closed.set()
            _our_tokens.discard(self._token)
        return running

    def _signature(self) -> dict[str, object]:
        return {"owner": Owner.me(), "at": time.time(), "token": self._token}

    def _win(self, meta: Meta, wait: float, patient: bool) -> int:
        start, first = time.monotonic(), self._remote.look(self._run)
        remote_run, announced = first, False
        while True:
            waited, silent = time.monotonic() - start, remote_run[:3] == first[:3]
            if not is_owned(remote_run) or (silent and waited > LAPSE):
                if self._claim(remote_run.epoch + 1, meta):
                    return remote_run.epoch + 1
            elif waited >= wait and (not patient or not silent or _is_beating_here(remote_run)):
                raise _in_use(remote_run)
            elif patient and not announced and not _is_beating_here(remote_run):
                announced, left = True, min(LAPSE, remote_run.heard_at + LAPSE - time.time())
                self._remote.on_wait(
                    f"Run {remote_run.id[:8]} is still owned by {_who(remote_run)}. "
                    f"Taking it over in {left:.0f} s, unless that owner is heard from."
                )
            if waited > wait + 2 * LAPSE:  # the mirror refuses the next lease, yet does not list it
                raise _in_use(remote_run)
            time.sleep(min(_POLL, LAPSE / 10))
            remote_run = self._remote.look(self._run)

    def _claim(self, epoch: int, meta: Meta) -> bool:
        name, bucket = f"runs/{self._run}/lease-{epoch:08}", self._remote.bucket
        lease = self._remote.envelope.seal_json(name, {**self._signature(), "meta": meta.fields()})
        # A retried request may find its own first try in the way.
        if not bucket.create(name, lease):
            return bucket.get(name) == lease
        if bucket.create(name, lease):
            raise OSError("it ignores conditional writes, so two machines could own one run")
        return True

    def _beat(self) -> None:
        while not self._closed.wait(BEAT / 5) and not self.fenced:
            with contextlib.suppress(OSError, Refusal):
                with self._lock:
                    if self.snapshot and not self._closed.is_set() and time.monotonic() - self._published_at >= BEAT:
                        self.publish(self.snapshot)
                self.tidy()


def _is_beating_here(remote_run: RemoteRun) -> bool:
    return bool(remote_run.owner and remote_run.owner.is_here() and time.time() - remote_run.heard_at < 2 * BEAT)


def _who(remote_run: RemoteRun) -> str:
    owner = remote_run.owner
    return f"process {owner.pid}{'' if owner.is_here() else ' on another machine'}" if owner else "another machine"


def _in_use(remote_run: RemoteRun) -> DurableError:
    return DurableError(
        Problem.IN_USE,
        f"run {remote_run.id[:8]} is in use by {_who(remote_run)}. Stop it there; its ownership lapses after "
        f"{LAPSE:.0f} s of silence. Or start a fresh run with `%durable new` or `--new`.",
    )
