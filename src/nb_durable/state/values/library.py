"""What belongs to libraries, and so is found again by name, and what belongs to the user, and so is state."""

from __future__ import annotations

import importlib
import sys
from functools import cache
from typing import Any

from nb_durable.locality import attributes_of, is_users
from nb_durable.state.values.shape import Named
from nb_durable.state.values.stable_ids import present_name, stable_id

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
IMMUTABLE_TYPE, HEAP_TYPE = 1 << 8, 1 << 9
_given: dict[tuple[str, str], object] = {}  # what the notebook has put in libraries' globals


def find(module: str, path: str = "") -> Any:
    module, path = present_name(module, path)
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
        return Named(*stable_id(module, path)) if find(module, path) is obj else None
    except Exception:
        return None


def name_in(module: str, obj: object) -> Named | None:
    """A name that it has in this module."""
    attributes = attributes_of(sys.modules.get(module))
    return next((Named(*stable_id(module, name)) for name, value in list(attributes.items()) if value is obj), None)


@cache
def is_container(cls: type) -> bool:
    """Whether its instances only hold what they were given, whoever gave it."""
    is_general = cls.__module__ in ("builtins", "types", "collections", "functools", "argparse")
    return (is_general or issubclass(cls, dict | list | tuple)) and not (issubclass(cls, type) or is_users(cls))


@cache
def owns_instances(cls: type) -> bool:
    """Whether the attributes of its instances are a library's business."""
    return not (is_container(cls) or issubclass(cls, type) or is_users(cls))


@cache
def singletons(cls: Any) -> dict[int, Named]:
    """The instances of a library's class that its module, or a package above that, holds: `os.environ`, `pd.NA`."""
    found: dict[int, Named] = {}
    module = cls.__module__ if isinstance(cls.__module__, str) and not is_users(cls) else ""
    while module:
        attributes = attributes_of(sys.modules.get(module))
        held = ((name, value) for name, value in list(attributes.items()) if type(value) is cls)
        found |= {id(value): Named(module, name) for name, value in held if _given.get((module, name)) is not value}
        module = module.rpartition(".")[0]
    # IPython keeps the last results in builtins.
    return {place: name for place, name in found.items() if name.module != "builtins"}


def note_given(module: str, name: str, value: object) -> None:
    """The notebook has put it in that global, so the name says nothing of what it is."""
    _given[module, name] = value
    cls: Any = type(value)
    if singletons(cls).pop(id(value), None):
        singletons(cls).update(singletons.__wrapped__(cls))  # it may have a name of its own too
