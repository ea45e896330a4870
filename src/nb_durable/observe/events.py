"""Where hooks report: decides what counts, and tells every watch."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Collection
from contextvars import ContextVar
from enum import Enum
from pathlib import Path
from typing import Any

from nb_durable.faults import contained
from nb_durable.inputs import shorten
from nb_durable.observe.files.listings import Listing, files_under
from nb_durable.observe.files.log import Act, FileLog
from nb_durable.observe.files.open_files import file_behind
from nb_durable.observe.files.versions import ABSENT
from nb_durable.observe.files.worker_reports import ReportingLog, WorkerReports
from nb_durable.observe.hooking import quiet
from nb_durable.observe.native.access import NativeAccess
from nb_durable.observe.native.named_paths import Naming
from nb_durable.observe.places import BOOKKEEPERS, Packages, Place, absolute, within
from nb_durable.observe.variables import USER
from nb_durable.observe.watch import Watch, WatchedWorld

# Inside a declared call or write: the watches on this thread or task alone.
DECLARED: ContextVar[tuple[Watch, ...] | None] = ContextVar("declared", default=None)

# These open the path that they are given, so through them the choice of a file is still the user's.
FILE_PASS_THROUGH = Packages(
    "nb_durable.observe os posixpath ntpath genericpath pathlib glob shutil tempfile codecs gzip bz2 lzma zipfile "
    "tarfile fileinput configparser contextlib IPython.core.interactiveshell"
)
# These search the import path, and so the workspace, for plug-ins and metadata.
_SEARCHERS = Packages("importlib importlib_metadata pkgutil pkg_resources entrypoints")
_HISTORY = re.compile("_.*|In|Out")
# A library's logs, locks and unfinished downloads.
_BY_PRODUCTS = (".log", ".lock", ".incomplete", ".part", ".partial")


class Access(Enum):
    READ = "depends on the content"
    REPLACE = "leaves content that owes nothing to the old"
    UPDATE = "depends on the content, and may change it"
    APPEND = "an update that another execution would add again"
    REMOVE = "leaves nothing"

    @classmethod
    def of_mode(cls, mode: object) -> Access:
        if not isinstance(mode, str):
            return cls.READ
        if "w" in mode or "x" in mode:
            return cls.REPLACE
        return cls.APPEND if "a" in mode else cls.UPDATE if "+" in mode else cls.READ


_ACTS = {Access.UPDATE: Act.UPDATE, Access.APPEND: Act.APPEND, Access.REPLACE: Act.REPLACE, Access.REMOVE: Act.REPLACE}


class EffectSensor:
    """Whether a short stretch of code reached outside the process. It costs far less than a watch."""

    def __init__(self) -> None:
        self.is_listening = self.has_heard = False

    def listen(self) -> None:
        self.is_listening, self.has_heard = True, False

    def heard(self) -> bool:
        self.is_listening = False
        return self.has_heard


class EventHub(WatchedWorld):
    def __init__(self, namespace: dict[str, Any], ignore: Collection[Path]) -> None:
        super().__init__(namespace, ignore)
        self.on_all_threads: tuple[Watch, ...] = ()
        self.worker_reports = WorkerReports()
        self.effects = EffectSensor()
        self._lasting_fault: str | None = None
        # Never rebound: the wrappers test them.
        self.active: set[Watch] = set()
        self.keeping_inputs: set[Watch] = set()
        self.native = NativeAccess(self.places, self.versions, self.active, self._collect_from_workers)
        self.versions.around_reading = self.native.unnoticed

    @property
    def watches(self) -> tuple[Watch, ...]:
        return self.on_all_threads + (DECLARED.get() or ())

    def start(self, watch: Watch, *, all_threads: bool) -> None:
        with contained(watch.files.note_fault):
            self._follow_natively(watch, all_threads)
        if watch.only is None:
            self.keeping_inputs.add(watch)
        if all_threads:
            if watch.only is None and not self._full_logs():
                self.worker_reports.renew(wanted=True)
            watch.on_all_threads = True
            self.on_all_threads += (watch,)
        if self._lasting_fault:
            watch.files.note_fault(self._lasting_fault)
        self.active.add(watch)

    def _follow_natively(self, watch: Watch, all_threads: bool) -> None:
        native = self.native
        if self.active:
            self.collect()  # what has happened so far is not this watch's
        else:
            native.begin()
        watch.began = native.clock = native.clock + 1
        if watch.only is not None:
            native.follow_files(watch.only)
        elif not isinstance(watch.files, ReportingLog) and native.follow_surroundings() and not all_threads:
            # A call outside a step: nobody has worked out what it reaches.
            watch.add_values(value for name, value in self.namespace.copy().items() if not _HISTORY.fullmatch(name))

    def stop(self, watch: Watch) -> None:
        if watch.on_all_threads:
            watch.on_all_threads = False
            self.on_all_threads = tuple(other for other in self.on_all_threads if other is not watch)
            if watch.only is None and not self._full_logs():
                self.worker_reports.renew(wanted=False)
        self.keeping_inputs.discard(watch)
        self.active.discard(watch)
        if not self.active:
            self.native.rest()

    def stop_all(self) -> None:
        for watch in tuple(self.active):
            self.stop(watch)

    def _full_logs(self) -> list[FileLog]:
        """Of the watches that keep the inputs of every thread."""
        return [watch.files for watch in self.on_all_threads if watch.only is None]

    def _collect_from_workers(self) -> None:
        self.worker_reports.collect(self._full_logs())

    def collect(self, *, with_survey: bool = False) -> None:
        """Enter in the watches what workers, native code and commands have done."""
        if with_survey or self.native.has_news():
            with quiet(), contained(self.note_fault):
                self.native.collect(with_survey=with_survey and bool(self.keeping_inputs))

    def note_fault(self, fault: str) -> None:
        for watch in self.watches:
            watch.files.note_fault(fault)

    def note_lasting_fault(self, fault: str) -> None:
        """A library could not be hooked, so no later watch can tell what it does either."""
        self._lasting_fault = fault
        self.note_fault(fault)

    def note_unseen_call(self, name: str) -> None:
        """Its hook failed, perhaps before it could mark a write. The user is asked before the call is repeated."""
        with contained(self.note_fault):
            self.mark(f"called `{name}`, which could not be watched")

    def mark(self, text: str, appended: str = "") -> None:
        """An undeclared write is about to happen."""
        if DECLARED.get() is None:
            self._note_effect()
            watches = [watch for watch in self.watches if watch.wants_mark(text)]
            if watches and not self.places.inside(BOOKKEEPERS):
                for watch in watches:
                    watch.mark(text, appended)

    def _note_effect(self) -> None:
        if self.effects.is_listening and not self.places.inside(BOOKKEEPERS):
            self.effects.has_heard = True

    def note_remote(self) -> None:
        self._note_effect()
        for watch in self.watches:
            watch.remote = watch.remote or not self.places.inside(BOOKKEEPERS)

    def read_variable(self, name: str, reader: str = USER) -> None:
        for watch in self.watches:
            watch.read_variable(name, reader)
        if self.keeping_inputs:
            self.native.name([os.environ.get(name, "")])

    def tracks_files(self) -> bool:
        return bool(self.keeping_inputs) or any(watch.only for watch in self.on_all_threads)

    def check(self, path: str, detail: int) -> None:
        """Code asks whether the file is there. See `existence_token` for `detail`."""
        if self.places.of(path) is not Place.NEVER:
            for watch in self.watches:
                if watch.only is None:
                    watch.files.check(path, detail)

    def probe(self, path: str) -> None:
        """A library asks whether the file is there. It may do without, or hand it to native code."""
        if self.places.of(path) is not Place.USER or path.endswith(_BY_PRODUCTS):
            return
        watches = [watch for watch in self.watches if watch.only is None and path not in watch.sought]
        if not watches or self.places.inside(BOOKKEEPERS) or self.places.inside(_SEARCHERS):
            return
        if within(path, absolute(".") or os.sep):
            for watch in watches:
                watch.sought.add(path)
        elif os.path.isfile(path):
            self.native.name([path], Naming.HOOKED)

    def read(self, path: str) -> None:
        self.native.hooked(path)
        for watch in self.watches:
            if watch.tracks(path) and not watch.files.knows(path) and self._counts(path, self.places.of(path)):
                watch.read(path)

    def file(self, path: str, access: Access) -> None:
        """The file is about to be used."""
        if access is Access.READ:
            return self.read(path)
        if self.tracks_files() and not self.native.is_hooked(path, changes=True):
            self.collect()  # a file that was read natively is hashed before it changes
        self.native.hooked(path, changes=True)
        watches = [watch for watch in self.watches if watch.tracks(path)]
        if not (watches or access is Access.APPEND) or not self._counts(path, place := self.places.of(path)):
            return
        if path.endswith(_BY_PRODUCTS):
            reported = self.places.only_through(FILE_PASS_THROUGH)
        else:
            reported = place is not Place.TEMP or self._named_by_user(path)
        if access is Access.APPEND and reported and self._change_lasts(path):
            self.mark(f"appended to {_shown(path)}", appended=path)
        for watch in watches:
            if access in (Access.UPDATE, Access.APPEND) and reported:
                watch.read(path)
                # A plain cell hashes no reads, yet one that only opens a database after a crash rewrites the file.
                if watch.only is not None and path not in watch.files.changes and (known := self.versions.known(path)):
                    watch.files.reads[path] = known
            # "Write the header unless the file is there" does not start afresh the second time.
            unconditional = access is Access.REPLACE and path not in watch.files.checks and not watch.files.knows(path)
            change = watch.files.change(path, certain=access is Access.REPLACE, reported=reported)
            change.afresh |= unconditional or access is Access.REMOVE
        # A database is opened for update even to be queried, so its statements say when it changes.
        if reported and not (access is Access.UPDATE and path in self.versions.databases):
            self.changing(path, _ACTS[access])

    def changing(self, path: str, act: Act) -> None:
        """Gives the engine its chance to copy the file first."""
        self._note_effect()
        if (calls := DECLARED.get()) is not None:
            act = Act.RECORDED if calls else Act.DECLARED
        for watch in self.on_all_threads:
            if watch.files.on_change and path in watch.files.changes:
                watch.files.on_change(path, act)

    def writing_open_file(self, path: str, appends: bool) -> None:
        """Bytes are about to go to a file that was open before the watch began, perhaps at a flush of our own."""
        self.native.hooked(path, changes=True)
        with quiet(), contained(self.note_fault):
            if self.places.of(path) is Place.NEVER or self.places.inside(BOOKKEEPERS):
                return
            if appends:
                self.mark(f"appended to {_shown(path)}", appended=path)
            for watch in self.watches:
                if watch.tracks(path):
                    watch.read(path)
                    watch.files.change(path, certain=False)
            self.changing(path, Act.APPEND if appends else Act.UPDATE)

    def writing_descriptor(self, descriptor: object, *, appends: bool = False) -> None:
        """An earlier cell may have opened it."""
        if not (found := file_behind(descriptor)):
            return
        path, appends = found[0], appends or found[1]
        if path.endswith(_BY_PRODUCTS) or all(path in watch.files.changes for watch in self.watches):
            return
        place = self.places.of(path)
        if self._counts(path, place) and (place is not Place.TEMP or self._named_by_user(path)):
            self.writing_open_file(path, appends and self._change_lasts(path))

    def use_database(self, path: str, verb: str | None) -> None:
        """A statement is about to run on that file; `verb` is None for a query."""
        if verb:
            self._note_effect()
        use, watches = (path, verb, DECLARED.get() is None), self.watches
        for watch in watches:
            if use not in watch.statements:
                break
        else:
            return
        self.versions.databases.add(path)
        self.file(path, Access.UPDATE)
        if verb:
            if self._change_lasts(path):
                self.mark(f"ran {verb} on {_shown(path)}")
            self.changing(path, Act.MARKED)
        for watch in watches:
            watch.statements.add(use)

    def read_tree(self, path: str) -> None:
        """A file, or a folder with all that is in it, is about to be read."""
        if not self.tracks_files() or not os.path.isdir(path):
            return self.read(path)
        pattern = os.path.join(glob.escape(path), "**")
        if not all(path in watch.trees for watch in self.watches):
            self.listing(pattern, Listing.GLOB)
            for file in files_under(path):
                self.read(file)
            for watch in self.watches:
                watch.trees.add(path)

    def native_read(self, name: object) -> None:
        """A native reader was given this: a file, a folder, a pattern, a list of those, or no local path at all."""
        if isinstance(name, list | tuple):
            for each in name:
                self.native_read(each)
        if isinstance(name, str) and "://" in name and not name.startswith("file:"):
            self.note_remote()
        if not self.active or (path := local_path(name)) is None:
            return
        if glob.has_magic(path) and not os.path.lexists(path):
            self.listing(path, Listing.GLOB)
            for match in Listing.GLOB.paths(path):
                self.read_tree(match)
        else:
            self.read_tree(path)

    def native_write(self, name: object) -> None:
        """A native writer was given this: a file, or a folder to fill."""
        if (path := local_path(name)) and self._counts(path, self.places.of(path)):
            self.file(path, Access.REPLACE)
            for watch in self.watches:
                if path in watch.files.changes:
                    watch.files.may_fill(path)

    def listing(self, name: str, kind: Listing) -> None:
        watches = [watch for watch in self.watches if watch.only is None]
        folder = name if kind is Listing.FOLDER else os.path.dirname(name)
        if watches and self._counts(name, self.places.of_folder(folder)) and not self.places.inside(_SEARCHERS):
            self.native.name([name], Naming.HOOKED)  # its files may be handed to native code
            for watch in watches:
                watch.files.listing(name, kind)

    def _counts(self, path: str, place: Place) -> bool:
        """Is this use of the path the user's concern, as opposed to a library's own affair?"""
        if place is Place.NEVER or self.places.inside(BOOKKEEPERS):
            return False
        return place is not Place.LIBRARY or self._named_by_user(path)

    def _change_lasts(self, path: str) -> bool:
        """Would another execution find what this one does to the file, and does the file count?"""
        if all(self._starts_afresh(watch, path) for watch in self.watches):
            return False
        return self._counts(path, self.places.of(path))

    def _named_by_user(self, path: str) -> bool:
        return self.places.only_through(FILE_PASS_THROUGH) or self.places.passed_by_user(path)

    def _starts_afresh(self, watch: Watch, path: str) -> bool:
        change, folder = watch.files.changes.get(path), watch.files.changes.get(os.path.dirname(path))
        return bool((change and change.afresh) or (folder and folder.afresh and folder.before == ABSENT))


def local_path(name: object) -> str | None:
    """The absolute path that a library would take this argument for."""
    if not isinstance(name, str | os.PathLike):
        return None
    text = os.fsdecode(name).removeprefix("file://")
    return absolute(os.path.expanduser(text)) if text and "://" not in text and "\n" not in text else None


def _shown(path: str) -> str:
    return shorten(path, absolute(".") or "")
