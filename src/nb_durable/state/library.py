"""What belongs to libraries, and so is found again by name, and what belongs to the user, and so is state."""

from __future__ import annotations

import importlib
import os
import site
import sys
import sysconfig
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

from nb_durable.state.shape import Named

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
IMMUTABLE_TYPE, HEAP_TYPE = 1 << 8, 1 << 9
_NAMESPACE_OF: Callable[[object], dict[str, Any]] = vars(ModuleType)["__dict__"].__get__
_PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages"})


@cache
def _installed() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), site.getusersitepackages(), os.path.dirname(os.path.dirname(__file__))]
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


def find(module: str, path: str = "") -> Any:
    if (found := sys.modules.get(module)) is None:
        found = importlib.import_module(module)
    for name in filter(None, path.split(".")):
        found = getattr(found, name)
    return found


def own_name(obj: object, module: object, path: object) -> Named | None:
    """The name that it claims, if that leads back to it."""
    if not isinstance(module, str) or not isinstance(path, str) or module not in sys.modules:
        return None
    try:
        return Named(module, path) if find(module, path) is obj else None
    except Exception:
        return None


def name_in(module: str, obj: object) -> Named | None:
    """A name that it has in this module."""
    attributes = attributes_of(sys.modules.get(module))
    return next((Named(module, name) for name, value in list(attributes.items()) if value is obj), None)


@cache
def singletons(cls: Any) -> dict[int, Named]:
    """The instances of a library's class that its module, or a package above that, holds: `os.environ`, `pd.NA`."""
    found: dict[int, Named] = {}
    module = cls.__module__ if isinstance(cls.__module__, str) and not is_users(cls) else ""
    while module:
        attributes = attributes_of(sys.modules.get(module))
        found |= {id(value): Named(module, name) for name, value in list(attributes.items()) if type(value) is cls}
        module = module.rpartition(".")[0]
    # IPython keeps the last results in builtins.
    return {place: name for place, name in found.items() if name.module != "builtins"}
