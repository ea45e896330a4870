"""The recorded calls of one step: finding a call's earlier result, and keeping a new one."""

from __future__ import annotations

import os
import pickle
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from nb_durable.engine.frame import Frame, Nest, current_nest
from nb_durable.engine.reach import Held, Reach, set_streams
from nb_durable.engine.recording import rebased
from nb_durable.engine.spend import require_funds
from nb_durable.errors import DurableError, DurableStop
from nb_durable.observe import ABSENT, Seen
from nb_durable.state import Unrestorable, Unsaveable

# A log entry: the call's key, the function's digest, when, whether it raised, its result, and the rarer facts.
Entry = tuple[bytes, bytes, float, bool, bytes, dict[str, Any]]


class Call:
    __slots__ = ("digest", "held", "key", "name", "raised", "slot", "streams", "value")

    def __init__(
        self, log: CallLog, name: str, reach: tuple[bytes, list[Held]], given: tuple[bytes, list[Held]]
    ) -> None:
        self.name, self.digest, self.held = name, reach[0], reach[1] + given[1]
        self.slot = log.frame.slots.take((reach[0] + given[0]).hex())
        self.key = b"%s %d %s" % (given[0], self.slot[1], name.encode())
        self.streams: dict[str, object] = {}
        self.raised = False
        self.value: Any = None

    def result(self) -> Any:
        if self.raised:
            raise self.value
        return self.value


class CallLog:
    def __init__(self, frame: Frame) -> None:
        self.frame, self._runtime, self._attempt = frame, frame.runtime, frame.attempt
        self._scope, self._step = frame.runtime.scope, frame.step
        self.reach = Reach(self._scope, frame.runtime.namespace)
        self.made = self.replayed = 0
        self._unsaved: set[str] = set()
        ttl = frame.visit.options.ttl if frame.visit else None
        oldest = time.time() - ttl if ttl is not None else 0
        self._keep = self._step.keep
        self._earlier: dict[bytes, bytes] = {}
        with self._runtime.observer.quiet():
            for data in self._attempt.journal.entries(self._step.log):
                key, digest, at = pickle.loads(data)[:3]
                if not key:  # the function turned out to change a variable
                    self._earlier = {k: v for k, v in self._earlier.items() if not k.endswith(digest)}
                elif at >= oldest:
                    self._earlier[key if self._keep else key + digest] = data

    def prepare(
        self,
        function: Callable[..., Any],
        args: Sequence[object],
        kwargs: Mapping[str, object],
        reach: tuple[bytes, list[Held]] | None = None,
    ) -> Call:
        name = getattr(function, "__qualname__", None) or type(function).__name__
        call = Call(self, name, reach or self.reach.of_function(function), self.reach.of_arguments(args, kwargs))
        # Only calls that come in a fixed order can share a seeded stream.
        if (streams := self._scope.process.seeded_streams()) and self.frame.ordered:
            call.streams = streams
        return call

    def recall(self, call: Call) -> bool:
        """Answer the call from its record, if it has one that holds."""
        data = self._earlier.get(call.key if self._keep else call.key + call.digest)
        if data is None:
            return False
        entry: Entry = pickle.loads(data)
        facts = entry[5] and rebased(entry[5], self._attempt.archive.workspace)
        if facts and not (self._keep or self._holds(call, facts)):
            return False
        try:
            call.value, call.raised = self._scope.loads(entry[4]), entry[3]
        except Unrestorable:
            return False
        if facts:
            self._repeat(call, facts)
        if entry[1] != call.digest:  # kept, so it now stands for this version of the function
            self._append((call.key, call.digest, *entry[2:]))
        self.replayed += 1
        return True

    def _holds(self, call: Call, facts: dict[str, Any]) -> bool:
        with self._runtime.observer.quiet():
            drew = facts.get("drew", {})
            return (
                all(self._scope.fingerprint(call.streams.get(name)) == token for name, token in drew.items())
                and not self._runtime.ledger.changed(facts.get("inputs", {}), 0)
                and all(version == ABSENT or os.path.exists(path) for path, version in facts.get("wrote", {}).items())
            )

    def _repeat(self, call: Call, facts: dict[str, Any]) -> None:
        """Do what the call did besides returning."""
        if "states" in facts:
            streams, generators = cast(Any, self._scope.loads(facts["states"]))
            self._scope.process.set_streams(streams)
            set_streams(call.held, generators)
        self.frame.slots.claim(slots := facts.get("slots", ()))
        if outer := current_nest.get():
            outer.slots += slots
        self.frame.defer(facts.get("deferred", ()))
        self.frame.inherit(facts.get("inputs", {}), facts.get("wrote", {}))

    def admit(self) -> None:
        """A new call may be made only while the run can pay for it and record it."""
        self.frame.check()
        require_funds(self.frame)

    def abandon(self, call: Call) -> None:
        self.frame.slots.release([call.slot])

    def keep(self, call: Call, nest: Nest | None = None, seen: Seen | None = None) -> None:
        facts: dict[str, Any] = {}
        generators = self.audit(call.name, call.digest, call.held) if call.held else {}
        if call.streams or generators:
            self._note_streams(call, generators, facts)
        if nest and (nest.slots or nest.deferred):
            facts.update(slots=nest.slots, deferred=nest.deferred)
        if seen and (seen.inputs or seen.wrote):
            inputs = {key: token for key, token in seen.inputs.items() if key.partition(":")[2] not in seen.wrote}
            facts.update(inputs=inputs, wrote=seen.wrote, root=self._attempt.archive.workspace)
        self.made += 1
        try:
            result = self._scope.dumps(call.value)
        except Unsaveable as error:
            if call.name not in self._unsaved:
                self._unsaved.add(call.name)
                self.frame.notes.append(f"calls to `{call.name}` are not recorded: {error}")
            return
        self._append((call.key, call.digest, time.time(), call.raised, result, facts))

    def audit(self, name: str, digest: bytes, held: list[Held], *, fully: bool = False) -> dict[str, object]:
        try:
            return self.reach.streams_drawn(name, held, fully=fully)
        except DurableError:
            self._append((b"", digest, time.time(), False, b"", {}))  # else its earlier calls would replay in silence
            raise

    def _note_streams(self, call: Call, generators: dict[str, object], facts: dict[str, Any]) -> None:
        fingerprint, now = self._scope.fingerprint, self._scope.process.seeded_streams()
        moved = {name: now[name] for name, state in call.streams.items() if state != now.get(name, state)}
        if moved or generators:
            facts["drew"] = {name: fingerprint(call.streams[name]) for name in moved}
            facts["states"] = self._scope.dumps((moved, generators))

    def _append(self, entry: Entry) -> None:
        try:
            self._attempt.journal.log(self._step.log, pickle.dumps(entry, 5))
        except DurableStop as stop:
            self.frame.stop = stop
            raise
        if not self.frame.has_bar:
            self.frame.progress("", self.made + self.replayed, None)
