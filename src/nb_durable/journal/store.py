"""The state dir: making, finding and pruning runs."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from nb_durable.errors import DurableError, Problem, Refusal
from nb_durable.journal.blobs.sidelog import Index, new_name
from nb_durable.journal.blobs.storage import BLOBS, LOG
from nb_durable.journal.chain import HEAD, JOURNAL, Record, Seal, Tip, make_head, make_line
from nb_durable.journal.disk import Disk
from nb_durable.journal.faults import reading, symlinked, writing
from nb_durable.journal.folder import KEY, check_outside
from nb_durable.journal.keys import KEY_SIZE, Keys
from nb_durable.journal.lock import Lock
from nb_durable.journal.meta import META, Meta, Sighting, workspace_hash
from nb_durable.journal.retention import Fate, surplus
from nb_durable.journal.run import RunRef
from nb_durable.journal.signed import encode
from nb_durable.journal.staging import clear_leftovers, publish, staged
from nb_durable.journal.writer import Journal
from nb_durable.settings import MAX_BYTES, Settings, keeping_most

RUN_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_JOIN_WAIT = 30.0


class Store:
    """The state dir alone. `open_store` gives the store that the settings ask for, which may have a mirror too."""

    mirrored = False

    def __init__(self, settings: Settings, disk: Disk | None = None) -> None:
        assert self.mirrored or not settings.mirror, "a store with a mirror comes from open_store"
        self._settings, self._disk = settings, disk or Disk()
        self._root = os.path.abspath(settings.state_dir)
        self.on_wait: Callable[[str], object] = lambda text: None  # told why, before a wait for another machine

    @contextlib.contextmanager
    def exclusive(self, workspace: Path) -> Iterator[None]:
        """Held from looking for a run to making one, so that two rivals do not each make their own."""
        lock = Lock(self._disk, self._writable("locks", workspace) + ".lock")
        with writing(self._root):
            self._disk.ensure_folder(os.path.join(self._root, "locks"))
            lock.acquire(_JOIN_WAIT)  # a rival that hangs must not stop this workspace for good
        try:
            yield
        finally:
            lock.close()

    def create(
        self, workspace: Path, notebook: str, labels: Mapping[str, str], first: Record, sighting: Sighting | None = None
    ) -> Journal:
        meta = Meta(notebook, workspace.resolve(), time.time(), dict(labels), sighting or Sighting())
        return self._own_new(self._make(meta, first))

    def _own_new(self, ref: RunRef) -> Journal:
        return ref.own()

    def _make(self, meta: Meta, first: Record) -> RunRef:
        parent = self._writable("runs", meta.workspace)
        keys, tip = Keys(os.urandom(KEY_SIZE), str(uuid.uuid4())), Tip()
        log = new_name(LOG)
        line = make_line(keys, tip, Seal(log, 0, Index(log).hash.hexdigest()), first)
        contents = {
            KEY: keys.root,
            META: meta.signed(keys),
            os.path.join(BLOBS, log): b"",
            HEAD: make_head(keys, tip.seq, line, meta),
            JOURNAL: line + b"\n",
        }
        with writing(self._root), staged(self._disk, parent) as folder:
            for name, content in contents.items():
                self._disk.write(os.path.join(folder, name), content)
            publish(self._disk, folder, target := os.path.join(parent, keys.context))
        return self.ref_at(target)

    def runs(self, workspace: Path | None = None) -> list[RunRef]:
        return newest_first(map(self.ref_at, self._folders(workspace).values()))

    def find(self, prefix: str) -> RunRef:
        folders = self._folders()
        return self.ref_at(folders[only_match(folders, prefix)])

    def ref_at(self, folder: str) -> RunRef:
        return RunRef(self._disk, folder, self._settings)

    def bring(self, ref: RunRef, workspace: Path) -> RunRef:
        """Move a run that is in the state dir, and not owned, to another workspace."""
        parent = self._writable("runs", workspace)
        RunRef(self._disk, ref.folder, self._settings).move(workspace, parent)
        return self.ref_at(os.path.join(parent, ref.id))

    def lists_under(self, ref: RunRef, workspace: Path) -> bool:
        return os.path.dirname(ref.folder) == self._folder("runs", workspace)

    @functools.cached_property
    def max_bytes(self) -> int:
        if self._settings.max_bytes is not None:
            return self._settings.max_bytes
        with reading(self._root):
            return min(MAX_BYTES, self._disk.space(self._root)[0] // 10) if os.path.isdir(self._root) else MAX_BYTES

    def sizes(self) -> dict[str, int]:
        """By id, the bytes that each run takes in the state dir. None is opened."""
        return {run_id: self._disk.tree_size(folder) for run_id, folder in self._folders().items()}

    def prune(self, fate: Callable[[RunRef], Fate], *, gc: bool = False) -> list[RunRef]:
        """Apply `keep_runs`, and return the runs removed. One that is in use or will not go is left for next time."""
        if not os.path.isdir(self._root):
            return []
        keep_runs = functools.cache(lambda workspace: keeping_most(self._settings, workspace).keep_runs)
        removed = []
        for ref in surplus(self.runs(), fate, keep_runs, gc=gc):
            with contextlib.suppress(Refusal):
                ref.remove()
                removed.append(ref)
        for parent in self._parents():
            clear_leftovers(self._disk, parent)
        return removed

    def complete_key(self, workspace: Path, notebook: str, key: str, run_id: str, notebook_id: str = "") -> None:
        """Noted twice: the notebook's id outlasts its name, and its name outlasts the runs that know its id."""
        paths = [self._key_by_id(notebook_id, key)] if notebook_id else []
        for path in (*paths, os.path.join(self._writable("keys", workspace), _key_name(notebook, key))):
            with writing(self._root):
                self._disk.ensure_folder(os.path.dirname(path))
                self._disk.replace(path, run_id.encode())

    def completed_key(self, workspace: Path, notebook: str, key: str) -> str | None:
        """The id of the run that completed this key under this name, even if it was pruned since."""
        return self._read_key(os.path.join(self._folder("keys", workspace), _key_name(notebook, key)))

    def completed_key_of(self, notebook_id: str, key: str) -> str | None:
        """The same, under any name that the notebook has had."""
        return self._read_key(self._key_by_id(notebook_id, key))

    def _key_by_id(self, notebook_id: str, key: str) -> str:
        return os.path.join(self._root, "keys", _key_name(notebook_id, key))

    def _read_key(self, path: str) -> str | None:
        with reading(path):
            return self._disk.read(path).decode(errors="replace") if self._disk.exists(path) else None

    def export(self, ref: RunRef, file: Path) -> None:
        """Write the run as one file, encrypted with the user's secret."""
        from nb_durable.journal.mirror.archive import export

        export(ref, file, self._settings)

    def import_(self, file: Path) -> RunRef:
        """Take in an exported run, unless the state dir has it already, as far or further on."""
        from nb_durable.journal.mirror.archive import import_

        return self.ref_at(import_(file, self._settings, self._disk, self._home))

    def _home(self, run_id: str, meta: Meta) -> tuple[str, Path]:
        """The folder and workspace for a run from elsewhere: where it already is, else where its notebook is."""
        for parent in self._parents():
            if self._disk.exists(folder := os.path.join(parent, run_id)):
                return folder, RunRef(self._disk, folder, self._settings).meta.workspace
        here = Path.cwd().resolve()
        stays = os.path.isdir(meta.workspace) and not os.path.isfile(meta.moved(here).notebook)
        workspace = meta.workspace.resolve() if stays else here
        return os.path.join(self._folder("runs", workspace), run_id), workspace

    def _folder(self, area: str, workspace: Path) -> str:
        return os.path.join(self._root, area, workspace_hash(workspace.resolve()))

    def _writable(self, area: str, workspace: Path) -> str:
        check_outside(self._settings, workspace)
        folder = self._folder(area, workspace)
        for path in (os.path.dirname(folder), folder):
            if os.path.islink(path):
                raise symlinked(path, str(workspace))
        return folder

    def _parents(self) -> list[str]:
        runs = os.path.join(self._root, "runs")
        return list(filter(os.path.isdir, (os.path.join(runs, name) for name in self._names(runs))))

    def _folders(self, workspace: Path | None = None) -> dict[str, str]:
        """By run id."""
        parents = [self._folder("runs", workspace)] if workspace else self._parents()
        names = ((parent, name) for parent in parents for name in self._names(parent))
        return {name: os.path.join(parent, name) for parent, name in names if RUN_ID.fullmatch(name)}

    def _names(self, folder: str) -> list[str]:
        # A state dir that cannot even be listed is of no use for writing either.
        with writing(folder):
            return self._disk.names(folder)


def newest_first(refs: Iterable[RunRef]) -> list[RunRef]:
    return sorted(refs, key=lambda ref: ref.meta.created, reverse=True)


def only_match(ids: Iterable[str], prefix: str) -> str:
    wanted = prefix.strip().lower()
    found = sorted(run_id for run_id in ids if wanted and run_id.startswith(wanted))
    if not found:
        raise DurableError(Problem.NO_SUCH_RUN, f"no run starts with {prefix!r}. List them with `nb-durable runs`.")
    if len(found) > 1:
        some = ", ".join(found[:5])
        raise DurableError(Problem.AMBIGUOUS_RUN, f"{len(found)} runs start with {prefix!r}: {some}. Type more of it.")
    return found[0]


def _key_name(notebook: str, key: str) -> str:
    return hashlib.sha256(encode([notebook, key]).encode()).hexdigest()[:32]
