"""The declared writes of one execution of a step: their keys, and those that wait for the body's end."""

from __future__ import annotations

import json
import os
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

from nb_durable.errors import DurableError, DurableStop, Problem, Refusal
from nb_durable.inside.calls.log import CallLog
from nb_durable.inside.context import CallContext
from nb_durable.inside.counter import Slot, scopes
from nb_durable.inside.value_traits import name_of
from nb_durable.inside.writes import keys
from nb_durable.inside.writes.deferred_payload import DeferredPayloads, is_live
from nb_durable.inside.writes.expected import Expected
from nb_durable.inside.writes.sending import Declaration, Sending
from nb_durable.runs.model import Write
from nb_durable.secrets.keyring import keyring
from nb_durable.secrets.known import known
from nb_durable.units import age

_UNCHANGING = (str, bytes, int, float)
_ALIASES = "write-aliases"  # the run's log of what writes made of their arguments: its digest, and the spelling before
_LEFT_OUT = "write-secrets"  # its log of the values that keys leave out: a key, and their digests by name


class Outbox:
    def __init__(self, context: CallContext) -> None:
        assert context.start
        self.context, self.start, self.step, self.scope = context, context.start, context.step, context.session.scope
        self.expected = Expected(context, context.start)
        self.spared: list[Write] = []  # not sent again
        self._parcels = DeferredPayloads(self.scope)
        self._given: set[str] = set()  # the digests of the arguments so far
        with context.session.observer.quiet():
            self._aliases: dict[str, str] = dict(map(json.loads, context.attempt.journal.entries(_ALIASES)))
            self._left_out: dict[str, dict[str, str]] = dict(
                map(json.loads, context.attempt.journal.entries(_LEFT_OUT))
            )

    def prepare(self, declaration: Declaration, args: Any, kwargs: Any) -> Sending:
        context, name = self.context, name_of(declaration.function)
        context.check()
        if any(call_scope.over or call_scope.context is not context for call_scope in scopes()):
            raise DurableError(
                Problem.NOT_ALLOWED, f"`{name}` is not sent from a call that timed out or outlived its cell."
            )
        values = keys.arguments_of(declaration.function, declaration.key, args, kwargs)
        left_out: dict[str, str] = {}
        spelt = [(value, self._known_as(value, left_out)) for value in values]
        text = keys.text_of(name, (spelling for _, spelling in spelt))
        slot = context.counter.take(keys.digest(text.encode()), self._is_reserved if self.expected.same_basis else None)
        key = context.attempt.journal.digest(keys.key_material(context.cell.key, slot))[:32]
        context.counter.claim([(key, 0)])
        if left_out:
            key = self._told_apart(name, key, left_out)
        sending = Sending(self, declaration, key, slot, spelt)
        # The writes inside a write need not come up again: a lookup may find the outer one.
        sending.ordered = context.ordered and not any(call_scope.key in self.step.writes for call_scope in scopes())
        if masked := keys.likeness(text, drawn=not sending.ordered and context.has_drawn()):
            sending.likeness = context.attempt.journal.digest(masked.encode())[:16]
        return sending

    def _told_apart(self, function: str, key: str, left_out: dict[str, str]) -> str:
        """A key leaves out whatever sounds like a secret, but only a rotated credential makes no other write."""
        journal = self.context.attempt.journal
        digests = {name: journal.digest(os.fsencode(text)) for name, text in sorted(left_out.items())}
        if key not in self.step.writes:
            self._left_out[key] = digests
            journal.log(_LEFT_OUT, json.dumps([key, digests]).encode())
        before = self._left_out.get(key, digests)
        changed = {
            name: digest
            for name, digest in digests.items()
            if before.get(name, digest) != digest and not keyring().is_credential(name)
        }
        if not changed:
            return key
        other = journal.digest(json.dumps([key, changed]).encode())[:32]
        if (secrets := changed.keys() & known.secrets()) and not (other in self.step.writes or self.start.may_repeat):
            advice = "Check whether that makes it another write. If not, set the old value for this run."
            raise self.refuse(f"has sent `{function}` before, with another value of ${min(secrets)}", advice)
        self.context.counter.claim([(other, 0)])
        return other

    def _spell(self, value: object, left_out: dict[str, str] | None = None) -> str:
        with self.context.session.observer.quiet():
            return keys.spell(value, lambda part: is_live(self.scope, part), self.scope.fingerprint, left_out)

    def _known_as(self, value: object, left_out: dict[str, str]) -> str:
        text = self._spell(value, left_out)
        if isinstance(value, _UNCHANGING):
            return text
        self._given.add(digest := keys.digest(text.encode()))
        return self._aliases.get(digest, text)

    def excuse(self, spelt: list[tuple[object, str]]) -> None:
        """What a write did to its own arguments, such as counting in `self`, does not make a later one another.

        That holds in any step and attempt: a record brings the change back, and a write that is spared does not.
        """
        for value, before in spelt:
            if not isinstance(value, _UNCHANGING):
                try:
                    after = keys.digest(self._spell(value).encode())
                except DurableError:
                    continue
                # A value that has had a meaning keeps it, or the key of an earlier write would change.
                if after not in self._aliases and after not in self._given:
                    self._aliases[after] = before
                    self.context.attempt.journal.log(_ALIASES, json.dumps([after, before]).encode())

    def _is_reserved(self, slot: Slot) -> bool:
        """Whether a recorded call that is yet to be replayed sent the write with this number."""
        owners = self.context.part(CallLog).owners.get(slot)
        return bool(owners) and all(call_scope.key not in (owners or ()) for call_scope in scopes())

    def defer(self, declaration: Declaration, args: Any, kwargs: Any) -> None:
        sending = self.prepare(declaration, args, kwargs)
        parcel = self._parcels.pack(sending.name, declaration, args, kwargs)
        self.context.defer([[sending.key, sending.name, parcel, sending.likeness]])

    def vet_deferred(self) -> None:
        """Before the step settles. By now every write has come up, in whatever order."""
        self._parcels.verify()
        for key, name, _, likeness in self.context.deferred:
            if key not in self.step.writes and (earlier := self.expected.overtaken() or self.expected.twin(likeness)):
                raise self.refuse_other(name, earlier)

    def deferred(self) -> Iterator[tuple[Declaration, Sending, Any, Any]]:
        for key, _, parcel, likeness in self.context.deferred:
            declaration, args, kwargs = self._parcels.unpack(parcel)
            sending = Sending(self, declaration, key, None, [])
            sending.likeness = likeness
            yield declaration, sending, args, kwargs

    def refuse_other(self, name: str, earlier: Write) -> Refusal:
        other = (
            "with other arguments than"
            if name == earlier.intent.function
            else f"in place of `{earlier.intent.function}`, sent"
        )
        advice = "If they hold a time or a random value, give the write a `key=` that does not."
        return self.refuse(f"is unchanged, but calls `{name}` {other} {age(time.time() - earlier.at)} ago", advice)

    def refuse(self, what: str, advice: str) -> Refusal:
        name = self.context.cell.key
        message = f'step "{name}" {what}.\n{advice} To send it, run `%durable allow-repeat-writes {name}`'
        ending = ", or pass `--allow-repeat-writes` to nb-durable." if self.context.session.headless else "."
        return self.context.halt(DurableStop(Problem.UNCONFIRMED_WRITE, message + ending))

    def summary(self, *, finished: bool) -> list[str]:
        counts, lines = Counter(write.intent.function for write in self.spared), []
        for name, last in {write.intent.function: write for write in self.spared}.items():
            sent = f"{counts[name]:,} writes, the last sent" if counts[name] > 1 else "sent"
            lines.append(f"`{name}` not sent again ({sent} {age(time.time() - last.at)} ago)")
        if finished and (missing := self.expected.missing()):
            lines.append(f"{len(missing):,} of its earlier writes did not come up again")
        return lines
