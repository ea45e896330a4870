"""The values that recorded calls use, fingerprinted before a call to identify it and after it to catch a change.

Looking at a large value twice a call could cost more than the calls. So, unless the cell's code is seen to change it,
it is looked at only within a share of the time, and the calls in between take it on trust. If it then turns out to
have changed, those calls are void, and it is never trusted again.
"""

from __future__ import annotations

import ast
import marshal
import sys
import threading
import time
import types
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import Any

import xxhash

from nb_durable.errors import DurableError, DurableStop, Refusal
from nb_durable.inside.calls.reach import CONSTANT, Found, assigns, own_fields
from nb_durable.inside.context import CallContext
from nb_durable.inside.value_traits import CODE, generator_accessors, is_data, is_tool
from nb_durable.locality import attributes_of, is_a, is_local

_LARGE = 0.0002  # seconds for one look
_SHARE, _ALLOWANCE, _FIRST_LOOKS = 0.02, 0.5, 3
_MOST_HELD = 64
# By run and step: the fingerprint that its calls gave a client, and the one that it had before.
_aliases: dict[tuple[str, str], dict[str, str]] = {}


class Kind(Enum):
    FIXED = auto()
    DATA = auto()  # a call must not change it
    STREAM = auto()  # a call's draws are restored with its result
    THING = auto()  # a library's object or a local module: what calls do to it does not make it another


class Held:
    __slots__ = ("busy", "cost", "kind", "looks", "name", "opened", "probe", "seen", "token", "trusting", "value")

    def __init__(self, found: Found) -> None:
        self.name, self.value, self.opened = found.name, found.value, found.opened
        self.kind = Kind.FIXED if found.fixed else _kind(found.value)
        self.token = ""  # identifies calls
        self.seen = ""  # its fingerprint at the last look
        self.probe = b""
        self.cost = 0.0
        self.looks = self.busy = 0
        self.trusting: list[Any] = []  # the calls since the last look


class Holder:
    """Lives for one execution of a cell. `doubt` is told of a value that changed while calls were trusting it."""

    def __init__(self, context: CallContext, restless: set[str], doubt: Callable[[Held], None]) -> None:
        self._context, self._restless, self._doubt = context, restless, doubt
        self._fingerprint, self._aliases = (
            context.session.scope.fingerprint,
            _aliases.setdefault((context.attempt.run.id, context.step.log), {}),
        )
        self._targets = set(_changed_in_place(context.cell.python))
        self._held: dict[int, Held] = {}
        self._began, self._spent = time.perf_counter(), 0.0
        self._refused = False
        self._lock = threading.RLock()

    def look(self, found: Found, *, ordered: bool, argument: bool) -> tuple[Held, bool]:
        """Before a call. Returns the value as held, and whether it was really looked at."""
        held = self._held.get(id(found.value))
        if held and held.kind is Kind.FIXED:
            return held, True
        with self._lock:
            if held is None or held.opened != found.opened:
                held = Held(found)
                self._refresh(held)
                if not argument or held.cost > _LARGE or held.kind in (Kind.THING, Kind.STREAM):
                    self._remember(held)
            elif held.kind is Kind.STREAM:
                if ordered:
                    self._refresh(held)
            elif not self._is_due(held):
                return held, False
            elif not (held.busy and held.kind is Kind.THING):
                self._refresh(held)
        return held, True

    def enter(self, looked: dict[str, Held]) -> None:
        with self._lock:
            for held in looked.values():
                held.busy += 1

    def exit(self, function: str, looked: dict[str, Held]) -> dict[str, object]:
        """After a call: the state of each generator that it drew from. Refuses a call that changed data."""
        drawn, changed = {}, None
        with self._lock:
            for name, held in looked.items():
                held.busy -= 1
                if (held.busy and held.kind is Kind.THING) or (now := self._now(held)) == held.seen:
                    continue
                if accessors := generator_accessors(type(held.value)):
                    drawn[name] = accessors[0](held.value)
                elif held.kind is Kind.THING:
                    self._excuse(held, now)
                else:
                    held.token = held.seen = now
                    changed = name
        if changed:
            raise self._refuse(assigns(function, changed))
        return drawn

    def _refuse(self, error: DurableError) -> Refusal:
        """A loop that swallows this would pay for every call, and get no result from any."""
        if self._refused:
            return self._context.halt(DurableStop(error.problem, error.message))
        self._refused = True
        return error

    def audit(self) -> None:
        """Look at all that is being trusted, and let go of it."""
        with self._lock:
            for held in list(self._held.values()):
                self._let_go(held)

    def _is_due(self, held: Held) -> bool:
        if held.cost < _LARGE or held.looks < _FIRST_LOOKS or held.name in self._restless:
            return True
        if any(self._context.session.namespace.get(name) is held.value for name in self._targets):
            return True
        return self._spent + held.cost < _ALLOWANCE + _SHARE * (time.perf_counter() - self._began)

    def _refresh(self, held: Held) -> None:
        now = self._now(held)
        held.looks += 1
        try:
            if now != held.seen and held.trusting and held.kind is Kind.THING:
                self._excuse(held, now)
            elif now != held.seen:
                changed, held.seen = bool(held.seen), now
                held.token = self._aliases.get(now, now) if held.kind is Kind.THING else now
                if changed and held.kind is Kind.DATA and (held.trusting or held.cost > _LARGE):
                    self._restless.add(held.name)
                if held.trusting:
                    self._doubt(held)
        finally:
            held.trusting = []

    def _excuse(self, held: Held, now: str) -> None:
        self._aliases.pop(held.seen, None)
        self._aliases[now], held.seen = held.token, now
        if not is_tool(type(held.value)):
            self._context.notes.add(f"a call changed `{held.name}`, which it will not do when it is replayed")

    def _now(self, held: Held) -> str:
        began = time.thread_time()
        value = own_fields(held.value) if held.opened else held.value
        probe = _probe(value)
        with self._context.session.observer.quiet():
            now = held.seen if probe and probe == held.probe else self._fingerprint(value)
        held.probe, held.cost = probe, time.thread_time() - began
        self._spent += held.cost * (held.cost > _LARGE)
        return now

    def _remember(self, held: Held) -> None:
        """Values that the cell has let go of must not pile up here."""
        for old in list(self._held.values()):
            if (len(self._held) > _MOST_HELD and not old.trusting) or sys.getrefcount(old.value) <= 2:
                self._let_go(old)
        self._held[id(held.value)] = held

    def _let_go(self, held: Held) -> None:
        if held.trusting:
            self._refresh(held)
        if not held.busy:
            del self._held[id(held.value)]


def set_streams(looked: dict[str, Held], states: dict[str, object]) -> None:
    for name in states.keys() & looked.keys():
        if accessors := generator_accessors(type(looked[name].value)):
            accessors[1](looked[name].value, states[name])


def _kind(value: Any) -> Kind:
    if type(value) in CONSTANT:
        return Kind.FIXED
    if is_a(value, CODE):
        home = attributes_of(value).get("__name__") or getattr(value, "__module__", None)
        is_bound = is_a(value, types.MethodType | types.BuiltinMethodType)
        if is_bound and (owner := value.__self__) is not None and is_data(type(owner)):  # such as `results.append`
            return Kind.DATA
        return Kind.THING if home == "__main__" or is_local(home) else Kind.FIXED
    return Kind.STREAM if generator_accessors(type(value)) else Kind.DATA if is_data(type(value)) else Kind.THING


def _probe(value: Any) -> bytes:
    """For containers of built-in values, a much quicker way to see that nothing has changed."""
    try:
        return xxhash.xxh3_128_digest(marshal.dumps(value)) if type(value) in (dict, list, tuple, set) else b""
    except ValueError:
        return b""


def _changed_in_place(python: str) -> Iterator[str]:
    """The variables that the cell assigns into, or calls a method of for its effect alone."""
    for node in ast.walk(ast.parse(python)):
        match node:
            case ast.AugAssign(target=root) | ast.Expr(value=ast.Call(func=root)):
                pass
            case ast.Subscript(value=root, ctx=ctx) | ast.Attribute(value=root, ctx=ctx) if type(ctx) is not ast.Load:
                pass
            case _:
                continue
        while isinstance(root, ast.Subscript | ast.Attribute):
            root = root.value
        if isinstance(root, ast.Name):
            yield root.id
