"""`shared=True`: equal calls have one answer, across the cells and runs of a notebook.

Each run keeps the answers that it has used in a log of its own. One that it lacks is looked for in the notebook's other
runs, and copied, so it outlives them. Nothing in an answer may be keyed by its run.
"""

from __future__ import annotations

import hashlib
import os
import threading
import weakref
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

from nb_durable.errors import Refusal
from nb_durable.inputs import InputKey, InputKind, kind_of, subject_of
from nb_durable.inside.calls.entries import CallEntry, CallFacts
from nb_durable.inside.calls.log import Call, CallLog
from nb_durable.inside.calls.policy import Policy
from nb_durable.inside.context import CallContext
from nb_durable.inside.counter import CallScope
from nb_durable.journal import Reader
from nb_durable.observe import Seen, current
from nb_durable.runs.archive import SHARED_CALLS
from nb_durable.runs.attempt import Attempt
from nb_durable.secrets.keyring import keyring
from nb_durable.secrets.known import Secret, known
from nb_durable.state.values import masks


class _Answers:
    """By what was called with what, oldest first. A call has several if files that it read have changed."""

    def __init__(self) -> None:
        self.by_call: dict[str, list[CallEntry]] = defaultdict(list)

    def read(self, reader: Reader, workspace: str) -> _Answers:
        for data in reader.entries(SHARED_CALLS):
            entry = CallEntry.decode(data, workspace)
            self.by_call[entry.key].append(entry)
        return self


# By attempt: the answers of its own run, and of each other run with the size at which that was read.
_known: weakref.WeakKeyDictionary[Attempt, dict[str, tuple[int, _Answers]]] = weakref.WeakKeyDictionary()


class SharedCallLog(CallLog):
    def __init__(self, context: CallContext) -> None:
        self._secrets: set[Secret] = set()  # those that fingerprints have met, and so know only by name
        self._under_way: set[str] = set()
        self._lock = threading.RLock()
        self._has_looked_around = False
        super().__init__(context)
        self._runs = _known.setdefault(self._attempt, {})
        if (run := self._attempt.run.id) not in self._runs:
            with self._session.observer.quiet():
                self._runs[run] = 0, _Answers().read(self._attempt.journal, self._workspace)
        self._own = self._runs[run][1].by_call

    @property
    def _family(self) -> str:
        return SHARED_CALLS

    def _fingerprint(self, value: object) -> str:
        with masks.instead(masks.by_name(self._secrets)):
            return super()._fingerprint(value)

    def claim(self, call: Call) -> bool:
        """False while another thread or task makes an equal call."""
        with self._lock:
            is_free = call.slot[0] not in self._under_way
            self._under_way.add(call.slot[0])
            return is_free

    def release(self, call: Call) -> None:
        self._under_way.discard(call.slot[0])

    def recall(self, call: Call) -> bool:
        with self._lock, self.contained:
            return bool(call.key) and (self._take_own(call) or self._take_from_another_run(call) or self._kept(call))
        return False

    def _take_own(self, call: Call) -> bool:
        return any(self._take(call, entry) for entry in reversed(self._own.get(call.slot[0], ())))

    def _kept(self, call: Call) -> bool:
        return self._keep and super().recall(call)

    def _take_from_another_run(self, call: Call) -> bool:
        if not self._has_looked_around:
            self._look_around()
        others = [answers.by_call for _, answers in self._runs.values() if answers.by_call is not self._own]
        found = [entry for answers in others for entry in answers.get(call.slot[0], ())]
        for entry in sorted(found, key=lambda entry: entry.at, reverse=True):
            if self._take(call, entry):
                self._share(entry)
                return True
        return False

    def _look_around(self) -> None:
        """Once a cell, as other runs may be going. One that cannot be read has no answers."""
        self._has_looked_around, own = True, self._attempt.journal.ref
        with self._session.observer.quiet():
            for ref in self._session.store.runs(own.meta.workspace):
                if ref.id != own.id and not ref.fault and ref.meta.notebook_id == own.meta.notebook_id:
                    with suppress(Refusal):
                        if (size := ref.size()) != self._runs.get(ref.id, (None,))[0]:
                            with ref.read() as reader:
                                self._runs[ref.id] = size, _Answers().read(reader, self._workspace)

    def _take(self, call: Call, entry: CallEntry) -> bool:
        if entry.at < self._step.discarded_at:
            return False
        if facts := entry.facts:
            if any(_setting(key) != token for key, token in facts.settings.items()):
                return False
            read = {key: current(key, self._attempt.journal.digest) for key in facts.settings if _is_set_outside(key)}
            facts = replace(facts, inputs=facts.inputs | read, settings={})
        # Under another key than the call's it is copied to the step's own log, which lists the step's calls.
        key = call.key if call.key in self._earlier else entry.key
        return self._replay(call, entry._replace(key=key, loose=call.loose, facts=facts))

    def record(
        self, call: Call, seen: Seen | None, drawn: dict[str, object] | None = None, call_scope: CallScope | None = None
    ) -> bool:
        """Workers may have made equal calls side by side, and then the first answer stands."""
        with self._lock:
            return (bool(call.key) and self._take_own(call)) or super().record(call, seen, drawn, call_scope)

    def _recorded(self, call: Call, entry: CallEntry) -> None:
        self.arguments.check()  # other cells cannot tell whether its batch went on to pass
        facts = entry.facts or CallFacts()
        if facts.deferred:  # those writes are this step's
            return
        variables = [key for key in facts.inputs if kind_of(key) is InputKind.ENVIRONMENT]
        keys = {*variables, *(InputKind.ENVIRONMENT.key(secret.name) for secret in self._secrets)}
        facts = replace(facts, batch="", after="", execution="", slots=())
        facts.inputs = {key: token for key, token in facts.inputs.items() if key not in variables}
        facts.settings = {key: _setting(key) for key in keys if not _is_credential(subject_of(key))}
        self._share(entry._replace(key=call.slot[0], facts=facts))

    def _share(self, entry: CallEntry) -> None:
        self._append(entry, SHARED_CALLS)
        self._own[entry.key].append(entry)


def log_for(context: CallContext, policy: Policy) -> CallLog:
    return context.part(SharedCallLog) if policy.shared else context.part(CallLog)


def _is_credential(name: str) -> bool:
    return name in known.secrets() and keyring().is_credential(name)


def _is_set_outside(key: InputKey) -> bool:
    """As opposed to a secret parameter."""
    return subject_of(key) in os.environ or subject_of(key) not in known.secrets()


def _setting(key: InputKey) -> str:
    """A token for an environment variable or a secret that is the same in every run. It is stored only encrypted."""
    secret = known.secrets().get(subject_of(key))
    return _unkeyed(os.fsencode(secret.text.join(secret.around))) if secret else current(key, _unkeyed)


def _unkeyed(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
