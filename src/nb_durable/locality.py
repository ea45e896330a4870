"""The one test of whether code is the user's own or installed, and ways to look at modules that wake none of them."""

from __future__ import annotations

import linecache
import os
import sys
import sysconfig
from collections.abc import Callable
from functools import cache, partial
from types import FrameType, ModuleType
from typing import Any

_NAMESPACE_OF: Callable[[object], dict[str, Any]] = vars(ModuleType)["__dict__"].__get__
_OUR_FOLDER = os.path.join(os.path.dirname(__file__), "")
# Whatever lies beneath one of these names is installed, for this interpreter or another.
INSTALLED_NAMES = frozenset({"site-packages", "dist-packages", "python{}{}.zip".format(*sys.version_info)})


@cache
def installed_folders() -> tuple[str, ...]:
    """Those that `INSTALLED_NAMES` does not cover, each with a final separator."""
    folders = [*map(sysconfig.get_path, ("stdlib", "platstdlib", "scripts")), _OUR_FOLDER]
    folders.append(os.path.join(sys.base_prefix, "DLLs"))  # the native part of the standard library on Windows
    return tuple({form(folder) + os.sep for folder in folders for form in (os.path.abspath, os.path.realpath)})


@cache
def _workspace() -> str:
    return os.path.join(path_in(os.getcwd) or os.sep, "")


def _lies_among_installed(path: str) -> bool:
    return os.path.join(path, "").startswith(installed_folders()) or not INSTALLED_NAMES.isdisjoint(path.split(os.sep))


@cache
def where_installed(path: str) -> str | None:
    """The path itself if it is installed, or else the installed one that it links to. None for the user's own."""
    for resolve in (os.path.abspath, os.path.realpath):
        resolved = path_in(partial(resolve, path)) or path  # the working folder may have been deleted
        if _lies_among_installed(resolved):
            # A package may ship example notebooks. The modules beside one are its user's to edit.
            beside_notebook = resolved.startswith(_workspace()) and not resolved.startswith(_OUR_FOLDER)
            if not (beside_notebook and _lies_among_installed(os.path.dirname(os.path.dirname(_workspace())))):
                return resolved
    return None


def is_local_file(path: str) -> bool:
    """Whether a file or folder is the user's own: not Python's, not an installed package's, and not nb_durable's."""
    return where_installed(path) is None


def is_a(obj: object, kinds: Any) -> bool:
    """`isinstance` asks the object for its `__class__`, at which a proxy may lie, load something or raise."""
    return issubclass(type(obj), kinds)


def defines(cls: type, name: str) -> bool:
    """`hasattr`, without asking the metaclass."""
    return any(name in vars(each) for each in cls.__mro__)


def attributes_of(module: object) -> dict[str, Any]:
    """A module's namespace, without waking a lazy module."""
    return _NAMESPACE_OF(module) if is_a(module, ModuleType) else {}


def path_in(find: Callable[[], Any]) -> str | None:
    """The path that `find` reads from a module or its spec. Libraries put all sorts of things there."""
    try:
        return os.fsdecode(find())
    except Exception:
        return None


def is_local(name: object) -> bool:
    """Whether the loaded module of this name is the user's own Python, apart from the notebook."""
    if not isinstance(name, str) or name == "__main__":
        return False
    attributes = attributes_of(sys.modules.get(name))
    file = path_in(lambda: attributes.get("__file__") or next(iter(attributes["__path__"])))
    return file is not None and os.path.isabs(file) and not file.endswith((".so", ".pyd")) and is_local_file(file)


def is_users(cls: type) -> bool:
    module = vars(cls).get("__module__")
    return module == "__main__" or is_local(module)


def lines_of_cell(filename: str) -> list[str] | None:
    """Source that exists only in `linecache`. It has no time there, but IPython 7 gives it one and keeps a list."""
    cached, cells = linecache.cache.get(filename, ()), getattr(linecache, "_ipython_cache", ())
    return cached[2] if len(cached) == 4 and (cached[1] is None or filename in cells) else None


def importing() -> bool:
    """Whether this thread is in the middle of an import."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_name != "_load_unlocked":
        frame = frame.f_back
    return frame is not None
