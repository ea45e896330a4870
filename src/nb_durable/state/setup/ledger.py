"""All that the notebook has set in libraries, and what one step adds to it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from itertools import chain
from typing import Any, NamedTuple

from nb_durable.inputs import InputKind, Inputs
from nb_durable.state.process.libraries import may_use
from nb_durable.state.setup import counters, places
from nb_durable.state.setup.calls import SetUpCall, key_of
from nb_durable.state.setup.places import Place, is_same, library_of
from nb_durable.state.values import atoms, library
from nb_durable.state.values.atoms import ATOMS

UNTOUCHED = "default"
UNKNOWN = object()
"""What a place held before, if the notebook set it as soon as it was there."""

Tokens = dict[str, str]
"""For each library that has been set up."""


class _Left(NamedTuple):
    """How a step found the set-up and left it, and the places and calls that are its doing."""

    before: Tokens
    after: Tokens
    entries: set[object]


class Ledger:
    def __init__(self, fingerprint: Callable[[object], str]) -> None:
        self._fingerprint = fingerprint
        self.originals: dict[Place, Any] = {}  # what each place held before the notebook set it
        self.calls: dict[object, SetUpCall] = {}  # by their keys, the latest last
        self.on_import: dict[str, list[tuple[Place, object]]] = {}  # the calls that each local module makes
        self.plug_ins: dict[str, list[str]] = {}  # the libraries that each imported module has set something in
        # These three are of the cell that is executing.
        self.unrepeatable: list[str] = []
        self.faults: list[str] = []
        self.makers: dict[int, object] = {}  # the libraries' functions and classes that it may call
        self._left: dict[str, _Left] = {}  # by the digest of the step's code

    def end_cell(self) -> None:
        for each in self.unrepeatable, self.faults, self.makers:
            each.clear()

    def is_empty(self) -> bool:
        return not (self.originals or self.calls or self.plug_ins or any(self.on_import.values()))

    def contents(self) -> dict[Place, str]:
        """The fingerprints of the values that a library may change in place, such as a random generator."""
        values = ((place, places.read(place)) for place in list(self.originals))
        return {place: self._fingerprint(each) for place, each in values if not (type(each) in ATOMS or callable(each))}

    def add_place(self, place: Place, original: object) -> None:
        """Once it has been set."""
        original, value = self.originals.setdefault(place, original), places.read(place)
        if len(place) == 2 and value is not original and type(value) not in ATOMS:
            library.note_given(place[0], place[1][1], value)

    def add_call(self, call: SetUpCall) -> None:
        key = call_key(call)
        self.calls.pop(key, None)
        self.calls[key] = call
        self.claim([key])

    def forget_calls(self, callee: Place) -> None:
        self.calls = {key: each for key, each in self.calls.items() if each.callee != callee}

    def claim(self, entries: Collection[object]) -> None:
        """Code is setting these, perhaps to the values that a step had left there."""
        if self._left:
            self._left = {step: left for step, left in self._left.items() if left.entries.isdisjoint(entries)}

    def tokens(self, step: str = "") -> Tokens:
        """A step does not count what its own last execution left, or Run All would never replay it."""
        values: dict[str, list[str]] = {}
        for place, original in list(self.originals.items()):
            if not is_same(value := places.read(place), original):
                values.setdefault(library_of(place), []).append(self._fingerprint((place, value)))
        for callee, text in chain(*self.on_import.values()):
            values.setdefault(library_of(callee), []).append(self._fingerprint(text))
        for name, hosts in self.plug_ins.items():
            for host in hosts:
                values.setdefault(host, []).append(name)
        for each in values.values():
            each.sort()
        for call in list(self.calls.values()):
            if call.is_input:
                values.setdefault(library_of(call.callee), []).append(self._fingerprint(tuple(call)))
        tokens = {name: atoms.digest(each) for name, each in values.items()}
        if left := self._left.get(step):
            own = {name for name in {*left.before, *left.after} if tokens.get(name) == left.after.get(name)}
            tokens = {name: token for name, token in tokens.items() if name not in own}
            tokens |= {name: left.before[name] for name in own & left.before.keys()}
        return tokens

    def expect(self, changes: dict[str, Any]) -> None:
        """Note what these places hold, before any part of a record changes them."""
        for place, _, was_unknown in changes.get("values", ()):
            self.originals.setdefault(place, UNKNOWN if was_unknown else places.read(place))

    def apply(self, changes: dict[str, Any], *, over: bool) -> None:
        """The calls come first, since they may make what holds the values. They cannot be undone."""
        for call in map(SetUpCall._make, changes.get("calls", ())):
            if not (over and call_key(call) in self.calls):
                places.fetch(call.callee)(*call.args, **call.kwargs)
            self.add_call(call)
        # A property may convert what it is given, so what lies behind it is written last.
        for place, value, _ in sorted(changes.get("values", ()), key=lambda each: not places.is_property(each[0])):
            places.write(place, value)
            self.add_place(place, UNKNOWN)
        self.plug_ins.update(changes.get("plug-ins", ()))
        for place, count in changes.get("counters", ()):
            counters.advance(place, count)

    def note_left(self, step: str, before: Tokens, entries: set[object]) -> None:
        if entries:
            self._left[step] = _Left(before, self.tokens(), entries)


class LedgerStart:
    """The set-up as a step finds it."""

    def __init__(self, ledger: Ledger, step: str) -> None:
        self._ledger, self._step = ledger, step
        self.tokens = ledger.tokens(step)
        self._plug_ins = set(ledger.plug_ins)
        self._values = {place: places.read(place) for place in ledger.originals}
        self._contents, self._calls, self._modules = ledger.contents(), dict(ledger.calls), set(ledger.on_import)

    def inputs(self, libraries: Iterable[str]) -> Inputs:
        return {InputKind.SETUP.key(name): token_for([name], self.tokens) for name in libraries if name != "__main__"}

    def _changed(self) -> dict[Place, Any]:
        before = self._ledger.originals | self._values
        now = {place: places.read(place) for place in before}
        altered = {place for place, each in self._ledger.contents().items() if self._contents.get(place, each) != each}
        return {place: value for place, value in now.items() if place in altered or not is_same(value, before[place])}

    def _new_calls(self) -> dict[object, SetUpCall]:
        return {key: call for key, call in self._ledger.calls.items() if self._calls.get(key) is not call}

    def changes(self, classes: Iterable[type], held: list[tuple[str, Place]]) -> dict[str, Any]:
        """`classes`: of the objects that the step made. `held`: the names that it bound to a library's own."""
        originals = self._ledger.originals
        parts = {
            "calls": [tuple(call) for call in self._new_calls().values()],
            "values": [(place, value, originals[place] is UNKNOWN) for place, value in self._changed().items()],
            "held": held,
            "plug-ins": [each for each in self._ledger.plug_ins.items() if each[0] not in self._plug_ins],
            "counters": list(counters.read([*classes, *self._ledger.makers.values()]).items()),
        }
        return {name: part for name, part in parts.items() if part}

    def hidden_stream(self, libraries: Collection[str]) -> str | None:
        """The call by which an earlier cell seeded one of these libraries, out of Python's sight."""
        seeds = (call for call in self._ledger.calls.values() if call.is_input and _is_seeding(call))
        last = {library_of(call.callee): call for call in seeds}
        older = (call for name, call in last.items() if name in libraries and self._calls.get(call_key(call)) is call)
        return next((places.dotted(call.callee) for call in older), None)

    def end(self) -> None:
        imported = self._ledger.on_import.keys() - self._modules | self._ledger.plug_ins.keys() - self._plug_ins
        self._ledger.note_left(self._step, self.tokens, {*self._changed(), *self._new_calls(), *imported})

    def undo(self) -> None:
        for place in self._changed():
            if (value := self._values.get(place, self._ledger.originals[place])) is not UNKNOWN:
                places.write(place, value)


def _is_seeding(call: SetUpCall) -> bool:
    return "seed" in places.dotted(call.callee).rpartition(".")[2].lower()


def call_key(call: SetUpCall) -> object:
    return call.callee, key_of((call.args, call.kwargs))


def token_for(libraries: Collection[str], tokens: Tokens) -> str:
    """Of the set-up of these libraries, and of those that they may use in turn."""
    bearing = sorted(item for item in tokens.items() if any(may_use(name, item[0]) for name in libraries))
    return atoms.digest(bearing) if bearing else UNTOUCHED
