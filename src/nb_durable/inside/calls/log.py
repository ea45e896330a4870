"""The recorded calls of one step: finding a call's earlier result, and keeping a new one."""

from __future__ import annotations

import os
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

from xxhash import xxh3_128_hexdigest

from nb_durable.errors import DurableStop
from nb_durable.faults import contained
from nb_durable.inputs import InputKey, Inputs, subject_of
from nb_durable.inside.calls.argument_cache import ArgumentCache
from nb_durable.inside.calls.call_input import CallInput, Mutability, set_generators
from nb_durable.inside.calls.draws import Draws
from nb_durable.inside.calls.entries import CallEntry, CallFacts, role_of
from nb_durable.inside.calls.reach import CallReach
from nb_durable.inside.calls.settings import CallSettings
from nb_durable.inside.calls.stretches import Stretch
from nb_durable.inside.context import CallContext
from nb_durable.inside.counter import CallScope, Slot, current_scope
from nb_durable.inside.spend import require_funds
from nb_durable.inside.value_traits import CONSTANT, name_of
from nb_durable.observe import ABSENT, Seen, file_begins_as
from nb_durable.runs.attempt import Attempt
from nb_durable.runs.model import Step
from nb_durable.state import Unrestorable, Unsaveable
from nb_durable.validity.check import Evidence, Present, first_difference


class Call:
    __slots__ = ("draws", "inputs", "key", "loose", "name", "ordered", "raised", "slot", "stretch", "value")

    slot: Slot

    def __init__(self, name: str) -> None:
        self.name = name
        self.key = self.loose = ""  # empty if it could not be identified
        self.inputs: dict[str, CallInput] = {}  # those that it could change
        self.draws: Draws | None = None  # where a stream is seeded
        self.stretch: Stretch | None = None
        self.raised = self.ordered = False
        self.value: Any = None

    def result(self) -> Any:
        if self.raised:
            raise self.value
        return self.value


def outside_inputs(attempt: Attempt, step: Step) -> Inputs | None:
    """What the step's recorded calls read outside the process. None: it has no recorded calls."""
    facts = [CallEntry.decode(data, attempt.archive.workspace).facts for data in attempt.journal.entries(step.log)]
    return {key: token for each in facts if each for key, token in each.inputs.items()} if facts else None


class CallLog:
    def __init__(self, context: CallContext) -> None:
        self.context, self._session, self._attempt = context, context.session, context.attempt
        self._scope, self._step, self._workspace = context.session.scope, context.step, self._attempt.archive.workspace
        self.made = self.replayed = 0
        self.owners: dict[Slot, set[str]] = {}  # the roles of the recorded calls inside which a number was taken
        self._keep = bool(self._step.keep)
        self._ttl = context.cell.options.ttl if context.cell.options else None
        self._versions: dict[str, dict[str, int]] = {}
        self._started_afresh: set[str] = set()
        self._drawn_at: dict[str, float] = {}
        self._earlier: dict[str, bytes] = {}
        self._passed: set[str] = set()  # batches
        self._came_up: set[tuple[str, str]] = set()  # the batch and key of unchecked calls that have come up again
        self.contained = contained(lambda fault: context.notes.add(f"calls were not recorded: {fault}"))
        log = weakref.proxy(self)  # a cycle would keep the calls' arguments and results after the cell
        self.arguments = ArgumentCache(
            context, lambda outcome: log._close_batch(outcome), lambda value: log._fingerprint(value), self._family
        )
        context.add_audit(self.arguments.audit)
        self._settings = CallSettings(self._scope)
        self.load()

    @property
    def _family(self) -> str:
        """Names the calls that share their view of a client."""
        return self._step.log

    def _fingerprint(self, value: object) -> str:
        return self._scope.fingerprint(value)

    def _recorded(self, call: Call, entry: CallEntry) -> None:
        """A new result is in the step's log."""

    def load(self) -> None:
        with self._session.observer.quiet():
            for data in self._attempt.journal.entries(self._step.log):
                key, loose, _, _, _, facts = CallEntry.decode(data, self._workspace)
                if key:
                    self._earlier[key] = data
                    if self._keep:
                        self._earlier[loose] = data
                    for slot in facts.slots if facts else ():
                        self.owners.setdefault(slot, set()).add(role_of(loose))
                elif facts:
                    self._apply(facts)

    def prepare(
        self,
        function: Callable[..., Any],
        args: Sequence[object],
        kwargs: Mapping[str, object],
        *,
        here: bool = True,
        draws: bool = True,
        stretch: Stretch | None = None,
    ) -> Call:
        """`here`: this thread or task will make it, not an executor. `draws`: what is drawn meanwhile is its doing."""
        call = Call(name_of(function))
        call.ordered, call.stretch = here and self.context.ordered, stretch
        with self.contained:
            self._identify(call, function, args, kwargs)
            if draws and self.context.in_own_thread and (now := self._scope.process.seeded_streams()):
                shared = None if call.ordered else self.context.shared_streams(now)
                call.draws = Draws(self._scope.process.seeded_streams, now, shared)
            return call
        call.inputs, call.key, call.loose = {}, "", ""
        call.slot = self.context.counter.take(f"unidentified {call.name}")
        return call

    def _identify(self, call: Call, function: Any, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        reach = CallReach(self._session.namespace)
        reach.add("", function)
        reach.found += reach.named_in([*args, *kwargs.values(), *[each.value for each in reach.found]])
        digest = self._digest(call, reach, argument=False)
        found = reach.found
        if not kwargs and CONSTANT.issuperset(map(type, args)):
            given = self._fingerprint(args)
        else:
            reach.parts, reach.found = [], []
            for name, value in (*((f"argument {n}", each) for n, each in enumerate(args, 1)), *sorted(kwargs.items())):
                reach.add(name, value)
            given = self._digest(call, reach, argument=True)
        reach.refuse_assignments()
        digest += self._settings.token(digest, [*found, *reach.found], reach.imports, ordered=call.ordered)
        versions = self._versions.setdefault(call.name, {})
        call.slot = what, number = self.context.counter.take(xxh3_128_hexdigest(f"{digest} {given}".encode()))
        call.key = f"{what} {number}"
        call.loose = f"{given[:20]} {number} {call.name} {versions.setdefault(digest, len(versions))}"

    def _digest(self, call: Call, reach: CallReach, *, argument: bool) -> str:
        parts = reach.parts
        for found in reach.found:
            cached = self.arguments.look(found, reach, call.stretch, ordered=call.ordered, argument=argument)
            parts += (found.name, cached.token)
            if cached.kind is not Mutability.FIXED:
                call.inputs[found.name] = cached
        return xxh3_128_hexdigest("\0".join(parts).encode())

    def recall(self, call: Call) -> bool:
        """Give the call its recorded result, if it has one that still holds."""
        data = self._earlier.get(call.key) or (self._earlier.get(call.loose) if self._keep else None)
        if data is not None:
            with self.contained:
                return self._replay(call, CallEntry.decode(data, self._workspace))
        return False

    def _replay(self, call: Call, entry: CallEntry) -> bool:
        if call.inputs:
            self.arguments.check()  # its key is right only if the calls that have executed changed nothing
        facts = entry.facts
        if facts and facts.batch and not self._follows_its_batch(entry.key, facts):
            return False
        if (facts or self._ttl is not None) and not self._holds(call, entry.at, facts or CallFacts()):
            return False
        try:
            value = self._scope.loads(entry.result)
        except Unrestorable as error:
            self.context.notes.add(f"a call to `{call.name}` was made again, as its record would not load ({error})")
            return False
        if facts:
            self._repeat(call, facts)
        if entry.key != call.key:  # kept, so it now stands for this version of the function
            self._append(entry._replace(key=call.key, facts=facts and replace(facts, batch="", after="")))
        call.value, call.raised = value, entry.raised
        self.replayed += 1
        return True

    def _follows_its_batch(self, key: str, facts: CallFacts) -> bool:
        """Whether the calls whose changes it may have seen have come up again. Threads and tasks have no order, so
        for their calls the same code over the same variables will do.
        """
        if facts.batch in self._passed:
            return True
        if facts.after and (facts.batch, facts.after) not in self._came_up and facts.execution != self._execution:
            return False
        self._came_up.add((facts.batch, key))
        return True

    @cached_property
    def _execution(self) -> str:
        variables = self.context.start.variables if self.context.start else {}
        return xxh3_128_hexdigest(repr((self.context.cell.digest, variables)).encode())

    def _holds(self, call: Call, at: float, facts: CallFacts) -> bool:
        """Its code and variables are in its key. The streams that it drew from, and its files, are left to check."""

        def stream_holds(key: InputKey, token: str) -> bool:
            return self._scope.fingerprint(call.draws.basis.get(key) if call.draws else None) == token

        evidence = Evidence("", at, 0, facts.drew | facts.inputs, facts.wrote, self._still_has)
        with self._session.observer.quiet():
            present = Present(self._session.files, "", self._ttl, stream_holds)
            return not first_difference(evidence, present, kept=self._keep)

    def _still_has(self, path: str, version: str) -> bool:
        """Once a file is found started afresh, the calls that are made again must not make it look whole."""
        if version != ABSENT and "/" in version and not file_begins_as(path, version):
            self._started_afresh.add(path)
        return version == ABSENT or (path not in self._started_afresh and os.path.exists(path))

    def _repeat(self, call: Call, facts: CallFacts) -> None:
        """Do what the call did besides returning."""
        if facts.states:
            streams, generators = cast(Any, self._scope.loads(facts.states))
            # Calls are replayed in the order in which they began, which need not be that of their draws.
            if call.draws and call.draws.unordered:
                at = facts.drawn_at
                streams = {name: state for name, state in streams.items() if at >= self._drawn_at.get(name, 0)}
                self._drawn_at |= dict.fromkeys(streams, at)
            self._scope.process.set_streams(streams)
            set_generators(call.inputs, generators)
        self.context.repeat(facts.slots, facts.deferred)
        self.context.inherit(facts.inputs, facts.wrote)

    def admit(self) -> None:
        """A new call may be made only while the run can pay for it and record it."""
        self.context.check()
        if self._session.rehearsal:
            self._session.rehearsal.stop("it would make a call that is not recorded")
        if failure := self._attempt.journal.failure:
            raise self.context.halt(DurableStop(failure.problem, failure.message))
        require_funds(self.context)

    def end(self, call: Call, call_scope: CallScope, seen: Seen, *, settled: bool) -> None:
        """After a try in this process: refuse it if it changed data, and record it if it is the call's result."""
        with self.contained:
            self._settings.after_call(ordered=call.ordered)
            drawn = self.arguments.exit(call.name, call.inputs) if call.inputs or self.arguments.is_batching else None
            if not (settled and not call_scope.stopped and self.record(call, seen, drawn, call_scope)):
                self.arguments.check()  # a later call could not name this one as the call before it

    def record(
        self, call: Call, seen: Seen | None, drawn: dict[str, object] | None = None, call_scope: CallScope | None = None
    ) -> bool:
        """Returns whether it was recorded. A call that was made in another process has no scope."""
        if self._session.interrupts.pending:  # the function may have swallowed it, and returned half a result
            return False
        if seen and seen.fault:
            self.context.notes.add(f"calls were not recorded: {seen.fault}")
            return False
        self.made += 1
        try:
            result = self._scope.dumps(self._saveable(call.value) if call.raised else call.value)
        except Unsaveable as error:
            self.context.notes.add(f"calls to `{call.name}` are not recorded: {error}. Have it return plain data")
            return False
        if not call.key:
            return False
        facts = None
        if call.draws or drawn or self.arguments.is_batching or (seen and (seen.inputs or seen.wrote)):
            facts = self._facts(call, seen, drawn or {}, made_here=call_scope is not None)
        if call_scope and (call_scope.slots or call_scope.deferred):
            facts = replace(facts or CallFacts(), slots=sorted(call_scope.slots), deferred=call_scope.deferred)
        self.context.note_new_call()
        data = self._append(entry := CallEntry(call.key, call.loose, time.time(), call.raised, result, facts))
        self._recorded(call, entry)
        if current_scope.get():  # the call around it may yet fail, and be made again
            self._earlier[call.key] = data
        if not self.context.has_bar:
            self.context.progress("", self.made + self.replayed, None)
        return True

    def _facts(self, call: Call, seen: Seen | None, drawn: dict[str, object], *, made_here: bool) -> CallFacts:
        facts, moved = CallFacts(), {}
        if made_here and not current_scope.get():
            facts.batch, facts.after = self.arguments.add_to_batch(call.key, call.loose, call.value)
            facts.execution = self._execution if facts.batch and not call.ordered else ""
        if draws := call.draws:
            draws.note()
            moved, facts.drawn_at = draws.moved, draws.at
            facts.drew = {InputKey(name): self._scope.fingerprint(draws.basis.get(name)) for name in moved}
        if moved or drawn:
            facts.states = self._scope.dumps((moved, drawn))
        if seen and (seen.inputs or seen.wrote):
            facts.inputs = {key: token for key, token in seen.inputs.items() if subject_of(key) not in seen.wrote}
            facts.wrote, facts.root = seen.wrote, self._workspace
        return facts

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

    def _close_batch(self, outcome: CallFacts) -> None:
        self._apply(outcome)
        self._append(CallEntry.about_others(outcome))

    def _apply(self, outcome: CallFacts) -> None:
        self._passed.add(outcome.passed)
        for key in outcome.void:
            self._earlier.pop(key, None)

    def _append(self, entry: CallEntry, log: str = "") -> bytes:
        data = entry.encode()
        try:
            self._attempt.journal.log(log or self._step.log, data)
        except DurableStop as stop:
            raise self.context.halt(stop) from None
        return data
