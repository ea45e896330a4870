"""The declared writes of one execution of a step: their keys, and those that wait for the body's end."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from nb_durable.errors import DurableError, Problem
from nb_durable.faults import contained
from nb_durable.inside.calls.log import CallLog
from nb_durable.inside.context import CallContext
from nb_durable.inside.counter import Slot, scopes
from nb_durable.inside.value_traits import name_of
from nb_durable.inside.writes import keys
from nb_durable.inside.writes.deferred_payload import DeferredPayloads, is_live
from nb_durable.inside.writes.expected import ExpectedWrites
from nb_durable.inside.writes.sending import Declaration, Sending
from nb_durable.runs.recording import Deferred
from nb_durable.secrets.keyring import keyring
from nb_durable.secrets.known import known

_UNCHANGING = (str, bytes, int, float)
_ALIASES = "write-aliases"  # the run's log of what writes made of their arguments: its digest, and the spelling before
_LEFT_OUT = "write-secrets"  # its log of the values that keys leave out: a key, and their digests by name


class Outbox:
    def __init__(self, context: CallContext) -> None:
        assert context.start
        self.context, self.start, self.step, self.scope = context, context.start, context.step, context.session.scope
        self._expected = ExpectedWrites(context, context.start)
        self._payloads = DeferredPayloads(self.scope)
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
        by_state: set[type] = set()  # the classes of libraries' objects that have no spelling as data
        spelt = [(value, self._known_as(value, left_out, by_state)) for value in values]
        text = keys.text_of(name, (spelling for _, spelling in spelt))
        slot = context.counter.take(
            keys.digest(text.encode()), self._is_reserved if self._expected.same_basis else None
        )
        key = context.attempt.journal.digest(keys.key_material(context.cell.key, slot))[:32]
        context.counter.claim([(key, 0)])
        if left_out:
            key = self._told_apart(name, key, left_out)
        if by_state and key not in self.step.writes and self._expected.predates_format(name):
            advice = "This release knows a library's object by another fingerprint. Check whether this write is new."
            raise self._expected.refuse(f"has sent `{name}` before, under an earlier release", advice)
        sending = Sending(context, self._expected, declaration, key, slot, partial(self._note_aliases, spelt))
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
            raise self._expected.refuse(f"has sent `{function}` before, with another value of ${min(secrets)}", advice)
        self.context.counter.claim([(other, 0)])
        return other

    def _spell(self, value: object, left_out: dict[str, str], by_state: set[type]) -> str:
        def is_client(part: object) -> bool:
            by_state.add(type(part))
            return is_live(self.scope, part)

        with self.context.session.observer.quiet():
            return keys.spell(value, is_client, partial(self.scope.fingerprint, exact=True), left_out)

    def _known_as(self, value: object, left_out: dict[str, str], by_state: set[type]) -> str:
        text = self._spell(value, left_out, by_state)
        if isinstance(value, _UNCHANGING):
            return text
        self._given.add(digest := keys.digest(text.encode()))
        return self._aliases.get(digest, text)

    def _note_aliases(self, spelt: list[tuple[object, str]]) -> None:
        """What a write did to its own arguments, such as counting in `self`, does not make a later one another.

        That holds in any step and attempt: a record brings the change back, and a write that is spared does not.
        """
        for value, before in spelt:
            if not isinstance(value, _UNCHANGING):
                after = ""
                with contained(self.context.notes.add), suppress(DurableError):
                    after = keys.digest(self._spell(value, {}, set()).encode())
                # A value that has had a meaning keeps it, or the key of an earlier write would change.
                if after and after not in self._aliases and after not in self._given:
                    self._aliases[after] = before
                    self.context.attempt.journal.log(_ALIASES, json.dumps([after, before]).encode())

    def _is_reserved(self, slot: Slot) -> bool:
        """Whether a recorded call that is yet to be replayed sent the write with this number."""
        owners = self.context.part(CallLog).owners.get(slot)
        return bool(owners) and all(call_scope.key not in (owners or ()) for call_scope in scopes())

    def defer(self, declaration: Declaration, args: Any, kwargs: Any) -> None:
        sending = self.prepare(declaration, args, kwargs)
        payload = self._payloads.pack(sending.name, declaration, args, kwargs)
        self.context.defer([Deferred(sending.key, sending.name, payload, sending.likeness)])

    def vet_deferred(self) -> None:
        """Before the step settles. By now every write has come up, in whatever order."""
        self._payloads.verify()
        for key, name, _, likeness in self.context.deferred:
            if key not in self.step.writes and (earlier := self._expected.overtaken() or self._expected.twin(likeness)):
                raise self._expected.refuse_other(name, earlier)

    def deferred(self) -> Iterator[tuple[Declaration, Sending, Any, Any]]:
        for key, _, payload, likeness in self.context.deferred:
            declaration, args, kwargs = self._payloads.unpack(payload)
            sending = Sending(self.context, self._expected, declaration, key)
            sending.likeness = likeness
            yield declaration, sending, args, kwargs

    def summary(self, *, finished: bool) -> list[str]:
        return self._expected.summary(finished=finished)
