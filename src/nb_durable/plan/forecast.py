"""The present as a plan sees it: from the top of the notebook, before the cells have made their variables."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from nb_durable.errors import DurableError
from nb_durable.inputs import (
    INSTALLED_KINDS,
    InputKey,
    InputKind,
    Inputs,
    is_outside,
    kind_of,
    name_input,
    shorten,
    subject_of,
)
from nb_durable.plan.derivations import Derivations
from nb_durable.plan.notes import CONSTANT, PlanNotes, compared
from nb_durable.plan.stamps import Derivation
from nb_durable.validity.check import Evidence, Present

Doubts = dict[InputKey, str]  # what must be so for each input to hold
UNSAVED = "the cells that are not saved leave its inputs the same"
UNKNOWN = "its inputs hold"
_ALL_VARIABLES = InputKind.ENVIRONMENT.key("*")
_NO_STAMP = frozenset({""})


@dataclass
class KernelView:
    """What a kernel knows beyond the journal."""

    passed: Container[str] | None = None  # the steps on its present way down the notebook
    saved_at: float = math.inf  # the editor may be ahead of the file by what executed after this
    derivations: Derivations | None = None  # of its variables
    notes: PlanNotes | None = None
    executed: Mapping[str, float] = field(default_factory=dict)  # when each cell last did, by key
    edited: Container[str] = ()  # the ids of the saved cells whose unsaved code it has put in the outline
    installed: Callable[[InputKey], str | None] | None = None  # the token of a library, or of Python
    looks: bool = True  # False: touch no input, and go by what an earlier plan found
    asks_servers: bool = True
    # What was found, by a record's seq
    changed: dict[int, list[InputKey] | None] = field(default_factory=dict)  # None: one cannot be reached
    lost: dict[int, str | None] = field(default_factory=dict)
    repeats: dict[int, bool] = field(default_factory=dict)  # whether going on from a checkpoint could repeat a write

    def after(self, earlier: KernelView, *, looks: bool) -> KernelView:
        """For an update that nobody has asked for."""
        found = {name: getattr(earlier, name) for name in ("changed", "lost", "repeats")}
        return replace(self, looks=looks, asks_servers=False, **found)


@dataclass(kw_only=True)
class Forecast(Present):
    """Each input will hold, will not, or may. Only those that will not count as changed."""

    view: KernelView
    notes: PlanNotes
    derivations: Derivations | None  # None: the cells above are unknown
    has_met_unsaved_cells: bool = False  # the step was reached after they executed, so it has seen what they do
    doubts: dict[int, str] = field(default_factory=dict)  # by seq: what must be so for that record to hold

    def changed(self, evidence: Evidence) -> list[InputKey]:
        found = self._look(evidence)
        changed, doubts = self.compare(str(evidence.seq), evidence.inputs, found or ())
        if found is None:
            doubts[InputKind.WATCH.key()] = "what it watches can be reached, and is unchanged"
        for key in map(InputKind.FILE.key, evidence.wrote):
            if self.derivations and (doubt := self.derivations.of(key).doubt):
                doubts[key] = doubt
        self.doubts[evidence.seq] = next(iter(doubts.values()), "")
        return changed

    def compare(self, record: str, inputs: Inputs, found: Container[InputKey]) -> tuple[list[InputKey], Doubts]:
        """The inputs that will not hold, and the condition of each that may. `found` are those that differ now."""
        known = self.notes.stamps.get(record)
        changed, doubts, name = [], {}, partial(name_input, workspace=self.files.workspace)
        for key, derivation in (
            compared(self.derivations, inputs) if self.derivations else ((key, Derivation()) for key in inputs)
        ):
            stamp, before = self.notes.stamp(derivation), (known or {}).get(key, _NO_STAMP)
            if derivation.doubt and not (derivation.doubt == UNSAVED and self.has_met_unsaved_cells):
                doubts[key] = derivation.doubt
            elif derivation.constant and stamp not in before and any(each.startswith(CONSTANT) for each in before):
                changed.append(key)
            elif (
                self.derivations and known is not None and (stamp not in before or (key, stamp) in self.notes.unsteady)
            ):
                doubts[key] = f"{name(key)} comes out the same"
            elif key not in found or (stamp and known is not None and self._is_made_again(key)):
                continue
            elif kind_of(key) is InputKind.ENVIRONMENT and subject_of(key) not in os.environ:
                doubts[key] = UNKNOWN if key == _ALL_VARIABLES else f"{name(key)} is set as before"
            elif stamp or kind_of(key) in INSTALLED_KINDS:  # a cell above may yet put it right
                doubts[key] = f"{name(key)} is put back as it was"
            else:
                changed.append(key)
        if self.derivations and known is None:
            doubts[InputKind.NAMES.key()] = UNKNOWN
        return changed, doubts

    def _is_made_again(self, key: InputKey) -> bool:
        """Whether a cell above will undo the difference. A file's only writer may write it just when it is missing."""
        name = shorten(subject_of(key), self.files.workspace)
        writers = sum(name in touched.wrote for touched in [*self.notes.touched.values()])
        return kind_of(key) is InputKind.ENVIRONMENT or writers > 1

    def _look(self, evidence: Evidence) -> list[InputKey] | None:
        view, seq = self.view, evidence.seq
        if not view.looks:
            return view.changed.get(seq, [])
        inputs = {key: token for key, token in evidence.inputs.items() if is_outside(key)}
        skipped = [key for key in inputs if kind_of(key) is InputKind.WATCH and "://" in key and not view.asks_servers]
        if skipped and (earlier := view.changed.get(seq, [])) is None:
            return None
        try:
            found = self.files.changed({key: inputs[key] for key in inputs if key not in skipped}, seq)
        except DurableError:  # a watched URL is down; the step will say so if it still is
            view.changed[seq] = None
            return None
        found += [key for key in skipped if key in (earlier or ())]
        for key in (key for key in evidence.inputs if kind_of(key) in INSTALLED_KINDS):
            # A cell above may add the folder that a module lies in.
            if view.installed and view.installed(key) not in (evidence.inputs[key], "not installed"):
                found.append(key)
        view.changed[seq] = found
        return found

    def lost(self, evidence: Evidence) -> str | None:
        if self.view.looks:
            self.view.lost[evidence.seq] = super().lost(evidence)
        return self.view.lost.get(evidence.seq)
