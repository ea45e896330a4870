"""What kernels have noted for later plans, in a side log. A run can do without it: a plan then promises less."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from nb_durable.inputs import InputKey, Inputs
from nb_durable.journal import Reader
from nb_durable.plan.derivations import Derivations, Touched
from nb_durable.plan.stamps import Derivation

LOG = "plan"
CONSTANT = "="  # begins the stamp of one
ANY_VARIABLE = "*"  # among the names of a `CallbackChange`


class UnsavedEdit(NamedTuple):
    """A cell has executed with code that the notebook's file does not have, or has been deleted."""

    at: float
    names: list[str]  # that it may change
    deleted: bool
    outside: Sequence[str] = ()  # what else it has changed: files, streams, libraries and the environment


class Memory(NamedTuple):
    cell: str  # that was executing, if any
    held: int
    limit: int


class CallbackChange(NamedTuple):
    """What the callbacks of one cell's widgets did between two cells."""

    cell: str
    code: str  # of that cell
    at: float
    names: list[str]  # of the variables that they changed
    binders: dict[str, str]  # by each name that they can reach: the cell that had bound it
    values: dict[str, Any]  # by widget, as they were before
    inputs: Inputs | None = None
    results: dict[str, str] | None = None  # the tokens of what they changed
    manifest: str = ""  # none if it could not be saved


class PlanNotes:
    """Each entry is a kind, a subject and facts. The names of the kinds are stored, so they never change."""

    def __init__(self, reader: Reader) -> None:
        self._digest = lru_cache(maxsize=4096)(reader.digest)
        self.stamps: dict[str, dict[InputKey, set[str]]] = {}  # by record: those with which each input was seen to hold
        self.unsteady: set[tuple[InputKey, str]] = set()  # it had the same stamp, and another value
        self.touched: dict[str, Touched] = {}  # by a plain cell's digest
        self.edits: dict[str, UnsavedEdit] = {}  # by the front end's id
        self.widgets: dict[str, dict[str, Any]] = {}  # by cell, then by widget: what the user has changed
        self.callbacks: dict[str, dict[float, CallbackChange]] = {}  # by cell, then by time
        self.calls: dict[str, tuple[int, int]] = {}  # by cell: the attempt, and how many of its calls replayed
        self.memory: dict[int, Memory] = {}  # by attempt: the last that was seen
        self.deaths: dict[int, str] = {}  # by attempt: where
        for entry in reader.entries(LOG):
            self.apply(*json.loads(entry))

    def apply(self, kind: str, subject: Any, facts: Any) -> None:
        match kind:
            case "held":  # an input that is not listed had no stamp
                self.stamps[subject] = {key: {stamp} for key, stamp in facts.items()}
            case "held again":
                for key, stamp in facts.items():
                    self.stamps[subject][key] = self.stamps[subject].get(key, {""}) | {stamp}
            case "unsteady":
                (self.unsteady.add if facts[1] else self.unsteady.discard)((subject, facts[0]))
            case "touched":
                self.touched[subject] = Touched(*facts)
            case "edited" if facts:
                self.edits[subject] = UnsavedEdit(*facts)
            case "edited":
                self.edits.pop(subject, None)
            case "widgets" if facts:
                self.widgets[subject] = self.widgets.get(subject, {}) | facts
            case "widgets":
                self.widgets[subject], self.callbacks[subject] = {}, {}
            case "callbacks":
                change = CallbackChange(*facts)
                self.callbacks[subject] = self.callbacks.get(subject, {}) | {change.at: change}
            case "calls":
                self.calls[subject] = tuple(facts)
            case "memory":
                self.memory[subject] = Memory(*facts)
            case "died":
                self.deaths[subject] = facts

    def has(self, kind: str, subject: Any, facts: Any) -> bool:
        """Whether that entry would add nothing, as when an unedited cell executes again."""
        if kind == "touched":
            return self.touched.get(subject) == Touched(*facts)
        return kind == "edited" and not facts and subject not in self.edits

    def stamp(self, derivation: Derivation) -> str:
        """Keyed, since a variable of the environment may have gone into it."""
        return CONSTANT * derivation.constant + self._digest(b"%d" % derivation.stamp)[:16] if derivation.stamp else ""


def compared(derivations: Derivations, inputs: Inputs) -> Iterator[tuple[InputKey, Derivation]]:
    """What a step itself left in the kernel the last time counts as unbound, as it does for the step."""
    for key, token in inputs.items():
        yield key, Derivation() if token == "unbound" and derivations.is_left_over(key) else derivations.of(key)
