"""A run and its steps, as their records leave them."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

Record = dict[str, Any]
PLAIN = ""  # the key under which plain cells' calls and spend are kept


class Status(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    STOPPED = "stopped"
    SKIPPED = "skipped"


@dataclass
class StepResult:
    """One settled execution of a step. Its inputs and values are in the blob."""

    seq: int
    step: Step = field(repr=False, compare=False)
    code: str
    outcome: Status
    blob: str
    started: float
    finished: float
    size: int
    used: int  # the last attempt that made or replayed it
    checked: int = 0  # the chain's length when it last replayed, and so was seen to hold
    owes: bool = False  # deferred writes are unfinished
    files: bool = False  # it wrote files
    cheap: bool = False  # auto mode keeps it only for its values
    disturbed: str = ""  # a variable of its that a subshell may have changed

    @property
    def seconds(self) -> float:
        return self.finished - self.started


@dataclass
class Write:
    key: str
    function: str
    seq: int
    at: float
    attempt: int
    round: int  # executions that should make the same writes share a round
    basis: list[str]  # digests of the step's code and of its variables
    ordered: bool  # made by the cell's own thread and task
    likeness: str  # shared by writes that differ only in times and random values
    blind: bool  # neither a lookup nor idempotence can settle a doubt
    receipt: str | None = None


@dataclass
class Keep:
    """The differences that `%durable keep` named and accepted."""

    code: str
    tokens: dict[str, str | None]
    cells: list[str]  # the digests of the notebook's cells at the time
    any_variable: bool  # an edited cell above had yet to execute


@dataclass
class Step:
    key: str
    label: str
    log: str  # names its side log of calls; survives a rename, changes when the calls are discarded
    cell: str | None = None
    text: str = ""  # the start of an unnamed step's source, to recognise it after an edit
    status: Status = Status.PENDING
    started: float | None = None
    finished: float | None = None
    error: str | None = None
    reason: str = ""  # why it last executed
    visited: int = 0  # the last attempt that reached it
    replayed: bool = False
    auto: bool = False
    results: list[StepResult] = field(default_factory=list)
    decisions: dict[str, Record] = field(default_factory=dict)
    checkpoints: dict[str, Record] = field(default_factory=dict)
    marks: list[str] = field(default_factory=list)
    marked_in: int = 0
    pinned: set[str] = field(default_factory=set)  # its files that a plain cell needs as it left them
    writes: dict[str, Write] = field(default_factory=dict)
    spend: Counter[str] = field(default_factory=Counter)
    progress: tuple[int, int | None] | None = None
    pace: float | None = None  # seconds an item, in its latest execution
    paced_from: Record | None = None  # the report of progress that the pace is taken from
    aliases: dict[str, str] = field(default_factory=dict)  # in this kernel: what its calls made of a client -> before
    unsandboxed: bool = False
    refused: bool = False  # it stopped to ask whether it may repeat writes
    allowed: bool = False
    redo: bool = False
    keep: Keep | None = None
    changed: list[str] = field(default_factory=list)  # the inputs for which it last did not replay
    starts: list[Record] = field(
        default_factory=list
    )  # the code and variables of executions that left calls or checkpoints


@dataclass
class Run:
    id: str
    status: Status | None = None
    started: float = 0.0
    finished: float | None = None
    advanced: float = 0.0  # when it last settled something new
    error: Record | None = None
    args: Record = field(default_factory=dict)
    source: str | None = None
    runner: Record | None = None  # the batch command that has it in hand
    queued: Record = field(default_factory=dict)  # the last record of that type: how a command started its kernel
    attempts: list[Record] = field(default_factory=list)
    steps: dict[str, Step] = field(default_factory=dict)
    spend: Counter[str] = field(default_factory=Counter)
    budget: dict[str, float] = field(default_factory=dict)
    cells: dict[str, int] = field(default_factory=dict)  # code digest -> the seq at which it first executed
    keys_by_cell: dict[str, str] = field(default_factory=dict)
    plain_writes: dict[str, list[str]] = field(default_factory=dict)
    seq: int = 0
    dead: int = 0  # bytes of superseded answers that are not given back yet

    @property
    def attempt(self) -> int:
        return len(self.attempts)

    @property
    def wrote(self) -> bool:
        return any(step.marks or step.writes for step in self.steps.values())

    def step(self, key: str) -> Step:
        if key not in self.steps:
            # No record marks the first call of a plain cell, so the name of their log cannot depend on when.
            self.steps[key] = Step(key, key, "calls" if key == PLAIN else f"calls:{key}:{self.seq}")
        return self.steps[key]

    def abandon(self) -> None:
        """The attempt is over, with or without saying so."""
        for step in self.steps.values():
            if step.status is Status.RUNNING:
                step.status = Status.STOPPED
        if self.status is Status.RUNNING:
            self.status = Status.STOPPED
