"""Hooks on the standard library's ways to files and modules."""

from __future__ import annotations

import builtins
import glob
import importlib.machinery
import io
import os
import pathlib
import shutil
import sys
import tempfile
from functools import partial
from types import FunctionType
from typing import Any

from nb_durable.locality import is_local_file
from nb_durable.observe.events import FILE_PASS_THROUGH, Access, EventHub
from nb_durable.observe.files.listings import Listing, files_under
from nb_durable.observe.hooking import ALWAYS, After, Args, Hook, HookPatcher, Kwargs, argument
from nb_durable.observe.places import absolute

# How much of stat's result each function passes on: whether it is there, its size too, its time too.
_DETAIL = dict.fromkeys(("exists", "lexists", "isfile", "isdir", "is_file", "is_dir"), 0)
_DETAIL |= {"getsize": 1, "getmtime": 2, "stat": 2, "lstat": 2}
_GLOBBING = frozenset({"glob", "rglob", "iglob", "_iglob"})
_BOUND_EARLY = ("bz2", "tarfile", "IPython.core.interactiveshell")  # these keep `open` under another name


def install(patcher: HookPatcher, events: EventHub) -> None:
    hooks = _FileHooks(events)
    patcher.wrap(io, "open", hooks.open)
    patcher.rebind(vars(builtins))
    for name in _BOUND_EARLY:
        if name in sys.modules:
            patcher.rebind(vars(sys.modules[name]))
    for name, detail in {"stat": 2, "lstat": 2, "access": 0}.items():
        patcher.wrap(os, name, partial(hooks.stat, detail), when=events.keeping_inputs)
    if sys.platform == "win32":  # from Python 3.12 these go straight to the system there
        for name in ("exists", "lexists", "isfile", "isdir"):
            if not isinstance(getattr(os.path, name), FunctionType):
                patcher.wrap(os.path, name, partial(hooks.stat, 0), when=events.keeping_inputs)
        patcher.wrap(sys.modules["_winapi"], "CopyFile2", hooks.copy)  # behind `shutil.copy2`
    for name in ("listdir", "scandir"):
        patcher.wrap(os, name, hooks.listing, when=events.keeping_inputs)
    changes: dict[str, Hook] = {
        "open": hooks.open_descriptor,
        **dict.fromkeys(("writev", "pwrite"), hooks.write_descriptor),  # `write` has its hook among the sockets'
        "mkdir": hooks.make_folder,
        **dict.fromkeys(("remove", "unlink", "rmdir"), partial(hooks.change, Access.REMOVE, 0, "path")),
        "truncate": partial(hooks.change, Access.UPDATE, 0, "path"),
        **dict.fromkeys(("link", "symlink"), partial(hooks.change, Access.REPLACE, 1, "dst")),
        **dict.fromkeys(("rename", "replace"), hooks.rename),
    }
    for name, hook in changes.items():
        patcher.wrap(os, name, hook)
    patcher.wrap(shutil, "rmtree", hooks.remove_tree)
    patcher.wrap(tempfile, "mkdtemp", hooks.make_scratch_folder)
    patcher.wrap(glob, "iglob", hooks.glob)
    patcher.wrap(pathlib, "Path.glob", partial(hooks.path_glob, ""))
    patcher.wrap(pathlib, "Path.rglob", partial(hooks.path_glob, "**"))
    patcher.wrap(importlib.machinery, "SourceFileLoader.get_code", hooks.load_module, when=ALWAYS)
    autoreload = "IPython.extensions.deduperreload.deduperreload"  # patches functions without the loader
    patcher.wrap_on_import(autoreload, "DeduperReloader.maybe_reload_module", hooks.patch_module, when=ALWAYS)


class _FileHooks:
    def __init__(self, events: EventHub) -> None:
        self._events, self._places = events, events.places

    def open(self, args: Args, kwargs: Kwargs) -> After | None:
        mode = args[1] if len(args) > 1 else kwargs.get("mode", "r")
        if args and type(args[0]) is int and Access.of_mode(mode) is not Access.READ:
            self._events.writing_descriptor(args[0], appends="a" in mode)
        if not isinstance(mode, str) or ("a" not in mode and not self._events.tracks_files()):
            return None
        # An opener chooses the real path and goes through os.open.
        if not kwargs.get("opener") and (path := absolute(args[0] if args else kwargs.get("file"))):
            self._events.file(path, Access.of_mode(mode))
        return next((watch.files.on_open for watch in self._events.on_all_threads if watch.files.on_open), None)

    def open_descriptor(self, args: Args, kwargs: Kwargs) -> None:
        path, flags = _path(args, kwargs), argument(args, kwargs, 1, "flags")
        if not path or not isinstance(flags, int) or os.path.isdir(path):
            return
        if flags & (os.O_TRUNC | os.O_EXCL):
            access = Access.REPLACE
        elif flags & (os.O_WRONLY | os.O_RDWR):
            access = Access.APPEND if flags & os.O_APPEND else Access.UPDATE
        else:
            access = Access.READ
        self._events.file(path, access)

    def write_descriptor(self, args: Args, kwargs: Kwargs) -> None:
        self._events.writing_descriptor(argument(args, kwargs, 0))

    def stat(self, detail: int | None, args: Args, kwargs: Kwargs) -> None:
        """Libraries probe for files all the time, so theirs count for less than the user's own checks."""
        frame = sys._getframe(1).f_back
        while frame and FILE_PASS_THROUGH.has(frame):
            detail = _DETAIL.get(frame.f_code.co_name)
            frame = frame.f_back
        if detail is None or not frame:
            return
        is_users = self._places.is_users(frame)
        if (is_users or detail == 0) and (path := _path(args, kwargs)):
            self._events.check(path, detail) if is_users else self._events.probe(path)

    def listing(self, args: Args, kwargs: Kwargs) -> None:
        name = argument(args, kwargs, 0, "path")
        frames = filter(FILE_PASS_THROUGH.has, self._places.library_frames())
        globbing = any(frame.f_code.co_name in _GLOBBING for frame in frames)
        if path := absolute("." if name is None else name):
            self._events.native.hooked(path)
            if not globbing:
                self._events.listing(path, Listing.FOLDER)

    def glob(self, args: Args, kwargs: Kwargs) -> None:
        root, pattern = absolute(kwargs.get("root_dir") or "."), argument(args, kwargs, 0, "pathname")
        if root and absolute(pattern):
            pattern = os.fsdecode(pattern) if kwargs.get("recursive") else os.fsdecode(pattern).replace("**", "*")
            self._glob(root, pattern, Listing.GLOB_WITH_HIDDEN if kwargs.get("include_hidden") else Listing.GLOB)

    def path_glob(self, prefix: str, args: Args, kwargs: Kwargs) -> None:
        root, pattern = absolute(args[0]), argument(args, kwargs, 1, "pattern")
        if root and absolute(pattern):
            self._glob(root, os.path.join(prefix, pattern), Listing.GLOB_WITH_HIDDEN)

    def _glob(self, root: str, pattern: str, kind: Listing) -> None:
        self._events.listing(os.path.normpath(os.path.join(glob.escape(root), pattern)), kind)

    def change(self, access: Access, index: int, name: str, args: Args, kwargs: Kwargs) -> None:
        if path := _path(args, kwargs, index, name):
            self._events.file(path, access)

    def make_folder(self, args: Args, kwargs: Kwargs) -> None:
        if path := _path(args, kwargs):
            self._events.file(path, Access.REPLACE)
            for watch in self._events.watches:
                if change := watch.files.changes.get(path):
                    change.afresh = False  # the next execution will find it there, with what is in it

    def make_scratch_folder(self, args: Args, kwargs: Kwargs) -> After:
        def made(folder: object) -> None:
            for watch in self._events.watches:
                if change := watch.files.changes.get(absolute(folder) or ""):
                    change.afresh = True

        return made

    def copy(self, args: Args, kwargs: Kwargs) -> None:
        self.change(Access.READ, 0, "existing_file_name", args, kwargs)
        self.change(Access.REPLACE, 1, "new_file_name", args, kwargs)

    def rename(self, args: Args, kwargs: Kwargs) -> None:
        source, target = _path(args, kwargs, 0, "src"), _path(args, kwargs, 1, "dst")
        if source and target and kwargs.get("src_dir_fd") is None:
            for path in [source, *files_under(source)]:
                self._events.file(path, Access.UPDATE)
                self._events.file(target + path.removeprefix(source), Access.REPLACE)

    def remove_tree(self, args: Args, kwargs: Kwargs) -> None:
        if root := _path(args, kwargs):
            for parent, _, files in os.walk(root):
                self._events.native.hooked(parent)
                for path in (parent, *(os.path.join(parent, name) for name in files)):
                    self._events.file(path, Access.REMOVE)

    def load_module(self, args: Args, kwargs: Kwargs) -> After | None:
        loader = args[0]
        if not is_local_file(loader.path):
            return None
        path = os.path.abspath(loader.path)

        def loaded(code: Any) -> None:
            self._events.modules.note_loaded(path, loader.name, code)
            for watch in self._events.watches:
                watch.loaded_module(path)

        return loaded

    def patch_module(self, args: Args, kwargs: Kwargs) -> After:
        module = argument(args, kwargs, 1, "module")

        def patched(done: bool) -> None:
            if done:
                self._events.modules.note_loaded(os.path.abspath(module.__file__), module.__name__)

        return patched


def _path(args: Args, kwargs: Kwargs, index: int = 0, name: str = "path") -> str | None:
    return absolute(argument(args, kwargs, index, name)) if kwargs.get("dir_fd") is None else None
