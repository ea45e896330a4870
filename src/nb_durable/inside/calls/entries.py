"""The entries of a step's call log, and the form in which they are stored."""

from __future__ import annotations

import pickle
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nb_durable.inputs import Inputs
from nb_durable.inside.counter import Slot
from nb_durable.runs.rebasing import rebased
from nb_durable.runs.recording import Deferred


@dataclass
class CallFacts:
    """What only some entries have to say. Those that are set are stored under their names."""

    inputs: Inputs = field(default_factory=dict)  # what the call read outside the process
    wrote: dict[str, str] = field(default_factory=dict)  # path -> the version left
    root: str = ""  # the workspace that those paths lie in
    drew: Inputs = field(default_factory=dict)  # the seeded streams that it drew from, as it found them
    drawn_at: float = 0.0
    states: bytes = b""  # those streams and the generators that it drew from, as it left them
    slots: Sequence[Slot] = ()  # of the calls and writes inside it
    deferred: Sequence[Deferred] = ()
    settings: Inputs = field(default_factory=dict)  # of a shared answer: its environment, in tokens of no one run
    # For a call that was recorded before its large inputs had been checked: see `argument_cache.Batch`.
    batch: str = ""
    after: str = ""  # the key of the call before it in the batch
    execution: str = ""  # for a call from a thread or task: a digest of the cell's code and variables
    # For an entry with no key, which is about earlier ones.
    passed: str = ""  # a batch whose calls changed nothing
    void: Sequence[str] = ()  # keys that must not replay


class CallEntry(NamedTuple):
    key: str
    loose: str  # a second key for `%durable keep`, which leaves out the function's code and inputs
    at: float
    raised: bool
    result: bytes
    facts: CallFacts | None

    @classmethod
    def about_others(cls, facts: CallFacts) -> CallEntry:
        return cls("", "", time.time(), False, b"", facts)

    def encode(self) -> bytes:
        """As built-in values only, so that no stored entry names a class of ours."""
        facts = {name.replace("_", " "): each for name, each in vars(self.facts).items() if each} if self.facts else {}
        if "deferred" in facts:
            facts["deferred"] = [*map(list, facts["deferred"])]
        return pickle.dumps((*self[:-1], facts), 5)

    @classmethod
    def decode(cls, data: bytes, workspace: str) -> CallEntry:
        key, loose, at, raised, result, stored = pickle.loads(data)
        facts = None
        if stored:
            stored.pop("restless", None)  # the first release also named the variable that made calls void
            facts = CallFacts(**{name.replace(" ", "_"): each for name, each in rebased(stored, workspace).items()})
        return cls(key, loose, at, raised, result, facts)


def role_of(loose: str) -> str:
    """Which call of the step a loose key stands for, whatever has become of the function."""
    return loose.rpartition(" ")[0]
