"""Values that a library holds for the notebook: attributes patched onto it, and objects that it keeps open.

The globals of local modules are set the same way.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from nb_durable import locality
from nb_durable.analysis.facts import IMPORTED
from nb_durable.inputs import InputKey, InputKind
from nb_durable.state.adapters import registry
from nb_durable.state.describers import definitions, dispatch
from nb_durable.state.values import library
from nb_durable.state.values.shape import Named
from nb_durable.state.values.stable_ids import present_name

# Beside patches and shared objects, a record has keys of this kind for the globals of local modules.
GLOBAL = "global"
# As the path in a key of shared objects: these came on top of others, which the step did not read.
ADDED = "added"

Requests = list[tuple[object, int]]
"""Shared objects, each with how often it has been asked for."""


class Address(NamedTuple):
    """The parts of a key. `path` leads from the module to the owner of the attribute."""

    kind: str
    module: str
    path: str = ""
    attribute: str = ""

    @classmethod
    def of(cls, key: str) -> Address:
        return cls(*key.split(":", 3))

    @property
    def key(self) -> InputKey:
        return InputKey(":".join(self))

    @property
    def last_name(self) -> str:
        return self.attribute or self.module


def _is_table(owner: object, attribute: str) -> bool:
    members = locality.attributes_of(owner)
    is_setting = members.get("__name__") in ("sys", "warnings")
    return type(members.get(attribute)) in (list, dict, set) and not is_setting


def _resolve(path: Sequence[str], scope: Mapping[str, Any]) -> Any:
    first, *rest = path
    found = sys.modules[first.removeprefix(IMPORTED)] if first.startswith(IMPORTED) else scope[first]
    for name in rest:
        found = inspect.getattr_static(found, name)
    return found


class LibraryValues:
    """Each has a key, as a variable has a name. Its value is a tuple, which is empty when nothing is there."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self._patches: set[InputKey] = set()

    def patched(self, targets: Iterable[str]) -> list[InputKey]:
        """The keys for those of these dotted assignment targets that are attributes of something in a library."""
        return self._adopt_all(targets, lambda owner, attribute: True)

    def filled(self, targets: Iterable[str]) -> list[InputKey]:
        """The keys for those of these dotted containers that are the tables of a library's module."""
        return self._adopt_all(targets, _is_table)

    def _adopt_all(self, targets: Iterable[str], counts: Callable[[Any, str], bool]) -> list[InputKey]:
        keys = []
        for target in sorted(targets):
            *path, attribute = target.split(".")
            with suppress(Exception):
                owner = _resolve(path, self._namespace)
                if counts(owner, attribute) and (named := self._name_of(owner)):
                    keys.append(Address(InputKind.PATCH, named.module, named.path, attribute).key)
        self._patches.update(keys)
        return keys

    def extensions(self) -> dict[InputKey, object]:
        """What has been added to libraries' classes by other libraries, as `tqdm.pandas()` does."""
        added = [each for adapter in registry.loaded().values() if adapter.added for each in adapter.added()]
        found = {
            Address(InputKind.PATCH, cls.__module__, cls.__qualname__, name).key: vars(cls)[name] for cls, name in added
        }
        self._patches.update(found)
        return found

    def keys(self, libraries: Collection[str], attributes: Collection[str]) -> list[InputKey]:
        """Those that bear on code which uses these libraries and attributes."""
        keys = [
            key
            for key in sorted(self._patches)
            for _, module, path, attribute in [Address.of(key)]
            if attribute in attributes
            or (module.partition(".")[0] in libraries and (not path or attribute.startswith("__")))
        ]
        for module, adapter in registry.loaded().items():
            shared = adapter.shared
            words = "_".join(attributes).split("_") if shared and shared.handed_out else attributes
            if shared and (module in libraries or not shared.reached_by.isdisjoint([*libraries, *words])):
                keys.append(InputKind.SHARED.key(module))
        return keys

    def unread(self, read: Collection[InputKey]) -> dict[str, Requests]:
        """The shared objects under other keys, which a library may get at all the same, by their module."""
        return {
            module: [(each, shared.handed_out(each)) for each in shared.read()]
            for module, adapter in registry.loaded().items()
            if (shared := adapter.shared) and shared.handed_out and InputKind.SHARED.key(module) not in read
        }

    def get(self, key: str) -> tuple[Any, ...]:
        kind, module, path, attribute = Address.of(key)
        if present_name(module)[0] not in sys.modules:
            return ()
        if kind == InputKind.SHARED:
            shared = registry.adapter_for(module).shared
            return shared.read() if shared else ()
        if kind == InputKind.PATCH and key not in self._patches:
            return ()
        owner = library.find(module, path)
        if locality.is_a(owner, type):
            return (vars(owner)[attribute],) if attribute in vars(owner) else ()
        try:
            return (getattr(owner, attribute),)
        except Exception:  # a lazy module may say "not there" with an ImportError
            return ()

    def set(self, key: str, value: tuple[Any, ...]) -> None:
        kind, module, path, attribute = Address.of(key)
        if kind == InputKind.SHARED:
            shared = registry.adapter_for(module).shared
            assert shared and shared.write
            shared.write((*shared.read(), *value) if path == ADDED else value)
        elif value:
            setattr(library.find(module, path), attribute, *value)
        elif self.get(key):
            delattr(library.find(module, path), attribute)

    def adopt(self, key: str) -> None:
        if Address.of(key).kind == InputKind.PATCH:
            self._patches.add(InputKey(key))

    def _name_of(self, owner: object) -> Named | None:
        cls: Any = type(owner)
        is_function = cls is FunctionType
        if not (is_function or issubclass(cls, type | ModuleType) or library.singletons(cls)):
            return None
        named = definitions.describe_function(owner, self._namespace) if is_function else dispatch.describe(owner)
        if type(named) is not Named or named.module == "__main__" or locality.is_local(named.module):
            return None
        return named
