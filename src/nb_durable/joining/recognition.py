"""Whose runs these are: tells a notebook that was edited, renamed or moved from a copy and from a namesake.

The evidence, strongest first:
1. The file's id, which a rename keeps. If the file that a run last saw is anywhere near, the run is that file's.
2. The path and the cells, since many tools save by replacing the file: git, some editors, a scheduler's template.
3. The cells alone. They cannot tell a move from a copy whose original has gone, so they leave a doubt.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from enum import IntEnum
from functools import cached_property
from pathlib import Path, PureWindowsPath

from nb_durable.errors import Refusal
from nb_durable.host import FileId, file_id
from nb_durable.joining import nearby
from nb_durable.joining.lanes import by_notebook
from nb_durable.joining.likeness import Traits
from nb_durable.joining.request import Request
from nb_durable.journal import RunRef, Store
from nb_durable.journal.meta import portable_name
from nb_durable.runs.archive import inspect

ON_CLIENT = "vscode:"  # begins the name of a notebook whose file is on the editor's machine
# What VS Code adds to a notebook's name for each session on a remote server.
SESSION_SUFFIX = re.compile(r"-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?=\.ipynb$)")


class Match(IntEnum):
    """Whether some runs are this notebook's."""

    NO = 0
    UNLIKELY = 1
    LIKELY = 2
    YES = 3


def recognise(store: Store, request: Request) -> list[tuple[Match, list[RunRef]]]:
    """The runs of each notebook that this one could be, the best match first."""
    refs, file = store.runs(request.workspace), _file_of(request.notebook)
    settled_here = any(
        ref.meta.notebook == request.notebook and ref.meta.sighting.file == file and not ref.came_from for ref in refs
    )
    if not settled_here:
        listed = {ref.id for ref in refs}
        refs += [ref for ref in store.runs() if ref.id not in listed and not ref.fault]
    traits = Traits.of_notebook(request.content, request.executed)
    named = {ref.meta.notebook for ref in refs}
    matches = [(_Comparison(runs, request, file, traits, named).match(), runs) for runs in by_notebook(refs)]
    return sorted(matches, key=lambda pair: pair[0], reverse=True)


def last_seen(runs: list[RunRef]) -> RunRef:
    """The run that has the latest news of the notebook."""
    return max(runs, key=lambda ref: ref.meta.sighting.at or ref.meta.created)


def _file_of(notebook: str) -> FileId | None:
    return file_id(notebook) if os.path.isabs(notebook) else None


class _Comparison:
    """Of the request's notebook with the one that some runs last saw."""

    def __init__(self, runs: list[RunRef], request: Request, file: FileId | None, now: Traits, named: set[str]) -> None:
        self._ref, self._request, self._file, self._now, self._named = last_seen(runs), request, file, now, named
        self._meta = meta = self._ref.meta
        self._seen, self._seen_at = meta.sighting, meta.sighting.at or meta.created
        self._same_path = (meta.workspace, meta.notebook) == (request.workspace, request.notebook)
        names = portable_name(meta.workspace, meta.notebook), portable_name(request.workspace, request.notebook)
        self._same_name = names[0] == names[1]

    def match(self) -> Match:
        try:
            return self._match()
        except Refusal:  # it may be this notebook's, and joining it says what is wrong
            return Match.YES if self._same_path or not self._meta.notebook else Match.NO

    def _match(self) -> Match:
        if self._ref.fault:
            raise self._ref.fault
        if self._file and self._is_the_file(self._request.notebook, self._file):
            linked = not self._same_path and _file_of(self._meta.notebook) == self._file
            return Match.NO if linked and os.stat(self._request.notebook).st_nlink > 1 else Match.YES
        if self._ref.came_from and self._same_name:
            return self._from_the_mirror(self._ref.came_from)
        if self._same_path or (self._same_name and self._same_folder):
            return self._in_its_place()
        return self._from_another_place() if self._file else self._without_a_file()

    def _from_the_mirror(self, folder: Path) -> Match:
        """Ids mean nothing on another machine, and another project may have a notebook of this name."""
        if not (self._then.lines and self._now.lines and self._request.content):
            return self._by_name()
        same_folder_name = PureWindowsPath(folder).name == self._request.workspace.name
        if self._then.same_code_as(self._now) or (same_folder_name and self._then.same_cells_in(self._now)):
            return Match.YES
        if self._then.mostly_in(self._now):
            return Match.LIKELY
        return Match.UNLIKELY if self._then.shares_a_step_with(self._now) else Match.NO

    def _in_its_place(self) -> Match:
        """The path is the same and the file is not: it was saved by replacement, or this is a new notebook."""
        if not self._file:
            return Match.UNLIKELY if self._moved_away else self._by_name()
        alike = self._then.blank or self._request.content is None or self._then.mostly_in(self._now)
        akin = alike or self._then.shares_a_step_with(self._now)
        if akin and self._request.key:  # a key names the run outright, wherever a scheduler put its last rendering
            return Match.YES
        if not akin or self._moved_away:
            return Match.NO
        if not self._seen.file and not self._is_older(self._file) and any(map(self._is_older, self._lookalikes)):
            return Match.UNLIKELY
        return Match.YES if alike and not self._is_a_copy(self._file) else Match.LIKELY

    def _from_another_place(self) -> Match:
        assert self._file
        if self._file == self._seen.former:  # the run has gone on with a file that took this one's place
            return Match.UNLIKELY
        if not os.path.isabs(self._meta.notebook) or self._is_still_there() or not self._then.mostly_in(self._now):
            return Match.NO
        if self._ref.came_from:
            return Match.UNLIKELY
        if self._moved_away or self._is_a_copy(self._file):
            return Match.NO
        if not self._seen.file:  # a run from before ids were kept, so only age tells the original from a later copy
            older = [self._is_older(file) for file in self._lookalikes]
            if self._is_older(self._file) and not any(older):
                return Match.YES if self._meta.workspace == self._request.workspace else Match.LIKELY
        if not all(map(self._is_a_copy, self._lookalikes)):
            return Match.UNLIKELY
        if self._moved_across_disks():
            return Match.YES
        if self._meta.workspace.is_dir() or self._same_folder:
            return Match.LIKELY
        # With a mirror a notebook goes by its name, as when a CI job gets a fresh checkout each time.
        return self._from_the_mirror(self._meta.workspace) if self._ref.mirrored and self._same_name else Match.UNLIKELY

    def _without_a_file(self) -> Match:
        """On VS Code's own machine, a renamed notebook cannot be told from a copy."""
        if not self._request.notebook.startswith(ON_CLIENT) or self._meta.workspace != self._request.workspace:
            return Match.NO
        if self._meta.notebook.startswith(ON_CLIENT):
            return Match.UNLIKELY if self._then.digests & self._now.step_digests else Match.NO
        # An earlier release named such a run after its session, which leaves out the folder.
        name, sessions = SESSION_SUFFIX.subn("", os.path.basename(self._meta.notebook))
        return Match.LIKELY if sessions and name == re.split("[:/]", self._request.notebook)[-1] else Match.NO

    def _by_name(self) -> Match:
        """VS Code's name may have passed to a new notebook. Any other name comes from the user or from the code."""
        if not (self._request.notebook.startswith(ON_CLIENT) and self._now.step_digests and self._then.digests):
            return Match.YES
        akin = self._then.digests & self._now.digests or self._then.shares_a_step_with(self._now)
        return Match.YES if akin else Match.LIKELY

    @cached_property
    def _then(self) -> Traits:
        with inspect(self._ref) as archive:
            return Traits.of_run(archive)

    def _is_the_file(self, path: str | Path, file: FileId | None) -> bool:
        """An inode's number is soon used again, so with no time of birth the cells must agree too."""
        if not file or file != self._seen.file:
            return False
        return bool(file.born) or self._then.mostly_in(Traits.of_file(path))

    @cached_property
    def _same_folder(self) -> bool:
        """Whether the request's folder is the run's, under whatever name."""
        folder = self._seen.folder
        return bool(folder and folder.born) and folder == file_id(self._request.workspace)

    @cached_property
    def _moved_away(self) -> bool:
        """Whether the run's own file is near, under another name."""
        folders = dict.fromkeys([self._meta.workspace, self._request.workspace])
        file = self._seen.file
        return any(file and (path := nearby.locate(file, at)) and self._is_the_file(path, file) for at in folders)

    def _is_still_there(self) -> bool:
        if not (file := _file_of(self._meta.notebook)):
            return False
        return self._is_the_file(self._meta.notebook, file) or self._then.mostly_in(Traits.of_file(self._meta.notebook))

    def _is_older(self, file: FileId) -> bool:
        return 0 < file.born < self._seen_at

    def _is_a_copy(self, file: FileId) -> bool:
        """Whether it was made while the run's own file was still in place, and so can only be a copy."""
        own = self._seen.file
        # On another disk, such as a container's, the same notebook may be of any age.
        return bool(own and own.born != file.born) and self._is_older(file) and self._on_the_same_disk()

    def _on_the_same_disk(self) -> bool:
        return self._same_folder or (not self._same_path and self._device == self._seen.device)

    @cached_property
    def _device(self) -> int:
        return os.stat(self._request.workspace).st_dev

    def _moved_across_disks(self) -> bool:
        """A move to another file system makes a new file, and gives it the old one's time of modification."""
        assert self._file
        with suppress(OSError):
            kept_time = os.stat(self._request.notebook).st_mtime < self._file.born or not self._file.born
            return kept_time and self._seen.device not in (0, self._device)
        return False

    @cached_property
    def _lookalikes(self) -> list[FileId]:
        """The other notebooks in either folder that have the run's cells, and no run of their own."""
        folders = {self._meta.workspace, self._request.workspace}
        paths = {path for folder in folders for path in nearby.lately_changed(folder) if path.parent == folder}
        others = (path for path in paths if str(path) not in (self._request.notebook, *self._named))
        return [file for path in others if self._then.mostly_in(Traits.of_file(path)) and (file := file_id(path))]
