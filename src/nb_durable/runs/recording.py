"""What one execution read and left: the content of a result's, a decision's or a checkpoint's blob."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from nb_durable.inputs import Inputs, is_outside, subject_of
from nb_durable.runs.rebasing import rebased

Output = dict[str, Any]  # one message as the front end got it: {"type": "stream", "content": {...}}


class Growth(StrEnum):
    """How a file gets longer. Records hold these values."""

    APPENDED = "appended"
    AFRESH = "afresh"  # likewise, once the step has started it afresh
    DECLARED = "declared"  # inside recorded calls or declared writes, which are not made again
    OPEN = "open"  # through a file that the step opened with "w"


class Deferred(NamedTuple):
    """A write that waits for the end of its step. It is stored as a list."""

    key: str
    function: str
    payload: str  # the write and its arguments
    likeness: str


@dataclass
class Recording:
    inputs: Inputs = field(default_factory=dict)
    wrote: dict[str, str] = field(default_factory=dict)  # path -> the version left
    names: list[str] = field(default_factory=list)
    values: str = ""  # a digest of what it left in those names
    live: dict[str, str] = field(default_factory=dict)  # name -> what it holds that cannot be saved
    obstacle: str | None = None  # why no replay could stand in for it
    dropped: list[str] = field(default_factory=list)
    blobs: list[str] = field(default_factory=list)  # all that the manifest and the outputs need
    outputs: str | None = None
    summaries: str = ""  # a blob: what is kept of the variables that it read
    # Variables that it changed only through a plain cell's alias, each with the seq of the result that had left it.
    aliased: dict[str, int] = field(default_factory=dict)
    aliased_values: str = ""  # a blob: a manifest that holds those whole
    magics: list[list[str]] = field(default_factory=list)  # those that configure the kernel
    machine: str | None = None  # where it ran commands
    remote: bool = False  # it talked to a server
    installs: bool = False
    failed_commands: list[str] = field(default_factory=list)
    deferred: list[Deferred] = field(default_factory=list)
    budget: dict[str, float] | None = None
    error: str | None = None
    counts: dict[str, int] = field(default_factory=dict)  # a checkpoint's identical calls and writes
    items: str = ""  # how a checkpoint's range begins, if its loop may go on over a longer one
    samples: str = ""  # a blob: the fingerprints of items that a checkpoint's loops must be given again
    source: str = ""  # a blob: the cell that a checkpoint was made in
    remade: dict[str, dict[str, Any]] = field(default_factory=dict)  # name -> how a checkpoint saw a live value
    growing: dict[str, str] = field(default_factory=dict)  # a checkpoint's files that grow, each with its `Growth`
    carried: list[str] = field(default_factory=list)  # the files whose content a checkpoint holds
    secrets: dict[str, str] = field(default_factory=dict)  # name -> a digest of the value that it used
    knew_root: str = ""  # the workspace's path, if the step asked for it
    hash_seed: int = 0  # stands for the order in which its process kept sets of strings
    root: str = ""  # the workspace that its paths lie in
    manifest: bytes = b""

    def encode(self) -> list[bytes]:
        facts = {name: value for name, value in vars(self).items() if value and name != "manifest"}
        return [json.dumps(facts, separators=(",", ":")).encode(), b"\n", self.manifest]

    @classmethod
    def decode(cls, data: bytes, root: str) -> Recording:
        text, _, manifest = data.partition(b"\n")
        recording = cls(**rebased(json.loads(text), root), manifest=manifest)
        recording.obstacle = recording.live.pop("", recording.obstacle)  # where the first release kept it
        recording.deferred = [Deferred(*each) for each in recording.deferred]
        return recording

    @property
    def left(self) -> list[str]:
        """All the variables that it bound, changed or deleted."""
        return [*self.names, *self.aliased]

    def outside_inputs(self) -> Inputs:
        """Without the files that it went on to change."""
        return {
            key: token for key, token in self.inputs.items() if is_outside(key) and subject_of(key) not in self.wrote
        }
