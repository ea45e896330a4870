"""A run and its steps, as their records leave them. `history.py` says how each record changes them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from nb_durable.inputs import InputKey
from nb_durable.runs import records
from nb_durable.runs.records import Json, Status

PLAIN = ""  # the key under which plain cells' calls and spend are kept


@dataclass(eq=False)
class StepResult:
    """One recorded execution of a step. Its inputs and values are in the blob, as a `Recording`."""

    seq: int
    step: Step = field(repr=False)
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
    reads: str = ""
    given: str = ""
    found: str = ""
    kept: bool = True  # False once it is discarded or pruned, when its blobs may be gone
    may_replay: bool = True  # it is among its step's `results`

    @classmethod
    def of(cls, record: records.Settled, step: Step, attempt: int) -> StepResult:
        facts = record.code, Status(record.outcome), record.blob, record.started, record.finished, record.size
        more = record.owes, record.files, record.cheap, record.disturbed
        return cls(record.seq, step, *facts, attempt, *more, reads=record.reads, given=record.given, found=record.found)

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
    executions: list[StepResult] = field(default_factory=list)  # all that ever settled, oldest first
    results: list[StepResult] = field(default_factory=list)  # those that may replay, in the order of their last use
    # The same by code, `reads` and `given`, so that a decision need not look at each.
    variants: dict[str, dict[str, dict[str, list[StepResult]]]] = field(default_factory=dict)
    discarded_at: float = 0.0
    decisions: dict[str, records.Decided] = field(default_factory=dict)  # by the expression's digest
    checkpoints: dict[str, records.Checkpointed] = field(default_factory=dict)  # by name
    starts: list[records.StartedFrom] = field(default_factory=list)  # since it last settled
    pinned: set[str] = field(default_factory=set)

    # What it has done outside
    writes: dict[str, Write] = field(default_factory=dict)  # the declared ones, by key
    marks: list[str] = field(default_factory=list)  # the undeclared ones, in words
    marked_in: int = 0  # in which attempt
    wrote_from: int = 0  # a seq: the results before it have been overtaken by an execution that wrote
    last_marked: dict[str, int] = field(default_factory=dict)  # a seq, by the file appended to; "" for all else
    unsandboxed: bool = False
    spend: Counter[str] = field(default_factory=Counter)

    # What the user has asked for its next time
    allowed: bool = False
    redo: bool = False
    keep: records.Keep | None = None

    def add(self, result: StepResult) -> None:
        self.results.append(result)
        self.variants.setdefault(result.code, {}).setdefault(result.reads, {}).setdefault(result.given, []).append(
            result
        )

    def withdraw(self, goes: Callable[[StepResult], bool]) -> None:
        """These results no longer replay."""
        results, self.results, self.variants = self.results, [], {}
        for result in results:
            result.may_replay = not goes(result)
            if result.may_replay:
                self.add(result)

    def history(self) -> list[StepResult]:
        """The kept executions, newest first. `keep` records one a second time, which does not count."""
        return [*reversed({each.started: each for each in self.executions if each.kept}.values())]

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
    results: dict[int, StepResult] = field(default_factory=dict)  # by seq
    passes: list[tuple[int, StepResult]] = field(default_factory=list)  # what each attempt made or replayed, in order
    spend: Counter[str] = field(default_factory=Counter)
    budget: dict[str, float] = field(default_factory=dict)
    cells: dict[str, int] = field(default_factory=dict)  # code digest -> the seq at which it first executed
    keys_by_cell: dict[str, str] = field(default_factory=dict)
    plain_writes: dict[str, list[str]] = field(default_factory=dict)
    seq: int = 0  # the length of the chain
    dead: int = 0  # bytes of discarded records that are not given back yet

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

    def has(self, step: Step, grace: int = 0) -> bool:
        """Whether the notebook still has the step, or had it within so many attempts."""
        declared = self.attempts[-1].steps if self.attempts else ()
        if step.visited >= self.attempt - grace or step.auto or not declared:
            return True
        return any(key == step.key for key, _ in declared)

    def drop_pruned(self, is_stored: Callable[[str], bool]) -> None:
        """Pruning leaves no record: a result is gone when its blob is."""
        for step in list(self.steps.values()):
            if pruned := [each for each in step.executions if each.kept and not is_stored(each.blob)]:
                for result in pruned:
                    result.kept = False
                step.withdraw(lambda result: not result.kept)

    def abandon(self) -> None:
        """The attempt is over, with or without saying so."""
        for step in self.steps.values():
            if step.status is Status.RUNNING:
                step.status = Status.STOPPED
        if self.status is Status.RUNNING:
            self.status = Status.STOPPED
