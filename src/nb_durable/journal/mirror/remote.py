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
from nb_durable.journal.mirror.secret import Secret
from nb_durable.journal.mirror.snapshot import Snapshot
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


class Standing(NamedTuple):
    """One run on the mirror, at one look."""

    name: str
    epoch: int = 0
    state: str = ""
    snapshot: Snapshot | None = None
    fault: DurableError | None = None
    meta: Meta | None = None
    # Who spoke last and when, by their clock. A lease that cannot be read has an owner all the same.
    owned: bool = False
    owner: Owner | None = None
    heard: float = 0.0
    token: str = ""

    @property
    def id(self) -> str:
        return self.name.partition("-")[2]


class Remote:
    def __init__(self, settings: Settings, on_wait: Callable[[str], object]) -> None:
        self.on_wait = on_wait
        self.where = f"the mirror {redact(settings.mirror or '')}"
        self.secret, self.bucket = Secret(settings, self.where), open_bucket(settings)
        self._seen: dict[str, Standing] = {}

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
            return self.secret.fetch(self.bucket, name)

    def listing(self) -> dict[str, list[str]]:
        runs: dict[str, list[str]] = {}
        with self.reaching():
            for path in self.bucket.names("runs"):
                run, _, name = path.partition("/")
                runs.setdefault(run, []).append(name)
        return {
            run: names for run, names in runs.items() if _RUN.fullmatch(run) and last_epoch(names) and states(names)
        }

    def everything(self) -> list[Standing]:
        """Newest first."""
        found: list[Standing] = []
        share(self.listing().items(), lambda taken: found.extend([self.look(*job) for job in taken]), _THREADS)
        return sorted((standing for standing in found if standing.state), key=lambda it: it.name, reverse=True)

    def look(self, run: str, names: list[str] | None = None) -> Standing:
        with self.reaching():
            for _ in range(_TRIES):
                standing = self._read(run, self.bucket.names(f"runs/{run}") if names is None else names)
                # A live owner may have deleted the state since the listing, having written a newer one.
                if not standing.fault or standing.fault.problem is not Problem.DAMAGED:
                    break
                names = None
        return standing

    def _read(self, run: str, names: list[str]) -> Standing:
        standing = Standing(run, last_epoch(names), max(states(names), default=""))
        if (known := self._seen.get(run)) and known[:3] == standing[:3]:
            return known
        spoke = None
        if standing.state:
            try:
                spoke = self.secret.fetch_json(self.bucket, f"runs/{run}/{standing.state}")
                snapshot = Snapshot.parse(spoke["snapshot"])
                standing = standing._replace(snapshot=snapshot, meta=snapshot.meta)
            except DurableError as error:
                standing = standing._replace(fault=error)
        if standing.epoch and (standing.fault or not standing.state.startswith(f"state-{standing.epoch:08}")):
            try:
                spoke = self.secret.fetch_json(self.bucket, f"runs/{run}/lease-{standing.epoch:08}")
                standing = standing._replace(meta=standing.meta or Meta.parse(spoke["meta"]))
            except DurableError:
                return standing._replace(owned=True, heard=time.time())
        if spoke and spoke["owner"]:
            standing = standing._replace(
                owned=True, owner=Owner(*spoke["owner"]), heard=spoke["at"], token=spoke["token"]
            )
        if not standing.fault:
            self._seen[run] = standing
        return standing
