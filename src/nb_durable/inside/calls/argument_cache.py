"""The values that recorded calls use, fingerprinted before a call to identify it and after it to catch a change.

For a large value that could cost more than the calls. Both fingerprints are spared only while the value is isolated:
`stretches` has proved that nothing but recorded calls can change it. A replay runs no code, so it needs no check.
Calls that execute are checked together, as a `Batch`.
"""

from __future__ import annotations

import ast
import sys
import threading
import time
import uuid
from collections.abc import Callable

from nb_durable.errors import DurableError, DurableStop, Refusal
from nb_durable.inside.calls.call_input import CallInput, Mutability, quick_hash_of
from nb_durable.inside.calls.entries import CallFacts
from nb_durable.inside.calls.reach import CallReach, Found, assigns, own_fields
from nb_durable.inside.calls.references import References
from nb_durable.inside.calls.stretches import Stretch, cell_frame
from nb_durable.inside.context import CallContext
from nb_durable.inside.counter import current_scope
from nb_durable.inside.value_traits import CONSTANT, generator_accessors, keeps_only_bookkeeping

_LARGE = 0.0002  # seconds for one fingerprint
_LOOKS_BEFORE_PROOF = 2  # a proof costs several fingerprints, so one or two calls do without
_SHARE, _ALLOWANCE = 0.02, 0.5  # of the cell's time, and seconds more, for checking batches
_MOST_CACHED = 64
# By run and log: the fingerprint that its calls gave a client, and the one that it had before.
_aliases: dict[tuple[str, str], dict[str, str]] = {}


class Batch:
    """The calls that have executed since the isolated values were last checked.

    Each is recorded at once, with the key of the one before. Until the batch has passed, which after a crash is never,
    a call replays only where the one before it came up too, as it may have seen a change that that one made.
    """

    def __init__(self) -> None:
        self.name = uuid.uuid4().hex[:16]
        self.keys: list[str] = []
        self.loose_keys: list[str] = []
        self.is_logged = self.passed = False


class ArgumentCache:
    """Lives for one execution of a cell. `report` is given the outcome of each batch, for the log."""

    def __init__(
        self, context: CallContext, report: Callable[[CallFacts], None], fingerprint: Callable[[object], str], log: str
    ) -> None:
        self._context, self._report, self._namespace = context, report, context.session.namespace
        self._fingerprint = fingerprint
        self._aliases = _aliases.setdefault((context.attempt.run.id, log), {})
        self._statements = ast.parse(context.cell.python).body
        self._cached: dict[int, CallInput] = {}
        self._stretch: Stretch | None = None
        self._isolated: dict[CallInput, References] = {}  # in that stretch, each with its parts
        self._batch: Batch | None = None
        self._began, self._spent = time.perf_counter(), 0.0
        self._function = ""  # the last that was called
        self._refused = False
        self._lock = threading.RLock()

    def look(
        self, found: Found, reach: CallReach, in_map: Stretch | None, *, ordered: bool, argument: bool
    ) -> CallInput:
        """Before a call."""
        cached = self._cached.get(id(found.value))
        if cached and cached.kind is Mutability.FIXED:
            return cached
        with self._lock:
            if cached is None or cached.opened != found.opened:
                cached = CallInput(found)
                self._refresh(cached)
                if not argument or cached.cost > _LARGE or cached.kind not in (Mutability.FIXED, Mutability.DATA):
                    self._remember(cached)
            elif cached.kind is Mutability.STREAM:
                if ordered:
                    self._refresh(cached)
            elif cached.cost > _LARGE or cached in self._isolated:
                # Nothing is proved about the code of a recorded function, so a call inside one is in no stretch.
                stretch = None if current_scope.get() else in_map or self._statement()
                self._look_unless_isolated(cached, stretch, argument, found.name.partition(".")[0] in reach.written)
            else:
                self._refresh(cached)
            if cached.kind is Mutability.MODEL and not reach.attributes <= cached.named:
                cached.named |= reach.attributes
                cached.model_data = self._model_data(cached)
        return cached

    def _look_unless_isolated(
        self, cached: CallInput, stretch: Stretch | None, argument: bool, is_written: bool
    ) -> None:
        """`is_written`: the function is seen to write to it, so there is no waiting for a batch."""
        if stretch is None and cached in self._isolated:
            self._check()
        elif stretch and stretch is not self._stretch:
            self.end_stretch()
            self._stretch = stretch
        if cached in self._isolated:
            return
        self._refresh(cached)
        if stretch and cached.cost > _LARGE and not is_written:
            cached.stretch, cached.looks = stretch, cached.looks + 1 if cached.stretch is stretch else 1
            if cached.looks == _LOOKS_BEFORE_PROOF:
                with self._context.session.observer.quiet():
                    parts = References(self._namespace, [cached.value])
                    if stretch.isolates(cached.value, parts, argument=argument):
                        self._isolated[cached] = parts

    def _statement(self) -> Stretch | None:
        """The stretch of the top-level statement that is executing, with any others on its line."""
        line = frame.f_lineno if (frame := cell_frame(self._context)) else 0
        found = [each for each in self._statements if each.lineno <= (line or 0) <= (each.end_lineno or 0)]
        if not found:
            return None
        return self._stretch if self._stretch and self._stretch.statements == found else Stretch(self._context, found)

    def _has_other_code_run(self) -> bool:
        """Since the stretch began, and apart from its own."""
        if not (self._stretch and self._stretch.statements):
            return False
        if now := self._statement():
            return now is not self._stretch
        last = self._stretch.statements[-1]
        return last is not self._statements[-1] or isinstance(last, ast.Assign)  # its target is not in the stretch

    @property
    def is_batching(self) -> bool:
        return self._stretch is not None

    def enter(self, inputs: dict[str, CallInput]) -> None:
        with self._lock:
            for cached in inputs.values():
                cached.calls_under_way += 1

    def exit(self, function: str, inputs: dict[str, CallInput]) -> dict[str, object]:
        """After a call: the state of each generator that it drew from. Refuses a call that changed data."""
        drawn, changed = {}, None
        with self._lock:
            self._function = function
            if self._isolated and not self._batch:
                self._batch = Batch()
            for cached in inputs.values():
                cached.calls_under_way -= 1
            for name, cached in inputs.items():
                can_wait = cached in self._isolated and not (cached.changed_by_calls or current_scope.get())
                if can_wait or (cached.calls_under_way and cached.kind is Mutability.SERVICE):
                    continue
                if accessors := generator_accessors(type(cached.value)):
                    if self._take(cached) != cached.fingerprint:
                        drawn[name] = accessors[0](cached.value)
                elif self._was_data_changed(cached):
                    changed = name
            if changed:
                self.end_stretch()
                raise self._refuse(assigns(function, changed))
        return drawn

    def add_to_batch(self, key: str, loose: str, result: object) -> tuple[str, str]:
        """A call has executed. Returns its batch and the key of the call before it, or nothing if it has passed."""
        with self._lock:
            if not self._isolated:
                return "", ""
            batch = self._batch = self._batch or Batch()
            after = batch.keys[-1] if batch.keys else ""
            batch.keys.append(key)
            batch.loose_keys.append(loose)
            cost = sum(cached.cost for cached in self._isolated)
            if self._spent + cost < _ALLOWANCE + _SHARE * (time.perf_counter() - self._began):
                self._spent += cost
                self._check()
            if type(result) not in CONSTANT:
                given = References(self._namespace, [result])
                if exposed := [cached for cached, parts in self._isolated.items() if parts.overlaps(given)]:
                    self._check()
                    for cached in exposed:
                        self._isolated.pop(cached, None)
            batch.is_logged = True
            return ("", "") if batch.passed else (batch.name, after)

    def check(self) -> None:
        """Check the batch now, if there is one."""
        if self.is_batching:
            with self._lock:
                if self._batch:
                    self._check()

    def end_stretch(self) -> None:
        with self._lock:
            self.check()
            self._stretch, self._isolated = None, {}

    def audit(self) -> None:
        """Check the batch, and let go of the user's values."""
        with self._lock:
            self.end_stretch()
            self._cached = {place: cached for place, cached in self._cached.items() if cached.calls_under_way}

    def _check(self) -> None:
        batch, isolated = self._batch or Batch(), self._isolated
        self._batch, self._isolated = None, {}  # nothing stays isolated unless the check passes
        if self._has_other_code_run():
            # That code is free to change the values. If they have changed, the batch neither passes nor fails.
            if any(self._take(cached) != cached.fingerprint for cached in isolated):
                return
            isolated = {}
        elif changed := [cached.name for cached in isolated if self._was_data_changed(cached)]:
            self._report(CallFacts(void=[*batch.keys, *batch.loose_keys]))
            raise self._refuse(assigns(self._function, changed[0]))
        self._isolated, batch.passed = isolated, True
        if batch.is_logged:
            self._report(CallFacts(passed=batch.name))

    def _refuse(self, error: DurableError) -> Refusal:
        """A loop that swallows this would pay for every call, and get no result from any."""
        if self._refused:
            return self._context.halt(DurableStop(error.problem, error.message))
        self._refused = True
        return error

    def _refresh(self, cached: CallInput) -> None:
        """Take in what the cell has done to it."""
        if cached.calls_under_way and cached.kind is Mutability.SERVICE:
            return  # it is in the middle of changing itself
        if (now := self._take(cached)) == cached.fingerprint:
            return
        if cached.kind is Mutability.MODEL:
            before, cached.model_data = cached.model_data, self._model_data(cached)
            if cached.calls_under_way and before == cached.model_data:
                return
        cached.fingerprint = now
        cached.token = self._aliases.get(now, now) if cached.kind in (Mutability.SERVICE, Mutability.MODEL) else now

    def _was_data_changed(self, cached: CallInput) -> bool:
        """Take in what calls have done to it. A service keeps its token, so that later calls keep their keys."""
        if (now := self._take(cached)) == cached.fingerprint:
            return False
        before = cached.model_data
        if cached.kind is Mutability.MODEL:
            cached.model_data = self._model_data(cached)
        if cached.kind is Mutability.DATA or cached.model_data != before:
            cached.token = cached.fingerprint = now
            return True
        self._aliases.pop(cached.fingerprint, None)
        self._aliases[now], cached.fingerprint = cached.token, now
        cached.changed_by_calls = cached.kind is Mutability.SERVICE
        if not keeps_only_bookkeeping(cached.value):
            self._context.notes.add(f"a call changed `{cached.name}`, which it will not do when it is replayed")
        return False

    def _take(self, cached: CallInput) -> str:
        """Its fingerprint now."""
        began = time.thread_time()
        value = own_fields(cached.value) if cached.opened else cached.value
        quick_hash = quick_hash_of(value)
        if not quick_hash or quick_hash != cached.quick_hash:
            with self._context.session.observer.quiet():
                cached.latest = self._fingerprint(value)
        cached.quick_hash, cached.cost = quick_hash, time.thread_time() - began
        return cached.latest

    def _model_data(self, cached: CallInput) -> str:
        """The fingerprint of a model's arrays, and of the attributes that the user's functions name."""
        with self._context.session.observer.quiet():
            arrays = sorted(map(self._fingerprint, References(self._namespace, [cached.value]).arrays))
            named = [vars(layer).get(name) for layer in cached.value.modules() for name in sorted(cached.named)]
            return self._fingerprint((arrays, named))

    def _remember(self, cached: CallInput) -> None:
        """Values that the cell has let go of must not pile up here."""
        for old in list(self._cached.values()):
            is_spare = len(self._cached) > _MOST_CACHED or sys.getrefcount(old.value) <= 2
            if is_spare and not (old.calls_under_way or old in self._isolated):
                del self._cached[id(old.value)]
        self._cached[id(cached.value)] = cached
