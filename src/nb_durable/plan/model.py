"""The plan: what a resume will do with each step, and what has happened to it. Every view draws this model."""

from __future__ import annotations

from dataclasses import dataclass, field

from nb_durable.analysis.cells import Cell
from nb_durable.inputs import InputKey
from nb_durable.plan.forecast import KernelView
from nb_durable.runs.records import Status
from nb_durable.validity.verdict import Action


@dataclass(frozen=True)
class WriteRow:
    function: str
    at: float
    confirmed: bool


@dataclass
class Row:
    number: int
    key: str
    name: str
    status: Status
    action: Action
    reason: str
    reached: bool = False  # by the live attempt, so the action tells what happened, not what will
    replayed: bool = False
    doubt: str = ""  # what must be so for it to replay, to be skipped or to go on from its checkpoint
    skips: bool = False  # by `--when`
    can_redo: bool = False
    can_keep: bool = False
    failure_allowed: bool = False  # what replays is a failure
    started: float | None = None
    finished: float | None = None
    seconds: float = 0.0  # what executing it took
    size: int = 0
    progress: tuple[int, int | None] | None = None
    checkpoint: bool = False  # it will go on from one, and the progress is that one's
    line: int = 0  # of that checkpoint
    skipped: float = 0.0  # the seconds that going on from a checkpoint saves, or has saved
    left: float | None = None  # the seconds that it will still execute for, where its past tells
    cell: Cell | None = None  # as it is saved
    gone: bool = False  # it failed, and has left the notebook since
    changed: list[InputKey] = field(default_factory=list)  # keys of the inputs known not to hold
    inputs: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # those it wrote
    needs: list[int] = field(default_factory=list)  # numbers of the steps that feed it
    writes: list[WriteRow] = field(default_factory=list)
    marks: list[str] = field(default_factory=list)  # undeclared writes
    spend: dict[str, float] = field(default_factory=dict)
    unsandboxed: bool = False
    error: str | None = None
    problem: str | None = None  # the NBD code of that error

    @property
    def doubtful(self) -> bool:
        """It may replay, and may execute."""
        return bool(self.doubt) and self.action.replays

    @property
    def ahead(self) -> bool:
        """Its body has yet to execute, or to finish."""
        return not (self.action.replays or self.gone)


@dataclass
class Plan:
    run: str
    attempt: int
    notebook: str
    status: Status
    started: float
    finished: float | None
    size: int
    spend: dict[str, float]
    budget: dict[str, float]
    rows: list[Row]
    notes: list[str]
    whole: bool = True  # False: the notebook is unknown, and may have steps that the run has not met
    calls: int = 0  # that have replayed in this attempt
    view: KernelView = field(default_factory=KernelView, repr=False, compare=False)

    @property
    def saved(self) -> float:
        """The seconds that replays and checkpoints save, or have saved."""
        replays = (row for row in self.rows if row.action.replays)
        replayed = sum(row.seconds for row in replays if (row.replayed if row.reached else not row.doubt))
        return replayed + sum(row.skipped for row in self.rows if not (row.checkpoint and row.doubt))

    @property
    def in_doubt(self) -> float:
        """The seconds that it may save as well."""
        replays = sum(row.seconds for row in self.rows if row.doubtful and not row.reached)
        return replays + sum(row.skipped for row in self.rows if row.checkpoint and row.doubt)
