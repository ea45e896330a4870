"""One run's folder: whose run it is, its lock and its newest record, all without reading the chain."""

from __future__ import annotations

import contextlib
import json
import os
import stat
from dataclasses import replace
from pathlib import Path

from nb_durable import host
from nb_durable.errors import DurableError, Problem
from nb_durable.journal.chain import HEAD, Record, read_head
from nb_durable.journal.disk import Disk
from nb_durable.journal.faults import is_inside, reading, refusal, symlinked, writing
from nb_durable.journal.keys import KEY_SIZE, Keys
from nb_durable.journal.lock import LOCK, Lock, holder
from nb_durable.journal.meta import META, Meta, workspace_hash
from nb_durable.journal.signed import unverified, verified
from nb_durable.journal.staging import withdraw
from nb_durable.settings import Settings

KEY = "key"


class RunFolder:
    """A run in the listing. With a `fault`, its `meta` is unverified and it cannot be opened."""

    mirrored = False
    came_from: Path | None = None  # its workspace on another machine, while only the mirror has it

    def __init__(self, disk: Disk, folder: str, settings: Settings) -> None:
        self.folder, self.id = folder, os.path.basename(folder)
        self.fault: DurableError | None = None
        self._disk, self._settings = disk, settings
        try:
            self._keys, self.meta = self._identify()
        except DurableError as error:
            self.fault, self.meta = error, self._claimed_meta()

    @property
    def path(self) -> Path:
        return Path(self.folder)

    @property
    def settings(self) -> Settings:
        return self._settings

    def file(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def owner(self) -> int | None:
        """The pid of a live owner, which may be on another machine."""
        owner = holder(self._disk, self.file(LOCK))
        return owner.pid if owner else None

    def local_owner(self) -> int | None:
        """The owner's pid, if a signal sent to it from here would reach the owner."""
        owner = holder(self._disk, self.file(LOCK))
        return owner.pid if owner and owner.is_alive_here() else None

    def last(self) -> Record:
        """The newest record, authenticated, from the head alone."""
        if self.fault:
            raise self.fault
        record: Record = json.loads(read_head(self._keys, self._head(), self.folder)[1])["record"]
        return record

    def size(self) -> int:
        return self._disk.tree_size(self.folder)

    def remove(self) -> None:
        with contextlib.closing(self.lock(0)) as lock, writing(self.folder):
            if not host.files.MOVES_OPEN_FILES:
                lock.close()  # there, a rival that has opened anything in the folder blocks its rename
            withdraw(self._disk, self.folder)

    def move(self, workspace: Path, parent: str) -> None:
        """To the runs of another workspace. Its meta vouches for both places meanwhile, so a crash loses nothing."""
        with contextlib.closing(self.lock(0)) as lock, writing(self.folder):
            keys, meta = self._identify()
            origin, sighting = os.path.dirname(self.folder), replace(meta.sighting, notebook_id=meta.notebook_id)
            meta = replace(meta.moved(workspace), sighting=sighting, leaving=os.path.basename(origin))
            self._disk.ensure_folder(parent)
            self._disk.replace(self.file(META), meta.signed(keys))
            if not host.files.MOVES_OPEN_FILES:
                lock.close()
            self._disk.rename(self.folder, os.path.join(parent, self.id))
            for folder in (parent, origin):
                self._disk.sync_folder(folder)

    def lock(self, wait: float) -> Lock:
        self._check_links(*self._folders(), self.file(LOCK))
        lock = Lock(self._disk, self.file(LOCK))
        with writing(self.folder):
            # A prober holds the lock for an instant, so even a caller that will not wait tries for a moment.
            if lock.acquire(0) or lock.acquire(wait if self.owner() else max(wait, 0.1)):
                return lock
        pid = self.owner()
        raise DurableError(
            Problem.IN_USE,
            f"run {self.id[:8]} is in use by {f'process {pid}' if pid else 'another process'}. "
            "Shut that kernel down, or start a fresh run with `%durable new` or `--new`.",
        )

    def _identify(self) -> tuple[Keys, Meta]:
        self._check_links(*self._folders())
        with reading(self.folder):
            if host.files.is_foreign(self._disk.status(self.folder)):
                raise refusal(Problem.NOT_ALLOWED, f"{self.folder} belongs to another user, and a run holds code")
        key = self._read(KEY, Problem.KEY_MISSING)
        if not key:
            raise refusal(Problem.KEY_MISSING, f"{self.file(KEY)} is empty")
        keys, text = Keys(key, self.id), self._read(META)
        meta = Meta.parse(verified(keys, "meta", text, self.file(META)))
        if unverified(text) is None:
            raise refusal(Problem.DAMAGED, f"{self.file(META)} is not JSON")
        if meta is None or len(key) != KEY_SIZE:
            raise refusal(Problem.FORGED, f"{META} or {KEY} in {self.folder} was edited, or belongs to another run")
        if os.path.basename(os.path.dirname(self.folder)) not in (workspace_hash(meta.workspace), meta.leaving):
            raise refusal(Problem.FORGED, f"{self.folder} was moved here from the runs of {meta.workspace}")
        return keys, meta

    def _claimed_meta(self) -> Meta:
        """Two files name the notebook, so spoiling one of them cannot hide a run from it."""
        for name in (HEAD, META):
            with contextlib.suppress(OSError):
                fields = unverified(self._disk.read(self.file(name)))
                if isinstance(fields, dict) and (meta := Meta.parse(fields.get("meta", fields))):
                    return meta
        with contextlib.suppress(OSError):
            return Meta("", self.path, self._disk.status(self.folder).st_mtime, {})
        return Meta("", self.path, 0.0, {})

    def _head(self) -> bytes | None:
        with reading(self.file(HEAD)):
            return self._read(HEAD, Problem.ROLLED_BACK) if self._disk.exists(self.file(HEAD)) else None

    def _read(self, name: str, missing: Problem = Problem.DAMAGED) -> bytes:
        self._check_links(path := self.file(name))
        with reading(path, missing):
            return self._disk.read(path)

    def _folders(self) -> tuple[str, ...]:
        """From `runs` down to this run's."""
        parent = os.path.dirname(self.folder)
        return os.path.dirname(parent), parent, self.folder

    def _check_links(self, *paths: str) -> None:
        for path in paths:
            with contextlib.suppress(OSError):
                if stat.S_ISLNK(self._disk.status(path).st_mode):
                    raise symlinked(path, str(self._claimed_meta().workspace))


def check_outside(settings: Settings, workspace: Path) -> None:
    if not settings.state_dir_is_default and is_inside(str(settings.state_dir), str(workspace)):
        raise refusal(Problem.INSIDE_WORKSPACE, f"the state dir {settings.state_dir} lies inside {workspace}")
