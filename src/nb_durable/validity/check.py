"""The one test of whether something recorded still holds: a step, a condition, a recorded call or a checkpoint."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from nb_durable.inputs import (
    PATH_KINDS,
    InputKey,
    InputKind,
    Inputs,
    is_outside,
    kind_of,
    name_changes,
    name_input,
    shorten,
)
from nb_durable.observe import is_superseded_token
from nb_durable.runs.reasons import Reason, Why
from nb_durable.validity.file_versions import FileVersions

_CLOCK_JITTER = 5.0


@dataclass(slots=True)
class Evidence:
    """What a record rests on."""

    code: str
    at: float
    seq: int  # its place in the journal, which tells the steps that came later
    inputs: Inputs
    wrote: Mapping[str, str] = field(default_factory=dict)  # path -> the version that it left
    # Given a path and that version: whether the file still has what a replay would not write again.
    intact: Callable[[str, str], bool] = lambda path, version: True


@dataclass
class Present:
    """What a record is held against. Before the cells above have run, only the inputs outside the process are known."""

    files: FileVersions
    code: str
    ttl: float | None = None
    holds: Callable[[InputKey, str], bool] = lambda key, token: True  # for an input inside the process
    # Whether the notebook's own cells, unedited since that seq, made these files as they are now.
    remade: Callable[[list[InputKey], int], bool] = lambda keys, seq: False
    token: Callable[[InputKey], str | None] | None = None  # of an input inside the process, where those are known

    def changed(self, evidence: Evidence) -> list[InputKey]:
        inside = [key for key, token in evidence.inputs.items() if not (is_outside(key) or self.holds(key, token))]
        return inside + self.files.changed(evidence.inputs, evidence.seq)

    def lost(self, evidence: Evidence) -> str | None:
        return next((path for path, version in evidence.wrote.items() if not evidence.intact(path, version)), None)


def differences(evidence: Evidence, present: Present) -> Iterator[Reason]:
    """All that speaks against the record, the cheapest to find first. It holds if there is nothing."""
    workspace = present.files.workspace
    if evidence.code != present.code:
        yield Reason(Why.CODE_CHANGED)
    if present.ttl is not None:
        if (age := time.time() - evidence.at) > present.ttl:
            yield Reason(Why.EXPIRED, "too old")
        elif age < -min(present.ttl, _CLOCK_JITTER):  # a wrong clock dated it, so nobody knows its age
            yield Reason(Why.EXPIRED, "dated in the future")
    if changed := present.changed(evidence):
        paths = [key for key in changed if kind_of(key) in PATH_KINDS or kind_of(key) is InputKind.WATCH]
        why = Why.INPUTS_EDITED if paths and not present.remade(paths, evidence.seq) else Why.INPUTS_DRIFTED
        yield Reason(why, _describe(changed, evidence.inputs, workspace), tuple(changed))
    if path := present.lost(evidence):
        yield Reason(Why.FILE_LOST, shorten(path, workspace))


def _describe(changed: list[InputKey], recorded: Inputs, workspace: str) -> str:
    if certain := [key for key in changed if not is_superseded_token(key, recorded.get(key, ""))]:
        return name_changes(certain, workspace)
    return f"an earlier release fingerprinted {name_input(changed[0], workspace)} in a way since corrected"


def first_difference(evidence: Evidence, present: Present, *, kept: bool = False) -> Reason | None:
    """`kept`: the user has accepted that it is out of date. That brings back no file which it wrote."""
    return next((each for each in differences(evidence, present) if not kept or each.why is Why.FILE_LOST), None)
