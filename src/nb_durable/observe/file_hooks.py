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
from typing import Any

from nb_durable.observe.events import FILE_CONDUITS, Access, Events
from nb_durable.observe.listings import Listing, files_under
from nb_durable.observe.patches import ALWAYS, After, Args, Hook, Patches, argument, quiet
from nb_durable.observe.places import absolute

# How much of stat's answer each function passes on: whether it is there, its size too, its time too.
_DETAIL = dict.fromkeys(("exists", "lexists", "isfile", "isdir", "is_file", "is_dir"), 0)
_DETAIL |= {"getsize": 1, "getmtime": 2, "stat": 2, "lstat": 2}
_GLOBBING = frozenset({"glob", "rglob", "iglob", "_iglob"})
_BOUND_EARLY = ("bz2", "tarfile", "IPython.core.interactiveshell")  # these keep `open` under another name


def install(patches: Patches, events: Events) -> None:
    hooks = _Hooks(events)
    patches.wrap(io, "open", hooks.open)
    patches.rebind(vars(builtins))
    for name in _BOUND_EARLY:
        if name in sys.modules:
            patches.rebind(vars(sys.modules[name]))
    for name, detail in {"stat": 2, "lstat": 2, "access": 0}.items():
        patches.wrap(os, name, partial(hooks.stat, detail), when=events.thorough)
    for name in ("listdir", "scandir"):
        patches.wrap(os, name, hooks.listing, when=events.thorough)
    changes: dict[str, Hook] = {
        "open": hooks.open_descriptor,
        "mkdir": hooks.make_folder,
        "remove": partial(hooks.change, Access.REMOVE, 0, "path"),
        "unlink": partial(hooks.change, Access.REMOVE, 0, "path"),
        "rmdir": partial(hooks.change, Access.REMOVE, 0, "path"),
        "truncate": partial(hooks.change, Access.UPDATE, 0, "path"),
        "link": partial(hooks.change, Access.REPLACE, 1, "dst"),
        "symlink": partial(hooks.change, Access.REPLACE, 1, "dst"),
        "rename": hooks.rename,
        "replace": hooks.rename,
    }
    for name, hook in changes.items():
        patches.wrap(os, name, hook)
    patches.wrap(shutil, "rmtree", hooks.remove_tree)
    patches.wrap(tempfile, "mkdtemp", hooks.make_scratch_folder)
    patches.wrap(glob, "iglob", hooks.glob)
    patches.wrap(pathlib, "Path.glob", partial(hooks.path_glob, ""))
    patches.wrap(pathlib, "Path.rglob", partial(hooks.path_glob, "**"))
    patches.wrap(importlib.machinery, "SourceFileLoader.get_code", hooks.load_module, when=ALWAYS)
    autoreload = "IPython.extensions.deduperreload.deduperreload"  # patches functions without the loader
    patches.wrap_on_import(autoreload, "DeduperReloader.maybe_reload_module", hooks.patch_module, when=ALWAYS)


class _Hooks:
    def __init__(self, events: Events) -> None:
        self._events, self._places = events, events.places

    def open(self, args: Args, kwargs: dict[str, Any]) -> None:
        mode = args[1] if len(args) > 1 else kwargs.get("mode", "r")
        if not isinstance(mode, str) or ("a" not in mode and not self._events.tracks_files()):
            return
        # An opener chooses the real path and goes through os.open.
        if not kwargs.get("opener") and (path := absolute(args[0] if args else kwargs.get("file"))):
            self._events.file(path, Access.of_mode(mode))

    def open_descriptor(self, args: Args, kwargs: dict[str, Any]) -> None:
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

    def stat(self, detail: int | None, args: Args, kwargs: dict[str, Any]) -> None:
        """Only the user's own checks count: libraries probe for files all the time."""
        frame = sys._getframe(1).f_back
        while frame and FILE_CONDUITS.has(frame):
            detail = _DETAIL.get(frame.f_code.co_name)
            frame = frame.f_back
        if detail is not None and frame and self._places.is_users(frame) and (path := _path(args, kwargs)):
            self._events.check(path, detail)

    def listing(self, args: Args, kwargs: dict[str, Any]) -> None:
        name = argument(args, kwargs, 0, "path")
        frames = filter(FILE_CONDUITS.has, self._places.library_frames())
        globbing = any(frame.f_code.co_name in _GLOBBING for frame in frames)
        if not globbing and (path := absolute("." if name is None else name)):
            self._events.listing(path, Listing.FOLDER)

    def glob(self, args: Args, kwargs: dict[str, Any]) -> None:
        root, pattern = absolute(kwargs.get("root_dir") or "."), argument(args, kwargs, 0, "pathname")
        if root and absolute(pattern):
            pattern = os.fsdecode(pattern) if kwargs.get("recursive") else os.fsdecode(pattern).replace("**", "*")
            self._glob(root, pattern, Listing.GLOB_WITH_HIDDEN if kwargs.get("include_hidden") else Listing.GLOB)

    def path_glob(self, prefix: str, args: Args, kwargs: dict[str, Any]) -> None:
        root, pattern = absolute(args[0]), argument(args, kwargs, 1, "pattern")
        if root and absolute(pattern):
            self._glob(root, os.path.join(prefix, pattern), Listing.GLOB_WITH_HIDDEN)

    def _glob(self, root: str, pattern: str, kind: Listing) -> None:
        self._events.listing(os.path.normpath(os.path.join(glob.escape(root), pattern)), kind)

    def change(self, access: Access, index: int, name: str, args: Args, kwargs: dict[str, Any]) -> None:
        if path := _path(args, kwargs, index, name):
            self._events.file(path, access)

    def make_folder(self, args: Args, kwargs: dict[str, Any]) -> None:
        if path := _path(args, kwargs):
            self._events.file(path, Access.REPLACE)
            for watch in self._events.watches:
                if change := watch.files.changes.get(path):
                    change.afresh = False  # the next execution will find it there, with what is in it

    def make_scratch_folder(self, args: Args, kwargs: dict[str, Any]) -> After:
        def made(folder: object) -> None:
            for watch in self._events.watches:
                if change := watch.files.changes.get(absolute(folder) or ""):
                    change.afresh = True

        return made

    def rename(self, args: Args, kwargs: dict[str, Any]) -> None:
        source, target = _path(args, kwargs, 0, "src"), _path(args, kwargs, 1, "dst")
        if source and target and kwargs.get("src_dir_fd") is None:
            for path in [source, *files_under(source)]:
                self._events.file(path, Access.UPDATE)
                self._events.file(target + path.removeprefix(source), Access.REPLACE)

    def remove_tree(self, args: Args, kwargs: dict[str, Any]) -> None:
        if root := _path(args, kwargs):
            for parent, _, files in os.walk(root):
                for path in (parent, *(os.path.join(parent, name) for name in files)):
                    self._events.file(path, Access.REMOVE)

    def load_module(self, args: Args, kwargs: dict[str, Any]) -> After | None:
        loader = args[0]
        if not self._places.is_local(loader.path):
            return None
        path = os.path.abspath(loader.path)

        def loaded(code: Any) -> None:
            with quiet():
                self._events.modules.note_loaded(path, loader.name, code)
                for watch in self._events.watches:
                    watch.loaded_module(path)

        return loaded

    def patch_module(self, args: Args, kwargs: dict[str, Any]) -> After:
        module = argument(args, kwargs, 1, "module")

        def patched(done: bool) -> None:
            if done:
                with quiet():
                    self._events.modules.note_loaded(os.path.abspath(module.__file__), module.__name__)

        return patched


def _path(args: Args, kwargs: dict[str, Any], index: int = 0, name: str = "path") -> str | None:
    return absolute(argument(args, kwargs, index, name)) if kwargs.get("dir_fd") is None else None
