"""The recorded calls of one step: finding a call's earlier result, and keeping a new one."""

from __future__ import annotations

import os
import pickle
import time
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

from xxhash import xxh3_128_hexdigest

from nb_durable.errors import DurableStop, Problem
from nb_durable.faults import contained
from nb_durable.inputs import InputKey, Inputs, subject_of
from nb_durable.inside.calls.argument_cache import Held, Holder, Kind, set_streams
from nb_durable.inside.calls.draws import Draws
from nb_durable.inside.calls.reach import CONSTANT, Reach
from nb_durable.inside.context import CallContext
from nb_durable.inside.counter import CallScope, Slot, current_scope
from nb_durable.inside.spend import require_funds
from nb_durable.inside.value_traits import name_of
from nb_durable.observe import ABSENT, Seen, file_begins_as
from nb_durable.runs.attempt import Attempt
from nb_durable.runs.model import Step
from nb_durable.runs.rebasing import rebased
from nb_durable.state import Unrestorable, Unsaveable
from nb_durable.validity.check import Evidence, Present, first_difference

# A log entry: the call's key, a looser key that leaves out the function's code and inputs, when, whether it raised,
# its result, and the rarer facts. An entry with no key makes earlier ones void.
Entry = tuple[str, str, float, bool, bytes, dict[str, Any]]


class Call:
    __slots__ = ("draws", "key", "looked", "loose", "name", "raised", "replayed", "slot", "value", "void")

    key: str
    loose: str
    slot: Slot

    def __init__(self, name: str) -> None:
        self.name = name
        self.looked: dict[str, Held] = {}  # what it could change
        self.draws: Draws | None = None  # where a stream is seeded
        self.raised = self.replayed = self.void = False
        self.value: Any = None

    @property
    def role(self) -> str:
        """Which call of the step it is, whatever has become of the function."""
        return self.loose.rpartition(" ")[0]

    def result(self) -> Any:
        if self.raised:
            raise self.value
        return self.value


def outside_inputs(attempt: Attempt, step: Step) -> Inputs | None:
    """What the step's recorded calls read outside the process. None: it has no recorded calls."""
    entries: list[Entry] = [pickle.loads(data) for data in attempt.journal.entries(step.log)]
    facts = (rebased(entry[5], attempt.archive.workspace) for entry in entries)
    return {key: token for each in facts for key, token in each.get("inputs", {}).items()} if entries else None


class CallLog:
    def __init__(self, context: CallContext) -> None:
        self.context, self._session, self._attempt = context, context.session, context.attempt
        self._scope, self._step = context.session.scope, context.step
        self.made = self.replayed = 0
        self.owners: dict[Slot, set[str]] = {}  # the roles of the recorded calls inside which a number was taken
        self._keep = bool(self._step.keep)
        self._ttl = context.cell.options.ttl if context.cell.options else None
        self._versions: dict[str, dict[str, int]] = {}
        self._started_afresh: set[str] = set()
        self._restless: set[str] = set()
        self._drawn_at: dict[str, float] = {}
        self._earlier: dict[str, bytes] = {}
        log = weakref.proxy(self)  # a cycle would keep the calls' arguments and results after the cell
        self.holder = Holder(context, self._restless, lambda held: log._doubt(held))
        context.audits.append(self.holder.audit)
        self.load()

    def load(self) -> None:
        with self._session.observer.quiet():
            for data in self._attempt.journal.entries(self._step.log):
                key, loose, _, _, _, facts = pickle.loads(data)
                if not key:
                    self._restless.add(facts["restless"])
                    self._forget(facts["void"])
                else:
                    self._earlier[key] = data
                    if self._keep:
                        self._earlier[loose] = data
                    for slot in facts.get("slots", ()):
                        self.owners.setdefault(slot, set()).add(loose.rpartition(" ")[0])

    def prepare(
        self,
        function: Callable[..., Any],
        args: Sequence[object],
        kwargs: Mapping[str, object],
        *,
        here: bool = True,
        draws: bool = True,
    ) -> Call:
        """`here`: this thread or task will make it, not an executor. `draws`: what is drawn meanwhile is its doing."""
        call = Call(name_of(function))
        with contained(self.note_fault):
            return self._identify(call, function, args, kwargs, here and self.context.ordered, draws)
        call.void, call.looked, call.key, call.loose = True, {}, "", ""
        call.slot = self.context.counter.take(f"unidentified {call.name}")
        return call

    def note_fault(self, fault: str) -> None:
        self.context.notes.add(f"calls were not recorded: {fault}")

    def _identify(
        self,
        call: Call,
        function: Callable[..., Any],
        args: Sequence[object],
        kwargs: Mapping[str, object],
        ordered: bool,
        draws: bool,
    ) -> Call:
        reach = Reach(self._session.namespace)
        reach.add("", function)
        trusted: list[Held] = []
        digest = self._digest(call, reach, trusted, ordered, False)
        if not kwargs and CONSTANT.issuperset(map(type, args)):
            given = self._scope.fingerprint(args)
        else:
            reach.parts, reach.found = [], []
            for name, value in (*((f"argument {n}", each) for n, each in enumerate(args, 1)), *sorted(kwargs.items())):
                reach.add(name, value)
            given = self._digest(call, reach, trusted, ordered, True)
        reach.refuse_assignments()
        versions = self._versions.setdefault(call.name, {})
        call.slot = what, number = self.context.counter.take(xxh3_128_hexdigest(f"{digest} {given}".encode()))
        call.key = f"{what} {number}"
        call.loose = f"{given[:20]} {number} {call.name} {versions.setdefault(digest, len(versions))}"
        for held in trusted:
            held.trusting.append(call)
        if draws and self.context.in_own_thread:
            look = self._scope.process.seeded_streams
            if now := look():
                if not (ordered or self.context.shared_streams):
                    self.context.shared_streams = now
                call.draws = Draws(look, now, None if ordered else self.context.shared_streams)
        return call

    def _digest(self, call: Call, reach: Reach, trusted: list[Held], ordered: bool, argument: bool) -> str:
        parts = reach.parts
        for found in reach.found:
            held, looked = self.holder.look(found, ordered=ordered, argument=argument)
            parts += (found.name, held.token)
            if not looked:
                trusted.append(held)
            elif held.kind is not Kind.FIXED:
                call.looked[found.name] = held
        return xxh3_128_hexdigest("\0".join(parts).encode())

    def recall(self, call: Call) -> bool:
        """Answer the call from its record, if it has one that holds."""
        data = self._earlier.get(call.key) or (self._earlier.get(call.loose) if self._keep else None)
        if data is None:
            return False
        entry: Entry = pickle.loads(data)
        facts = entry[5] and rebased(entry[5], self._attempt.archive.workspace)
        if (facts or self._ttl is not None) and not self._holds(call, entry[2], facts):
            return False
        try:
            value = self._scope.loads(entry[4])
        except Unrestorable as error:
            self.context.notes.add(f"a call to `{call.name}` was made again, as its record would not load ({error})")
            return False
        call.value, call.raised, call.replayed = value, entry[3], True
        if facts:
            self._repeat(call, facts)
        if entry[0] != call.key:  # kept, so it now stands for this version of the function
            self._append((call.key, *entry[1:]))
        self.replayed += 1
        return True

    def _holds(self, call: Call, at: float, facts: dict[str, Any]) -> bool:
        """Its code and variables are in its key. The streams that it drew from, and its files, are left to check."""

        def stream_holds(key: InputKey, token: str) -> bool:
            return self._scope.fingerprint(call.draws.basis.get(key) if call.draws else None) == token

        inputs = facts.get("drew", {}) | facts.get("inputs", {})
        evidence = Evidence("", at, 0, inputs, facts.get("wrote", {}), self._still_has)
        with self._session.observer.quiet():
            present = Present(self._session.files, "", self._ttl, stream_holds)
            return not first_difference(evidence, present, kept=self._keep)

    def _still_has(self, path: str, version: str) -> bool:
        """Once a file is found started afresh, the calls that are made again must not make it look whole."""
        if version != ABSENT and "/" in version and not file_begins_as(path, version):
            self._started_afresh.add(path)
        return version == ABSENT or (path not in self._started_afresh and os.path.exists(path))

    def _repeat(self, call: Call, facts: dict[str, Any]) -> None:
        """Do what the call did besides returning."""
        if "states" in facts:
            streams, generators = cast(Any, self._scope.loads(facts["states"]))
            # Calls are replayed in the order in which they began, which need not be that of their draws.
            if call.draws and call.draws.unordered:
                at = facts.get("drawn at", 0)
                streams = {name: state for name, state in streams.items() if at >= self._drawn_at.get(name, 0)}
                self._drawn_at |= dict.fromkeys(streams, at)
            self._scope.process.set_streams(streams)
            set_streams(call.looked, generators)
        self.context.repeat(facts.get("slots", ()), facts.get("deferred", ()))
        self.context.inherit(facts.get("inputs", {}), facts.get("wrote", {}))

    def admit(self) -> None:
        """A new call may be made only while the run can pay for it and record it."""
        self.context.check()
        if failure := self._attempt.journal.failure:
            raise self.context.halt(DurableStop(failure.problem, failure.message))
        require_funds(self.context)

    def keep(
        self,
        call: Call,
        drawn: dict[str, object] | None = None,
        call_scope: CallScope | None = None,
        seen: Seen | None = None,
    ) -> None:
        if self._session.interrupts.pending:  # the function may have swallowed it, and returned half an answer
            return
        if seen and seen.fault:
            return self.note_fault(seen.fault)
        with contained(self.note_fault):
            self._record(call, drawn, call_scope, seen)

    def _record(
        self, call: Call, drawn: dict[str, object] | None, call_scope: CallScope | None, seen: Seen | None
    ) -> None:
        facts: dict[str, Any] = {}
        if call.draws or drawn:
            self._note_streams(call, drawn or {}, facts)
        if call_scope and (call_scope.slots or call_scope.deferred):
            facts.update(slots=sorted(call_scope.slots), deferred=call_scope.deferred)
        if seen and (seen.inputs or seen.wrote):
            inputs = {key: token for key, token in seen.inputs.items() if subject_of(key) not in seen.wrote}
            facts.update(inputs=inputs, wrote=seen.wrote, root=self._attempt.archive.workspace)
        self.made += 1
        try:
            result = self._scope.dumps(self._saveable(call.value) if call.raised else call.value)
        except Unsaveable as error:
            return self.context.notes.add(
                f"calls to `{call.name}` are not recorded: {error}. Have it return plain data"
            )
        if not call.void:
            self.context.note_start()
            data = self._append((call.key, call.loose, time.time(), call.raised, result, facts))
            self.context.has_new_calls = True
            if current_scope.get():  # the call around it may yet fail, and be made again
                self._earlier[call.key] = data
        if not self.context.has_bar:
            self.context.progress("", self.made + self.replayed, None)
        return None

    def _saveable(self, error: BaseException) -> BaseException:
        """An HTTP error holds its connection, and is recorded without it."""
        with suppress(Unsaveable):
            self._scope.dumps(error)
            return error
        bare = type(error).__new__(type(error))
        bare.args = (str(error),)
        for name, value in vars(error).items():
            with suppress(Unsaveable):
                self._scope.dumps(value)
                vars(bare)[name] = value
        return bare

    def _note_streams(self, call: Call, drawn: dict[str, object], facts: dict[str, Any]) -> None:
        moved = {}
        if draws := call.draws:
            draws.note()
            if moved := draws.moved:
                facts["drew"] = {name: self._scope.fingerprint(draws.basis.get(name)) for name in moved}
                facts["drawn at"] = draws.at
        if moved or drawn:
            facts["states"] = self._scope.dumps((moved, drawn))

    def _doubt(self, held: Held) -> None:
        calls: list[Call] = held.trusting
        for call in calls:
            call.void = True
        void = [key for call in calls for key in (call.key, call.loose)]
        self._forget(void)
        self._append(("", "", time.time(), False, b"", {"restless": held.name, "void": void}))
        if replayed := next((call for call in calls if call.replayed), None):
            message = (
                f"`{held.name}` changed while calls to `{replayed.name}` were being replayed, so some answers may be "
                "stale. Run All: from now on each call looks at it."
            )
            raise self.context.halt(DurableStop(Problem.NOT_ALLOWED, message))

    def _forget(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._earlier.pop(key, None)

    def _append(self, entry: Entry) -> bytes:
        data = pickle.dumps(entry, 5)
        try:
            self._attempt.journal.log(self._step.log, data)
        except DurableStop as stop:
            raise self.context.halt(stop) from None
        return data
