"""A run and its steps, as their records leave them. `history.py` says how each record changes them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from nb_durable.inputs import InputKey
from nb_durable.runs import records
from nb_durable.runs.records import Json, Status

PLAIN = ""  # the key under which plain cells' calls and spend are kept


@dataclass
class StepResult:
    """One recorded execution of a step. Its inputs and values are in the blob, as a `Recording`."""

    seq: int
    step: Step = field(repr=False, compare=False)
    code: str
    outcome: Status
    blob: str
    started: float
    finished: float
    size: int
    used: int  # the last attempt that made or replayed it
    owes: bool = False  # deferred writes are unfinished
    files: bool = False  # it wrote files
    cheap: bool = False  # auto mode keeps it only for its values
    disturbed: str = ""  # a variable of its that a subshell may have changed
    checked: int = 0  # the chain's length when it last replayed, and so was seen to hold

    @classmethod
    def of(cls, record: records.Settled, step: Step, attempt: int) -> StepResult:
        facts = record.code, Status(record.outcome), record.blob, record.started, record.finished, record.size
        return cls(record.seq, step, *facts, attempt, record.owes, record.files, record.cheap, record.disturbed)

    @property
    def seconds(self) -> float:
        return self.finished - self.started


@dataclass
class Write:
    intent: records.Intent  # the latest
    at: float  # of the first try, back to which a lookup must search
    receipt: str | None = None


@dataclass
class Step:
    key: str
    label: str
    log: str  # names its side log of calls; survives a rename, changes when the calls are discarded
    cell: str | None = None  # the front end's id

    # The last time that execution reached it
    visited: int = 0  # in which attempt
    status: Status = Status.PENDING
    started: float | None = None
    finished: float | None = None
    replayed: bool = False
    error: str | None = None
    problem: str | None = None  # the error's NBD code
    refused: bool = False  # it stopped to ask whether it may repeat writes
    changed: Sequence[InputKey] = ()  # the inputs for which it did not replay

    # The last time that it executed
    began: records.Began | None = None
    progress: tuple[int, int | None] | None = None
    skipped: float = 0.0  # the seconds that going on from a checkpoint saved it
    pace: float | None = None  # seconds an item
    paced_from: records.Progressed | None = None

    # What it has recorded
    results: list[StepResult] = field(default_factory=list)
    decisions: dict[str, records.Decided] = field(default_factory=dict)  # by the expression's digest
    checkpoints: dict[str, records.Checkpointed] = field(default_factory=dict)  # by name
    starts: list[records.StartedFrom] = field(default_factory=list)  # since it last settled
    pinned: set[str] = field(default_factory=set)

    # What it has done outside
    writes: dict[str, Write] = field(default_factory=dict)  # the declared ones, by key
    marks: list[str] = field(default_factory=list)  # the undeclared ones, in words
    marked_in: int = 0  # in which attempt
    last_marked: dict[str, int] = field(default_factory=dict)  # a seq, by the file appended to; "" for all else
    unsandboxed: bool = False
    spend: Counter[str] = field(default_factory=Counter)

    # What the user has asked for its next time
    allowed: bool = False
    redo: bool = False
    keep: records.Keep | None = None

    @property
    def auto(self) -> bool:
        return bool(self.began and self.began.auto)

    @property
    def text(self) -> str:
        """The start of an unnamed step's source, to recognise it after an edit."""
        return self.began.text if self.began else ""


@dataclass
class Run:
    id: str
    status: Status | None = None
    started: float = 0.0
    finished: float | None = None
    advanced: float = 0.0  # when it last settled something new
    error: Json | None = None
    args: Json = field(default_factory=dict)
    source: str | None = None
    runner: records.Runner | None = None
    queued: records.Queued | None = None  # the latest
    attempts: list[records.AttemptBegan] = field(default_factory=list)
    steps: dict[str, Step] = field(default_factory=dict)
    spend: Counter[str] = field(default_factory=Counter)
    budget: dict[str, float] = field(default_factory=dict)
    cells: dict[str, int] = field(default_factory=dict)  # code digest -> the seq at which it first executed
    keys_by_cell: dict[str, str] = field(default_factory=dict)
    plain_writes: dict[str, list[str]] = field(default_factory=dict)
    seq: int = 0  # the length of the chain
    dead: int = 0  # bytes of superseded results that are not given back yet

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
