"""The variables that a recorded call can reach: they identify it, and it must leave them as they were."""

from __future__ import annotations

import functools
import sys
import time
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import xxhash

from nb_durable.errors import DurableError, Problem
from nb_durable.state import Code, Scope, analyse_function

_CONSTANT = frozenset({int, float, complex, bool, str, bytes, range, type(None), types.BuiltinFunctionType})
_DATA_LIBRARIES = frozenset({"builtins", "collections", "types", "numpy", "pandas", "polars", "__main__"})
# Random generators by module and class: how to get and how to set their state.
_GENERATORS: dict[tuple[str, str], tuple[Callable[[Any], Any], Callable[[Any, Any], object]]] = {
    ("random", "Random"): (lambda g: g.getstate(), lambda g, state: g.setstate(state)),
    ("numpy.random", "RandomState"): (lambda g: g.get_state(), lambda g, state: g.set_state(state)),
    ("numpy.random", "Generator"): (lambda g: g.bit_generator.state, lambda g, s: setattr(g.bit_generator, "state", s)),
    ("torch", "Generator"): (lambda g: g.get_state(), lambda g, state: g.set_state(state)),
}


class Held:
    """One variable or argument, as a call found it."""

    __slots__ = ("cost", "due", "fixed", "name", "seen", "token", "value")

    def __init__(self, name: str, value: object, token: str, cost: float) -> None:
        self.cost, self.due = cost, 0.0  # what fingerprinting it takes, and when that is next worth doing
        self.name, self.value, self.fixed = name, value, type(value) in _CONSTANT
        self.token = token  # identifies calls
        self.seen = token  # differs from it once a call has changed a library's object, such as a client


class Reach:
    """Lives for one execution of a cell."""

    def __init__(self, scope: Scope, namespace: dict[str, Any]) -> None:
        self._scope, self._namespace = scope, namespace
        self._held: dict[int, Held] = {}
        self._busy = 0

    def of_function(self, function: Callable[..., Any]) -> tuple[bytes, list[Held]]:
        """A digest of the function's code and inputs, and those inputs that a call could change."""
        parts: list[str] = []
        held: list[Held] = []
        for name, value in self._walk(function, "", parts, set()):
            item = self._hold(name, value, remember=True)
            parts += (name, item.token)
            if not item.fixed:
                held.append(item)
        return xxhash.xxh3_128_digest("\0".join(parts).encode()), held

    def of_arguments(self, args: Sequence[object], kwargs: Mapping[str, object]) -> tuple[bytes, list[Held]]:
        if not kwargs and _CONSTANT.issuperset(map(type, args)):
            return xxhash.xxh3_128_digest(self._scope.fingerprint(args).encode()), []
        named = [*((f"argument {n}", value) for n, value in enumerate(args, 1)), *sorted(kwargs.items())]
        held = [self._hold(name, value, remember=not _is_data(value)) for name, value in named]
        text = "\0".join(f"{item.name}={item.token}" for item in held)
        return xxhash.xxh3_128_digest(text.encode()), [item for item in held if not item.fixed]

    def enter(self) -> None:
        self._busy += 1

    def exit(self) -> None:
        self._busy -= 1

    def streams_drawn(self, function: str, held: Sequence[Held], *, fully: bool) -> dict[str, object]:
        """After a call: the state of each generator that it drew from. Refuses a call that changed other data."""
        drawn = {}
        for item in held:
            # A large value is looked at after the first call, and then within a twentieth of the time.
            if item.cost > 0.002 and not fully:
                if time.perf_counter() < item.due:
                    continue
                item.due = time.perf_counter() + 20 * item.cost
            token = self._scope.fingerprint(item.value)
            if token == item.seen:
                continue
            if generator := _generator(item.value):
                drawn[item.name] = generator[0](item.value)
            elif _is_data(item.value):
                raise _assigns(function, item.name)
            else:
                item.seen = token
        return drawn

    def _hold(self, name: str, value: object, *, remember: bool) -> Held:
        known = self._held.get(id(value))
        if (
            known
            and known.name == name
            and (known.fixed or (self._busy and not _is_data(value) and not _generator(value)))
        ):
            return known
        began = time.perf_counter()
        token = self._scope.fingerprint(value)
        if known and known.seen == token and known.name == name:
            return known
        item = Held(name, value, token, 0.0 if _generator(value) else time.perf_counter() - began)
        if remember:
            if len(self._held) > 1000:  # a loop variable that the function reads must not pile up
                self._held = {key: held for key, held in self._held.items() if held.seen != held.token}
            self._held[id(value)] = item
        return item

    def _walk(self, value: Any, name: str, parts: list[str], seen: set[int]) -> Iterator[tuple[str, object]]:
        """Open the notebook's functions down to the values that they use."""
        if isinstance(value, functools.partial):
            for label, part in (("", value.func), *enumerate(value.args), *value.keywords.items()):
                yield from self._walk(part, f"{name}({label})", parts, seen)
        elif isinstance(value, types.MethodType):
            yield name or "self", value.__self__
            yield from self._walk(value.__func__, name, parts, seen)
        elif not isinstance(value, types.FunctionType):
            yield name, value
        elif hasattr(value, "nb_durable_policy"):
            yield from self._walk(value.__wrapped__, name, parts, seen)  # type: ignore[attr-defined]
        elif value.__globals__ is not self._namespace:
            yield name, value
        elif id(value) not in seen:
            seen.add(id(value))
            code = analyse_function(value.__code__)
            if code.binds:
                raise _assigns(value.__name__, min(code.binds))
            parts += (name, code.digest)
            if code.dynamic:
                yield f"what {value.__name__} looks up", value
            for label, part in _inputs(value, code):
                yield from self._walk(part, label, parts, seen)


def has_generators(held: Sequence[Held]) -> bool:
    return any(_generator(item.value) for item in held)


def set_streams(held: Sequence[Held], states: Mapping[str, object]) -> None:
    for item in held:
        if item.name in states and (generator := _generator(item.value)):
            generator[1](item.value, states[item.name])


@functools.lru_cache(maxsize=256)
def _names(code: Code) -> list[str]:
    return sorted(code.reads | code.words)


def _inputs(function: types.FunctionType, code: Code) -> Iterator[tuple[str, object]]:
    namespace = function.__globals__
    for name in _names(code):
        if name in namespace:
            yield name, namespace[name]
    if function.__closure__:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__, strict=True):
            if cell != types.CellType():
                yield name, cell.cell_contents
    if function.__defaults__ or function.__kwdefaults__ or function.__dict__:
        yield from ((f"default {n}", value) for n, value in enumerate(function.__defaults__ or (), 1))
        yield from (function.__kwdefaults__ or {}).items()
        yield from function.__dict__.items()


def _generator(value: object) -> tuple[Callable[[Any], Any], Callable[[Any, Any], object]] | None:
    for (module, name), accessors in _GENERATORS.items():
        if type(value) is getattr(sys.modules.get(module), name, None):
            return accessors
    return None


def _is_data(value: object) -> bool:
    """As opposed to a library's object, whose inner state is its own affair."""
    if isinstance(value, types.ModuleType | types.FunctionType):
        return False
    kind = value if isinstance(value, type) else type(value)
    return kind.__module__.partition(".")[0] in _DATA_LIBRARIES


def _assigns(function: str, name: str) -> DurableError:
    return DurableError(
        Problem.USAGE,
        f"`{function}` changes `{name}`, which a recorded call would not do again: only its result is restored. "
        "Return the value instead, and assign it in the cell.",
    )
