"""The state dir and the mirror as one store. Across machines a notebook is known by its name within its folder."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from nb_durable.errors import DurableError, Problem, Refusal
from nb_durable.journal.meta import Meta, portable_name
from nb_durable.journal.mirror.remote import Remote, RemoteRun
from nb_durable.journal.mirror.run import MirroredRef
from nb_durable.journal.run import RunRef
from nb_durable.journal.store import Store, newest_first, only_match
from nb_durable.journal.writer import Journal


class MirroredStore(Store):
    mirrored = True
    # The claims that stood when exclusive() began.
    _claims: list[str] | None = None

    @cached_property
    def _remote(self) -> Remote:
        return Remote(self._settings, lambda text: self.on_wait(text))

    @contextlib.contextmanager
    def exclusive(self, workspace: Path) -> Iterator[None]:
        with super().exclusive(workspace):
            with self._remote.reaching():
                self._claims = self._remote.bucket.names("claims")
            try:
                yield
            finally:
                self._claims = None

    def _own_new(self, ref: RunRef) -> Journal:
        meta = ref.meta
        lane = self._remote.envelope.name(portable_name(meta.workspace, meta.notebook), sorted(meta.labels.items()))
        try:
            journal = ref.own()
        except BaseException:
            with contextlib.suppress(Refusal):
                super().ref_at(ref.folder).remove()
            raise
        try:
            self._claim(lane)
        except BaseException:
            journal.close()
            with contextlib.suppress(Refusal):
                ref.remove()
            raise
        return journal

    def runs(self, workspace: Path | None = None) -> list[RunRef]:
        local = self._folders()
        refs = self._folders(workspace)
        remote_runs = self._remote.everything()
        if workspace and remote_runs and remote_runs[0].fault and not remote_runs[0].meta:
            raise remote_runs[0].fault  # it may be this notebook's, and starting afresh could repeat its writes
        found: list[RunRef] = []
        for remote_run in remote_runs:
            if remote_run.id in refs:
                found.append(self.ref_at(refs.pop(remote_run.id), remote_run))
            elif not workspace:
                found.append(self._mirrored_ref(remote_run))
            elif remote_run.id not in local:
                found.append(self._mirrored_ref(remote_run, workspace.resolve()))
        return newest_first([*found, *map(self.ref_at, refs.values())])

    def find(self, prefix: str) -> RunRef:
        local = self._folders()
        mirrored = {RemoteRun(name).id: name for name in self._remote.listing()}
        run_id = only_match({*local, *mirrored}, prefix)
        if run_id not in mirrored:
            return self.ref_at(local[run_id])
        return self._mirrored_ref(self._remote.look(mirrored[run_id]))

    def complete_key(self, workspace: Path, notebook: str, key: str, run_id: str, notebook_id: str = "") -> None:
        super().complete_key(workspace, notebook, key, run_id, notebook_id)
        remote, facts = self._remote, [run_id, str(workspace.resolve()), notebook]
        for whose in filter(None, [notebook_id, portable_name(workspace.resolve(), notebook)]):
            with remote.reaching():
                remote.bucket.put(name := self._key_object(whose, key), remote.envelope.seal_json(name, facts))

    def completed_key(self, workspace: Path, notebook: str, key: str) -> str | None:
        if run_id := super().completed_key(workspace, notebook, key):
            return run_id
        if not (facts := self._fetch_key(portable_name(workspace.resolve(), notebook), key)):
            return None
        run_id, folder, theirs = facts
        # A namesake in another folder of this machine is another notebook.
        return None if os.path.isdir(folder) and super().completed_key(Path(folder), theirs, key) else run_id

    def completed_key_of(self, notebook_id: str, key: str) -> str | None:
        return super().completed_key_of(notebook_id, key) or next(iter(self._fetch_key(notebook_id, key)), None)

    def _fetch_key(self, whose: str, key: str) -> list[str]:
        name, remote = self._key_object(whose, key), self._remote
        with remote.reaching():
            return [] if remote.bucket.get(name) is None else list(remote.envelope.fetch_json(remote.bucket, name))

    def _key_object(self, whose: str, key: str) -> str:
        return f"keys/{self._remote.envelope.name(whose, key)}"

    def _claim(self, lane: str) -> None:
        """Of two machines that both found no run and made one, the second to say so gives its own up."""
        if self._claims is None:
            return
        earlier = sorted(name for name in self._claims if name.startswith(lane) and name[len(lane) :].isdigit())
        name = f"{lane}{int(earlier[-1].removeprefix(lane)) + 1 if earlier else 0:08}"
        bucket, token = self._remote.bucket, os.urandom(16)
        with self._remote.reaching():
            if not bucket.create(f"claims/{name}", token) and bucket.get(f"claims/{name}") != token:
                message = "another machine started this run at the same moment. Run again to join it, once it is free."
                raise DurableError(Problem.IN_USE, message)
            bucket.delete([f"claims/{old}" for old in earlier[:-1]])
        self._claims.append(name)

    def _mirrored_ref(self, remote_run: RemoteRun, workspace: Path | None = None) -> RunRef:
        if workspace:
            folder = os.path.join(self._folder("runs", workspace), remote_run.id)
        else:
            folder, workspace = self._home(remote_run.id, remote_run.meta or Meta("", Path.cwd(), 0.0, {}))
        return MirroredRef(self._disk, folder, self._settings, self._remote, workspace, remote_run)

    def ref_at(self, folder: str, remote_run: RemoteRun | None = None) -> RunRef:
        workspace = super().ref_at(folder).meta.workspace
        return MirroredRef(self._disk, folder, self._settings, self._remote, workspace, remote_run)
