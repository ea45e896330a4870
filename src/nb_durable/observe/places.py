"""Whose a path is, and whose code is calling: the user's or a library's."""

from __future__ import annotations

import inspect
import os
import sys
import tempfile
from collections.abc import Collection
from enum import Enum
from pathlib import Path
from types import FrameType
from typing import Any

from nb_durable.locality import INSTALLED_NAMES, installed_folders, is_a, is_local_file


class Place(Enum):
    USER = "always counts"
    TEMP = "counts when read, or when the user's code names it"
    LIBRARY = "counts when the user's code names it"
    NEVER = "never counts"


LONGEST_PATH = 1024  # a longer text is data
_NEVER_NAMES = INSTALLED_NAMES | {"__pycache__", ".ipynb_checkpoints"}
_CACHE_NAMES = frozenset({".cache", ".git"})
if sys.platform == "win32":  # where `/dev` is the ordinary folder `C:\dev`
    _DEVICES, _SYSTEM, _MEMORY, _MEDIA = (r"\\.", r"\\.\pipe"), (os.environ["SYSTEMROOT"],), (), ()
else:
    _DEVICES, _MEMORY, _MEDIA = ("/proc", "/dev", "/sys"), ("/dev/shm",), ("/run/media",)
    _SYSTEM = (
        "/etc",
        "/usr/share",
        "/usr/local/share",
        "/usr/lib",
        "/lib",
        "/run",
        "/var/run",
        "/var/cache",
        "/System",
    )
_HOME_CACHES = ("Library/Caches", "Library/Fonts", "AppData", "scikit_learn_data", "seaborn-data", "nltk_data")
_CACHE_VARIABLES = (
    "XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_RUNTIME_DIR IPYTHONDIR JUPYTER_RUNTIME_DIR MPLCONFIGDIR HF_HOME "
    "TORCH_HOME NUMBA_CACHE_DIR TRITON_CACHE_DIR KERAS_HOME"
)

# Packages whose files, requests and SQL are their own bookkeeping.
_LOGGERS = "logging loguru structlog filelock linecache IPython.core.history IPython.core.logger jedi parso debugpy"
_TRACKERS = (
    "wandb mlflow comet_ml neptune clearml aim dvclive trackio tensorboard tensorboardX torch.utils.tensorboard "
    "lightning.fabric.loggers lightning_fabric.loggers keras.src.callbacks.csv_logger codecarbon langsmith langfuse "
    "weave opentelemetry sentry_sdk posthog"
)
_CACHES = "distributed.diskutils locket partd zict joblib.memory numba triton torch._inductor torch._dynamo diskcache"


def absolute(path: object) -> str | None:
    """The absolute form of whatever names a path; None for a descriptor, a buffer or a bad argument."""
    try:
        name = path if type(path) is str else os.fsdecode(path)  # type: ignore[arg-type]
        if os.sep != "/":
            return os.path.abspath(name)
        # As abspath, in a third of the time: every `open` comes through here.
        return os.path.normpath(name if name[:1] == "/" else f"{os.getcwd().rstrip('/')}/{name}")
    except (TypeError, ValueError, OSError):
        return None


def is_device(path: str) -> bool:
    return any(within(path, folder) for folder in _DEVICES) and not any(within(path, folder) for folder in _MEMORY)


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


class Packages(dict[str, bool]):
    """`packages[name]` says whether that module is, or is inside, one of those listed."""

    def __init__(self, names: str) -> None:
        self._prefixes = tuple(f"{name}." for name in names.split())

    def __missing__(self, module: str) -> bool:
        self[module] = found = f"{module}.".startswith(self._prefixes)
        return found

    def has(self, frame: FrameType) -> bool:
        return self[frame.f_globals.get("__name__") or ""]


BOOKKEEPERS = Packages(f"{_LOGGERS} {_TRACKERS} {_CACHES}")
_OURS = Packages("nb_durable.observe")


class Places:
    def __init__(self, namespace: dict[str, Any], ignore: Collection[Path]) -> None:
        self._namespace = namespace
        self.home = os.path.expanduser("~")
        caches = [os.path.join(self.home, name) for name in _HOME_CACHES]
        caches += filter(None, map(os.environ.get, _CACHE_VARIABLES.split()))
        caches += [os.path.join(sys.prefix, name) for name in ("share", "etc", "lib", "ssl")]
        roots: list[tuple[Place, list[str | Path]]] = [
            (Place.TEMP, [tempfile.gettempdir(), *_MEMORY]),
            (Place.LIBRARY, [*_SYSTEM, *caches]),
            (Place.USER, [os.getcwd(), *_MEDIA]),
            (Place.NEVER, [*installed_folders(), *ignore]),
        ]
        forms = (os.path.abspath, os.path.realpath)
        self._folders = {form(root): place for place, group in roots for root in group for form in forms}
        self._folders |= dict.fromkeys(_DEVICES, Place.NEVER)

    def of(self, path: str) -> Place:
        """The nearest folder above that is known decides, so a workspace may lie inside a cache or /tmp."""
        folder, _, name = path.rpartition(os.sep)
        if path in self._folders or name in _NEVER_NAMES or (folder == self.home and name.startswith(".")):
            return self.of_folder(path)
        return self._folders.get(folder) or self.of_folder(folder or os.sep)

    def of_folder(self, folder: str) -> Place:
        if place := self._folders.get(folder):
            return place
        parent, name = os.path.split(folder)
        place = self.of_folder(parent) if name else Place.USER
        if name in _NEVER_NAMES:
            place = Place.NEVER
        elif place is not Place.NEVER and (name in _CACHE_NAMES or (parent == self.home and name.startswith("."))):
            place = Place.LIBRARY
        self._folders[folder] = place
        return place

    def is_users(self, frame: FrameType) -> bool:
        names = frame.f_globals
        if names is self._namespace:
            return True
        if file := names.get("__file__"):
            return is_local_file(str(file))
        return bool(names.get("__name__", "__main__") == "__main__")

    def library_frames(self) -> list[FrameType]:
        """The frames from here up to the user's nearest one, or to the thread's start."""
        frames = []
        frame: FrameType | None = sys._getframe(1)
        while frame and not self.is_users(frame):
            frames.append(frame)
            frame = frame.f_back
        return frames

    def inside(self, packages: Packages) -> bool:
        """Is this the doing of one of those packages, rather than of the user's code that it called back?"""
        frame: FrameType | None = sys._getframe(1)
        while frame and (names := frame.f_globals) is not self._namespace:
            if not _OURS[names.get("__name__") or ""]:  # only for speed
                if self.is_users(frame):
                    return False
                if packages.has(frame):
                    return True
            frame = frame.f_back
        return False

    def only_through(self, packages: Packages) -> bool:
        """Does nothing but those packages stand between here and the user's code?"""
        frame: FrameType | None = sys._getframe(1)
        while frame and packages[frame.f_globals.get("__name__") or ""]:
            frame = frame.f_back
        return frame is None or self.is_users(frame)

    def passed_by_user(self, path: str) -> bool:
        """Did the user's code pass this path, or a folder above it, to the library that is running?"""
        for frame in reversed(self.library_frames()):
            code, values = frame.f_code, frame.f_locals
            given = [values.get(name) for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
            if type(packed := values.get("args")) is tuple:
                given += packed
            for value in given:
                if is_a(value, str | Path) and value and within(path, absolute(os.path.expanduser(value)) or "?"):
                    return True
            if not code.co_flags & inspect.CO_VARARGS:  # else it may be the entry point's decorator
                break
        return False
