"""Values that a library holds for the notebook: attributes patched onto it, and objects that it keeps open.

The globals of local modules are set the same way.
"""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from nb_durable import locality
from nb_durable.analysis import Code
from nb_durable.analysis.facts import IMPORTED
from nb_durable.state.adapters import registry
from nb_durable.state.describers import definitions, dispatch
from nb_durable.state.values import library
from nb_durable.state.values.shape import Named

PATCH, SHARED, GLOBAL = "patch:", "shared:", "global:"
# An adapter follows what is registered with these, or it is kept on a server.
_FOLLOWED = re.compile(r"(_?csv|mlflow)\b.*|pandas\b.*_accessor").fullmatch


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


class Outside:
    """Each goes by a key, like a variable, and its value is a tuple: empty when there is nothing."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self._patches: set[str] = set()

    def patched(self, targets: Iterable[str]) -> list[str]:
        """The keys for those of these dotted assignment targets that are attributes of something in a library."""
        return self._adopt_all(targets, lambda owner, attribute: True)

    def filled(self, targets: Iterable[str]) -> list[str]:
        """The keys for those of these dotted containers that are the tables of a library's module."""
        return self._adopt_all(targets, _is_table)

    def _adopt_all(self, targets: Iterable[str], counts: Callable[[Any, str], bool]) -> list[str]:
        keys = []
        for target in sorted(targets):
            *path, attribute = target.split(".")
            with suppress(Exception):
                owner = _resolve(path, self._namespace)
                if counts(owner, attribute) and (named := self._name_of(owner)):
                    keys.append(f"{PATCH}{named.module}:{named.path}:{attribute}")
        self._patches.update(keys)
        return keys

    def registration(self, code: Code, scope: Mapping[str, Any]) -> str | None:
        """What this code uses to put something in a library's keeping, where no record can follow it."""
        for target in sorted(code.registers):
            with suppress(Exception):
                if self._registers(target.split("."), scope):
                    return target.removeprefix(IMPORTED)
        for target in code.filled:
            with suppress(Exception):
                if target.endswith(".modules") and _resolve(target.split("."), scope) is sys.modules:
                    return "sys.modules"
        return None

    def _registers(self, path: list[str], scope: Mapping[str, Any]) -> bool:
        root = _resolve(path[:1], scope)
        if len(path) == 1 and not inspect.isroutine(root):
            return False
        named = self._name_of(root.__self__ if type(root) in (MethodType, BuiltinFunctionType) else root)
        if not named or _FOLLOWED(".".join([named.module, named.path, *path])):
            return False
        if path[-1] == "pickle":
            return named.module == "copyreg"
        with suppress(AttributeError):  # `nn.Module.register_buffer(self, …)` changes an object that is saved
            if len(path) > 1 and isinstance(owner := _resolve(path[:-1], scope), type):
                return not inspect.isfunction(getattr(owner, path[-1]))
        return True

    def extensions(self) -> dict[str, object]:
        """What has been added to libraries' classes by other libraries, as `tqdm.pandas()` does."""
        added = [each for adapter in registry.loaded().values() if adapter.added for each in adapter.added()]
        found = {f"{PATCH}{cls.__module__}:{cls.__qualname__}:{name}": vars(cls)[name] for cls, name in added}
        self._patches.update(found)
        return found

    def keys(self, libraries: Collection[str], attributes: Collection[str]) -> list[str]:
        """Those that bear on code which uses these libraries and attributes."""
        keys = [
            key
            for key in sorted(self._patches)
            for _, module, path, attribute in [key.split(":")]
            if attribute in attributes
            or (module.partition(".")[0] in libraries and (not path or attribute.startswith("__")))
        ]
        for module, adapter in registry.loaded().items():
            shared = adapter.shared
            if shared and (module in libraries or not shared.reached_by.isdisjoint([*libraries, *attributes])):
                keys.append(SHARED + module)
        return keys

    def get(self, key: str) -> tuple[Any, ...]:
        _, module, *rest = key.split(":")
        if module not in sys.modules:
            return ()
        if key.startswith(SHARED):
            shared = registry.adapter_for(module).shared
            return shared.read() if shared else ()
        if key.startswith(PATCH) and key not in self._patches:
            return ()
        owner, attribute = library.find(module, rest[0]), rest[1]
        if locality.is_a(owner, type):
            return (vars(owner)[attribute],) if attribute in vars(owner) else ()
        try:
            return (getattr(owner, attribute),)
        except Exception:  # a lazy module may say "not there" with an ImportError
            return ()

    def set(self, key: str, value: tuple[Any, ...]) -> None:
        _, module, *rest = key.split(":")
        if key.startswith(SHARED):
            shared = registry.adapter_for(module).shared
            assert shared and shared.write
            shared.write(value)
        elif value:
            setattr(library.find(module, rest[0]), rest[1], *value)
        elif self.get(key):
            delattr(library.find(module, rest[0]), rest[1])

    def adopt(self, key: str) -> None:
        if key.startswith(PATCH):
            self._patches.add(key)

    def _name_of(self, owner: object) -> Named | None:
        cls: Any = type(owner)
        is_function = cls is FunctionType
        if not (is_function or issubclass(cls, type | ModuleType) or library.singletons(cls)):
            return None
        named = definitions.describe_function(owner, self._namespace) if is_function else dispatch.describe(owner)
        return (
            named
            if type(named) is Named and named.module != "__main__" and not locality.is_local(named.module)
            else None
        )
