"""The present as a plan sees it: from the top of the notebook, before the cells have made their variables."""

from __future__ import annotations

import math
import os
from collections.abc import Container
from dataclasses import dataclass, field

from nb_durable.errors import DurableError
from nb_durable.inputs import InputKey, InputKind, kind_of, name_input, subject_of
from nb_durable.plan.flow import Flow
from nb_durable.validity.check import Evidence, Present

_ALL_VARIABLES = InputKind.ENVIRONMENT.key("*")


@dataclass
class KernelView:
    """What a kernel knows beyond the journal."""

    passed: Container[str] | None = None  # the steps on its present way down the notebook
    saved_at: float = math.inf  # the editor may be ahead of the outline by what executed after this
    looks: bool = True  # False: go by `changed` and `lost` as an earlier plan left them, and touch no input
    changed: dict[int, list[InputKey] | None] = field(default_factory=dict)  # by seq; None: one cannot be reached
    lost: dict[int, str | None] = field(default_factory=dict)
    repeats: dict[int, bool] = field(default_factory=dict)  # whether going on from a checkpoint could repeat a write


@dataclass(kw_only=True)
class Forecast(Present):
    """The cells above a step may still make its files and set its environment, so those do not count against it."""

    view: KernelView
    flow: Flow

    def changed(self, evidence: Evidence) -> list[InputKey]:
        if self.view.looks:
            try:
                self.view.changed[evidence.seq] = self.files.changed(evidence.inputs, evidence.seq)
            except DurableError:  # a watched URL is down; the step will say so if it still is
                self.view.changed[evidence.seq] = None
        found = self.view.changed.get(evidence.seq) or ()
        return [key for key in found if not (_is_unset(key) or self.flow.newer([key], evidence.seq))]

    def lost(self, evidence: Evidence) -> str | None:
        if self.view.looks:
            self.view.lost[evidence.seq] = super().lost(evidence)
        return self.view.lost.get(evidence.seq)


def condition(view: KernelView, seq: int) -> str:
    """What the replay of that result still depends on, where nothing speaks against it."""
    found = view.changed.get(seq, [])
    if found is None:
        return "what it watches can be reached, and is unchanged"
    unset = next((key for key in found if _is_unset(key) and key != _ALL_VARIABLES), None)
    return f"{name_input(unset, '')} is set as before" if unset else "its inputs hold"


def _is_unset(key: InputKey) -> bool:
    return kind_of(key) is InputKind.ENVIRONMENT and subject_of(key) not in os.environ
