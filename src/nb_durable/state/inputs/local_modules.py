"""The state of the user's own modules, as far as a step's code can name it.

Each global that the code could use is a root of the walk, like a variable. The others, such as the time at which the
module was imported, are no input.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FunctionType
from typing import Any, NamedTuple

from nb_durable import locality
from nb_durable.analysis import Code
from nb_durable.inputs import InputKey, InputKind
from nb_durable.state.describers import connections
from nb_durable.state.graph.walk import Walk
from nb_durable.state.inputs.held_strings import words_held

_REFLECTIVE = frozenset({"getattr", "hasattr", "setattr", "vars", "dir", "__dict__", "getmembers", "attrgetter"})


def global_key(module: str, name: str) -> InputKey:
    return InputKind.LOCAL.key(f"{module}.{name}")


def is_state(module: str, name: str, value: object) -> bool:
    """Whether a global counts. Submodules come and go with imports, and have their own state."""
    is_special = name.startswith("__") and name.endswith("__")
    return not is_special and (value is None or sys.modules.get(f"{module}.{name}") is not value)


class ModuleUse(NamedTuple):
    """How some code leads to local modules, and the names that it may take from them."""

    files: list[str]
    imports: set[str]
    names: set[str]


class LocalModules:
    def __init__(self, walk: Walk) -> None:
        self._walk = walk
        self.reached: dict[str, dict[str, Any]] = {}
        self.roots: dict[InputKey, object] = {}
        self._named: set[str] = set()  # attributes, of whichever module
        self._globals: dict[str, set[str]] = {}  # what each module's own functions use
        self._lazy: set[tuple[str, str]] = set()
        self._whole: set[str] = set()
        self.wanted: set[str] = set()
        self._others: set[str] = set()
        self._reflective = False
        self._imports: set[str] = set()
        self._codes_seen = 0

    def take(self, code: Code, scope: dict[str, Any]) -> None:
        """Code that may run, with its globals."""
        self._named |= code.attributes | code.words
        self.wanted |= code.imports
        self._imports |= code.imports
        self._whole |= code.starred
        if not (_REFLECTIVE.isdisjoint(code.reads) and _REFLECTIVE.isdisjoint(code.attributes)):
            self._reflective = True
            self._whole |= code.imports
            self._whole |= {locality.attributes_of(scope.get(name)).get("__name__", "") for name in code.reads}

    def files(self) -> list[str]:
        return sorted(str(file) for scope in self.reached.values() if (file := scope.get("__file__")))

    def use(self, files: list[str]) -> ModuleUse | None:
        """`files`: those that it had reached before it ran. None: it may use any part of a module."""
        if not self.reached or self._reflective or not self._whole.isdisjoint(self.reached):
            return None
        functions = (node.obj for node in self._walk.nodes() if type(node.obj) is FunctionType)
        names = {function.__code__.co_qualname.partition(".")[0] for function in functions}
        texts = (word for segment in self._walk.segments for word in words_held(self._walk, segment))
        return ModuleUse(files, self._imports, names.union(self._named, texts, *self._globals.values()))

    def want(self, names: list[str]) -> None:
        """These have just been imported."""
        self.wanted.update(names)
        self._others.clear()

    def is_lazy(self, module: str, name: str, value: object) -> bool:
        """Whether this global is a client that a function makes when it is first needed, and so would make again."""
        return (module, name) in self._lazy and (value is None or connections.holds_connection(value))

    def advance(self) -> bool:
        """Add the roots that have come within reach. False once there are none."""
        walk = self._walk
        for module, code in walk.local_codes[self._codes_seen :]:
            self._take_local(module, code)
        self._codes_seen = len(walk.local_codes)
        met = {prefix for each in (*walk.modules, *self.wanted) for prefix in _prefixes(each)}
        for name in sorted(met - self._others):
            if not locality.is_local(name):
                self._others.add(name)
            elif name not in self.reached:
                self.reached[name] = vars(sys.modules[name])
        count = len(self.roots), len(self.wanted)
        for module, scope in self.reached.items():
            self._add(module, scope, scope.keys() & (self._named | self._globals.get(module, set())))
        for module, scope in self.reached.items() if (len(self.roots), len(self.wanted)) == count else ():
            # If none of its functions is used, the module may be passed around as a bag of settings.
            unnamed = self._reflective or self._named.isdisjoint(scope)
            if module in self._whole or (unnamed and module in walk.modules and module not in self._globals):
                self._whole.add(module)
                self._add(module, scope, set(scope))
        return (len(self.roots), len(self.wanted)) != count

    def _take_local(self, module: str, code: Code) -> None:
        self.take(code, vars(sys.modules[module]))
        self._globals.setdefault(module, set()).update(code.reads, code.binds)
        self._lazy.update((module, name) for name in code.reads & code.binds)
        self._named.update(part for name in code.imports for part in name.split("."))  # for relative imports
        if code.dynamic:
            self._whole.add(module)

    def _add(self, module: str, scope: dict[str, Any], names: set[str]) -> None:
        for name in sorted(names):
            root, value = global_key(module, name), scope[name]
            if not is_state(module, name, value):
                self.wanted.add(f"{module}.{name}")
            elif root not in self.roots and not self.is_lazy(module, name, value):
                self.roots[root] = value
                self._walk.add(root, value)


def _prefixes(name: str) -> Iterator[str]:
    while name:
        yield name
        name = name.rpartition(".")[0]
