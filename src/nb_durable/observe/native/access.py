"""Enters in the watches what native code and child processes did to files.

Notifications cover the working folder, and the folders that the code names. They tell of every process, so:

- What a hook has seen is left to that hook, which knows more.
- A read counts unless it was certainly a stranger's. A mistake costs a re-run.
- A change is the step's own if this process certainly made it. If nobody can tell, it is the step's own only where a
  mistake could excuse no stale record. Otherwise the file becomes an input.

A named path that notifications do not cover is surveyed, and taken for read.
"""

from __future__ import annotations

import fnmatch
import glob
import os
import sys
import threading
import time
from collections.abc import Callable, Collection, Container, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

from nb_durable.host.notifications import Actor, open_files
from nb_durable.observe.commands.effects import CommandEffects
from nb_durable.observe.files.listings import COMPANIONS, Listing
from nb_durable.observe.files.log import FileLog
from nb_durable.observe.files.versions import UNSETTLED, FileStamp, Versions
from nb_durable.observe.hooking import quiet
from nb_durable.observe.native.monitor import Activity, FolderMonitor
from nb_durable.observe.native.named_paths import NamedPaths, Naming
from nb_durable.observe.native.survey import survey
from nb_durable.observe.places import Place, Places, absolute, within

# These spare re-runs: such files count only where the code names them outright.
_BY_PRODUCTS = (".ipynb", ".log", ".pyc", ".swp", "~", ".lock", "nohup.out", "wget-log", *COMPANIONS)
_NOT_ENTERED = frozenset({"node_modules", "wandb", "mlruns", "lightning_logs", "catboost_info"})
_EDITED_BY_HAND = (".py", ".md")
_ALSO_DATA = (".log", ".md")  # those of the above that count like any file where they are only read
_WORTH_HASHING_FIRST = 4 << 20


class Follower(Protocol):
    """What is needed of a `Watch`."""

    files: FileLog
    began: int

    def tracks(self, path: str) -> bool: ...

    def found_read(self, path: str) -> None: ...

    def found_listing(self, name: str, kind: Listing) -> None: ...

    def add_script(self, path: str) -> None: ...


class _Stretch:
    """What is known of the time since a watch was started with no other on."""

    def __init__(self, names: NamedPaths) -> None:
        self.began_ns, self.names = time.time_ns(), names
        self.versions_before: dict[str, str] = {}
        self.hooked_reads: dict[str, int] = {}  # path -> when a hook last saw that
        self.hooked_changes: dict[str, int] = {}
        self.read: set[str] = set()
        self.used: set[str] = set()  # in any way, by anyone
        self.folders_read: set[str] = set()  # with all above them
        self.writing_commands: set[object] = set()  # those that are running
        self.command_folders: set[str] = set()  # where any of those may have left files
        self.ran_command = self.reaches_native_object = self.has_surroundings = False


class NativeAccess:
    def __init__(
        self, places: Places, versions: Versions, followers: Collection[Follower], ask_workers: Callable[[], None]
    ) -> None:
        self._places, self._versions, self._followers, self._ask_workers = places, versions, followers, ask_workers
        self._monitor, self._lock = FolderMonitor(self._enters, self._note_fault), threading.RLock()
        self._stretch = _Stretch(NamedPaths(places, self._monitor))
        self._files_followed = 0
        self.clock = 0  # counts the watches that have started

    def begin(self) -> None:
        with quiet():
            self._monitor.start_afresh()
        self._stretch = _Stretch(NamedPaths(self._places, self._monitor))

    def rest(self) -> None:
        self._monitor.rest()

    def close(self) -> None:
        self._monitor.close()

    def forked(self) -> None:
        self._monitor.abandon()
        self._monitor, self._lock = FolderMonitor(self._enters, self._note_fault), threading.RLock()

    def unnoticed(self, file: str | None = None) -> AbstractContextManager[None]:
        """Around our own reading. Beside other calls it must count, since theirs cannot be told from it."""
        if file and (len(self._followers) > 2 or self.is_hooked(file) or self.is_hooked(file, changes=True)):
            return nullcontext()
        return self._monitor.unnoticed(file)

    def is_hooked(self, path: str, *, changes: bool = False) -> bool:
        """Whether a hook has seen that since the last watch started."""
        return (self._stretch.hooked_changes if changes else self._stretch.hooked_reads).get(path) == self.clock

    def hooked(self, path: str, *, changes: bool = False) -> None:
        """Python is about to use the path, whether or not that counts."""
        (self._stretch.hooked_changes if changes else self._stretch.hooked_reads)[path] = self.clock

    def follow_files(self, paths: Container[str]) -> None:
        """For a watch that tracks only these. They are the same from cell to cell, with more as steps write them."""
        if paths:  # it is asked about every file that is opened, and a native object may be made of those
            self._watch_working_folder()
        if isinstance(paths, Collection) and paths and len(paths) != self._files_followed:
            self._files_followed = len(paths)
            with quiet():
                for folder in set(map(os.path.dirname, paths)):
                    if self._monitor.watch(real := os.path.realpath(folder)) and real != folder:
                        self._monitor.links[real] = folder

    def follow_surroundings(self) -> bool:
        """The working folder. False if that was done before."""
        if self._stretch.has_surroundings:
            return False
        self._stretch.has_surroundings = True
        self._watch_working_folder()
        return True

    def _watch_working_folder(self) -> None:
        with quiet():
            if here := absolute("."):
                self._monitor.watch_tree(here)
        self._monitor.listen()

    def follow_open_files(self) -> None:
        for path in open_files():
            if self._places.of(path) is Place.USER:
                self._monitor.watch(os.path.dirname(path))

    def name(self, texts: Iterable[str], how: Naming = Naming.AT_HAND) -> None:
        self._stretch.names.add(texts, how)

    def command_starts(self, effects: CommandEffects) -> Callable[[], None]:
        """Returns what to call when it has ended."""
        stretch, command = self._stretch, object()
        stretch.ran_command = True
        stretch.names.add(effects.named, Naming.HOOKED)
        stretch.command_folders |= effects.folders
        for path in effects.named_in_code:
            stretch.names.add([path], Naming.HOOKED if os.path.isdir(path) else Naming.AT_HAND)
            self._note_version(os.path.normpath(path))
        for folder in effects.folders:
            stretch.writing_commands.add(command)
            if os.path.isdir(folder) and not self._monitor.watch_tree(os.path.realpath(folder)):
                stretch.names.uncovered.setdefault(folder, False)
        return lambda: stretch.writing_commands.discard(command)

    def held_open(self) -> list[str]:
        """The code reaches a native object. A read from its buffer or its memory map causes no event."""
        self._stretch.reaches_native_object = True
        held = (path for path in open_files(mapped=True) if self._places.of(path) in (Place.USER, Place.TEMP))
        return [
            self._stretch.names.alias(path) for path in held if self._counts(path, Actor.SELF) and os.path.isfile(path)
        ]

    def handed_over(self, text: str) -> str | None:
        """An argument of code that may be native. Returns its path if it is missing: a failed open causes no event.

        A pattern is returned too, for `was_sought_in_vain`.
        """
        self.name([text], Naming.HANDED_OVER)
        path = absolute(os.path.expanduser(text)) or ""
        if path not in self._stretch.names.paths or not os.path.splitext(path)[1][1:].isalnum():
            return None
        self._note_version(path)
        return None if os.path.lexists(path) else path

    def was_sought_in_vain(self, pattern: str) -> bool:
        """Whether nothing that matches it was used, although the code has spelt it."""
        stretch = self._stretch
        return not any(
            fnmatch.filter(each, pattern) for each in (stretch.used, stretch.hooked_reads, stretch.hooked_changes)
        )

    def _note_version(self, path: str) -> None:
        """It may be read and then overwritten, and that is only known afterwards."""
        if path in self._stretch.names.paths and isinstance(state := self._versions.state(path), FileStamp):
            self._stretch.versions_before[path] = self._versions.version(path, state, _WORTH_HASHING_FIRST)

    def has_news(self) -> bool:
        return self._monitor.has_news()

    def collect(self, *, with_survey: bool = False) -> None:
        """Enter in the watches what has happened since the last time."""
        with self._lock:
            real, overflowed = self._monitor.take()
            self._ask_workers()  # second, since they report before they act
            names = self._stretch.names
            activities = {names.alias(path): activity for path, activity in real.items()}
            if overflowed:
                names.uncovered |= dict.fromkeys([absolute(".") or os.sep, *names.paths], True)
            if overflowed or (with_survey and names.uncovered):
                self._add_surveys(activities, all_read=overflowed)
            self._add_new_folders(activities)
            self._stretch.used.update(activities)
            for path, activity in activities.items():
                if activity.writer or not activity.is_folder:
                    self._enter_file(path, activity)
            for path, activity in activities.items():
                if activity.is_folder and activity.reader and not activity.created:
                    self._enter_listing(path, activity.reader, activities)

    def _add_surveys(self, activities: dict[str, Activity], *, all_read: bool) -> None:
        stretch = self._stretch
        hooked: set[str] = set()
        for path in (*stretch.hooked_reads, *stretch.hooked_changes):
            _add_folders_above(path, hooked)
        with self.unnoticed():
            for name, read in stretch.names.uncovered.copy().items():
                # A folder or a pattern whose files Python opens was named for that.
                for_python = not all_read and (os.path.dirname(name) if glob.has_magic(name) else name) in hooked
                for path, found in survey(name, stretch.began_ns, self._enters, read=read and not for_python):
                    if path not in activities or (found.writer and not activities[path].writer):
                        activities[path] = found

    def _add_new_folders(self, activities: dict[str, Activity]) -> None:
        """A new folder can be filled before it is watched."""
        made = {path: each.writer for path, each in activities.items() if each.is_folder and each.created}
        for folder, writer in made.items():
            if os.path.dirname(folder) not in made and self._enters(folder) and self._counts(folder, writer):
                with self.unnoticed():
                    for parent, folders, files in os.walk(folder):
                        folders[:] = [name for name in folders if self._enters(os.path.join(parent, name))]
                        for path in (os.path.join(parent, name) for name in (*folders, *files)):
                            if path not in activities or not activities[path].created:
                                activities[path] = Activity(writer=writer, opened=True, created=True, is_new=True)

    def _enter_file(self, path: str, activity: Activity) -> None:
        stretch, writer = self._stretch, activity.writer
        read_first = activity.read_first or path in stretch.read
        if activity.read:
            stretch.read.add(path)
        if self.is_hooked(path, changes=True) or (not (writer or activity.closed_writable) and self.is_hooked(path)):
            return  # only for speed: most events are of this kind
        if activity.closed_writable and not writer and path not in stretch.hooked_changes:
            state = self._versions.state(path)
            if isinstance(state, FileStamp) and state.modified > stretch.began_ns:
                writer, read_first = activity.reader, True
        if not (activity.opened or stretch.reaches_native_object or writer is Actor.STRANGER):
            writer = None  # a log that was open already
        for follower in tuple(self._followers):
            if not follower.tracks(path) or stretch.hooked_changes.get(path, -1) >= follower.began:
                continue
            if path in follower.files.changes:
                continue
            was_read = activity.reader and (activity.read or not activity.writer or writer is Actor.STRANGER)
            is_hooked = stretch.hooked_reads.get(path, -1) >= follower.began
            if writer and writer is not Actor.STRANGER:
                if self._counts(path, writer):
                    self._enter_change(follower, path, activity, writer, read_first)
            elif was_read and not is_hooked and self._counts(path, activity.reader, only_read=not activity.writer):
                self._enter_read(follower, path, activity)

    def _enter_read(self, follower: Follower, path: str, activity: Activity) -> None:
        if path.endswith(".py"):  # this process's modules have their own hook
            if self._stretch.ran_command and activity.reader is not Actor.SELF:
                follower.add_script(path)
            return
        _add_folders_above(path, self._stretch.folders_read)
        if activity.changed_after_read:
            follower.files.reads.setdefault(path, UNSETTLED)
        else:
            follower.found_read(path)

    def _enter_change(self, follower: Follower, path: str, activity: Activity, writer: Actor, read_first: bool) -> None:
        stretch, files = self._stretch, follower.files
        if writer is Actor.SELF or self._may_pass_for_own(files, path, activity, read_first):
            read = stretch.versions_before.get(path, UNSETTLED) if read_first else None
            files.found_own_change(path, created=activity.created, read=read)
        elif read_first:
            if not isinstance(files.reads.get(path), str):
                files.reads[path] = UNSETTLED
        elif not (activity.read or stretch.writing_commands or stretch.names.cover(path)):
            if os.path.exists(path):
                files.check(path, 0)
        elif not activity.is_folder:
            files.read(path)  # a replay needs it as it is now, whoever made it so

    def _may_pass_for_own(self, files: FileLog, path: str, activity: Activity, read_first: bool) -> bool:
        """For a change by an unknown process. Were it an edit, the steps that read the file would have to run again."""
        named, by_command = self._stretch.names.cover(path), bool(self._stretch.writing_commands)
        if files.run and path in files.run.writers:  # an output, which nobody edits
            return named or (by_command and not files.run.writer(path))
        if read_first or not (named or by_command):
            return False
        return not (files.run and files.run.is_used(path)) or (by_command and activity.is_new)

    def _enter_listing(self, folder: str, reader: Actor, activities: dict[str, Activity]) -> None:
        stretch = self._stretch
        expected = stretch.ran_command or folder in stretch.folders_read or stretch.names.lead_into(folder)
        if not self._counts(folder, reader) or not (reader is Actor.SELF or expected):
            return
        listings = {folder: Listing.FOLDER}
        # Importing lists these, and so does Jupyter's file browser. The kinds of file that were read from them count.
        if folder == absolute(".") or folder in sys.path_importer_cache:
            read = (path for path in stretch.read if os.path.dirname(path) == folder and not path.endswith(".py"))
            endings = {os.path.splitext(path)[1] for path in read if self._is_found_by_listing(path)} - {""}
            listings = {os.path.join(glob.escape(folder), f"*{ending}"): Listing.GLOB for ending in endings}
        for follower in tuple(self._followers):
            if stretch.hooked_reads.get(folder, -1) < follower.began:
                for name, kind in listings.items():
                    follower.found_listing(name, kind)
                    if name in follower.files.listings:  # a stranger's new file may have come too late for it
                        paths = follower.files.listings[name][1]
                        paths -= {path for path in paths & activities.keys() if _is_strangers_new(activities[path])}

    def _is_found_by_listing(self, path: str) -> bool:
        stretch = self._stretch
        explained = path in stretch.hooked_reads or path in stretch.hooked_changes
        return not explained and not stretch.names.has_stem(path) and self._counts(path, Actor.SELF)

    def _counts(self, path: str, actor: Actor | None, *, only_read: bool = False) -> bool:
        stretch, name = self._stretch, os.path.basename(path)
        if (place := self._places.of(path)) is Place.NEVER or actor is Actor.STRANGER:
            return False
        if path in stretch.names.paths and not path.endswith(".ipynb"):
            return True
        is_data = only_read and path.endswith(_ALSO_DATA)
        if (path.endswith(_BY_PRODUCTS) and not is_data) or name in _NOT_ENTERED:
            return False
        if actor is Actor.SELF:
            return place is Place.USER or stretch.names.cover(path)
        if name.startswith(".") or (path.endswith(_EDITED_BY_HAND) and not (stretch.ran_command or is_data)):
            return False
        nearby = place is Place.USER and any(
            within(path, each) for each in (absolute(".") or os.sep, *stretch.command_folders)
        )
        return nearby or stretch.names.cover(path)

    def _enters(self, folder: str) -> bool:
        name = os.path.basename(folder)
        if name.startswith(".") or name in _NOT_ENTERED or self._places.of_folder(folder) is Place.NEVER:
            return False
        return not os.path.exists(os.path.join(folder, "pyvenv.cfg"))

    def _note_fault(self, fault: str) -> None:
        for follower in tuple(self._followers):
            follower.files.note_fault(fault)


def _add_folders_above(path: str, folders: set[str]) -> None:
    while (path := os.path.dirname(path)) not in folders:
        folders.add(path)


def _is_strangers_new(activity: Activity) -> bool:
    return activity.created and activity.writer is Actor.STRANGER
