"""The one test of whether code is the user's own or installed, and ways to look at modules that wake none of them."""

from __future__ import annotations

import os
import site
import sys
import sysconfig
from collections.abc import Callable
from functools import cache
from types import FrameType, ModuleType
from typing import Any

_NAMESPACE_OF: Callable[[object], dict[str, Any]] = vars(ModuleType)["__dict__"].__get__
_PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages"})


@cache
def _installed() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), site.getusersitepackages(), os.path.dirname(__file__)]
    return tuple(os.path.realpath(folder) + os.sep for folder in folders)


@cache
def is_local_file(file: str) -> bool:
    real = os.path.realpath(file)
    return (
        not file.endswith((".so", ".pyd"))
        and not real.startswith(_installed())
        and _PACKAGE_FOLDERS.isdisjoint([*file.split(os.sep), *real.split(os.sep)])
    )


def is_a(obj: object, kinds: Any) -> bool:
    """`isinstance` asks the object for its `__class__`, at which a proxy may lie, load something or raise."""
    return issubclass(type(obj), kinds)


def defines(cls: type, name: str) -> bool:
    """`hasattr`, without a word to the metaclass."""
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
    """Whether the loaded module of this name is the user's own, apart from the notebook."""
    if not isinstance(name, str) or name == "__main__":
        return False
    attributes = attributes_of(sys.modules.get(name))
    file = path_in(lambda: attributes.get("__file__") or next(iter(attributes["__path__"])))
    return file is not None and os.path.isabs(file) and is_local_file(file)


def is_users(cls: type) -> bool:
    module = vars(cls).get("__module__")
    return module == "__main__" or is_local(module)


def importing() -> bool:
    """Whether this thread is in the middle of an import."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_name != "_load_unlocked":
        frame = frame.f_back
    return frame is not None
