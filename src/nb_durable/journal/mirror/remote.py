"""The mirror's layout, and what it says about each run.

runs/<created>-<run id>/lease-<epoch>        made once, by whoever wins that epoch
runs/<created>-<run id>/state-<epoch>-<n>    a snapshot and its owner; the highest counts
data/<created>-<run id>/<epoch>-<random>     a piece
"""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from nb_durable.errors import DurableError, DurableStop, Problem
from nb_durable.journal.lock import Owner
from nb_durable.journal.meta import Meta
from nb_durable.journal.mirror.buckets import open_bucket
from nb_durable.journal.mirror.envelope import Envelope
from nb_durable.journal.mirror.snapshot import RunSnapshot
from nb_durable.journal.parallel import share
from nb_durable.journal.store import RUN_ID
from nb_durable.redact import redact
from nb_durable.settings import Settings

_RUN = re.compile(rf"\d{{13}}-{RUN_ID.pattern}")
_LEASE = re.compile(r"lease-(\d{8})")
_STATE = re.compile(r"state-(\d{8})-\d{10}")
_THREADS = 16
_TRIES = 5


def run_name(run_id: str, meta: Meta) -> str:
    return f"{int(meta.created * 1000):013}-{run_id}"


def last_epoch(names: list[str]) -> int:
    return max((int(found[1]) for found in map(_LEASE.fullmatch, names) if found), default=0)


def states(names: list[str]) -> list[str]:
    return sorted(filter(_STATE.fullmatch, names))


class RemoteRun(NamedTuple):
    """What the mirror held of one run when it was last read."""

    name: str
    epoch: int = 0
    state: str = ""
    snapshot: RunSnapshot | None = None
    fault: DurableError | None = None
    meta: Meta | None = None
    # Who wrote last and when, by their clock. A lease that cannot be read has an owner all the same.
    owned: bool = False
    owner: Owner | None = None
    heard_at: float = 0.0
    token: str = ""

    @property
    def id(self) -> str:
        return self.name.partition("-")[2]


class Remote:
    def __init__(self, settings: Settings, on_wait: Callable[[str], object]) -> None:
        self.on_wait = on_wait
        self.where = f"the mirror {redact(settings.mirror or '')}"
        self.envelope, self.bucket = Envelope(settings, self.where), open_bucket(settings)
        self._seen: dict[str, RemoteRun] = {}

    @contextlib.contextmanager
    def reaching(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DurableStop(
                Problem.UNWRITABLE,
                f"{self.where} cannot be reached: {error}. Nothing is lost: run again once it answers, "
                "or unset NB_DURABLE_MIRROR to go on with this machine's copy alone.",
            ) from None

    def fetch(self, name: str) -> bytes:
        with self.reaching():
            return self.envelope.fetch(self.bucket, name)

    def listing(self) -> dict[str, list[str]]:
        runs: dict[str, list[str]] = {}
        with self.reaching():
            for path in self.bucket.names("runs"):
                run, _, name = path.partition("/")
                runs.setdefault(run, []).append(name)
        return {
            run: names for run, names in runs.items() if _RUN.fullmatch(run) and last_epoch(names) and states(names)
        }

    def everything(self) -> list[RemoteRun]:
        """Newest first."""
        found: list[RemoteRun] = []
        share(self.listing().items(), lambda taken: found.extend([self.look(*job) for job in taken]), _THREADS)
        return sorted((remote_run for remote_run in found if remote_run.state), key=lambda it: it.name, reverse=True)

    def look(self, run: str, names: list[str] | None = None) -> RemoteRun:
        with self.reaching():
            for _ in range(_TRIES):
                remote_run = self._read(run, self.bucket.names(f"runs/{run}") if names is None else names)
                # A live owner may have deleted the state since the listing, having written a newer one.
                if not remote_run.fault or remote_run.fault.problem is not Problem.DAMAGED:
                    break
                names = None
        return remote_run

    def _read(self, run: str, names: list[str]) -> RemoteRun:
        remote_run = RemoteRun(run, last_epoch(names), max(states(names), default=""))
        if (known := self._seen.get(run)) and known[:3] == remote_run[:3]:
            return known
        latest = None
        if remote_run.state:
            try:
                latest = self.envelope.fetch_json(self.bucket, f"runs/{run}/{remote_run.state}")
                snapshot = RunSnapshot.parse(latest["snapshot"])
                remote_run = remote_run._replace(snapshot=snapshot, meta=snapshot.meta)
            except DurableError as error:
                remote_run = remote_run._replace(fault=error)
        if remote_run.epoch and (remote_run.fault or not remote_run.state.startswith(f"state-{remote_run.epoch:08}")):
            try:
                latest = self.envelope.fetch_json(self.bucket, f"runs/{run}/lease-{remote_run.epoch:08}")
                remote_run = remote_run._replace(meta=remote_run.meta or Meta.parse(latest["meta"]))
            except DurableError:
                return remote_run._replace(owned=True, heard_at=time.time())
        if latest and latest["owner"]:
            remote_run = remote_run._replace(
                owned=True, owner=Owner(*latest["owner"]), heard_at=latest["at"], token=latest["token"]
            )
        if not remote_run.fault:
            self._seen[run] = remote_run
        return remote_run
