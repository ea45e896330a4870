"""Every kind of record in a run's journal. `history.py` says what each does to the run.

A synced record goes in the chain, and is on disk before the run moves on. The others go in a side log: they survive a
killed process at once, and hold only what a run can do without after a power cut.

The names of types and fields are stored, so they never change. A field that is added needs a default.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any, ClassVar, TypedDict, dataclass_transform

from nb_durable.inputs import InputKey, Inputs

Json = dict[str, Any]


class Status(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    STOPPED = "stopped"
    SKIPPED = "skipped"


class Runner(TypedDict):
    """The batch command that has a run in hand."""

    process: Sequence[Any]
    ticket: str


class Keep(TypedDict):
    """The differences that `%durable keep` named and accepted."""

    attempt: int
    seq: int
    at: float
    code: str
    reasons: list[str]  # those that are about no input
    tokens: dict[InputKey, str | None]  # None: not known before the cells above have run
    cells: list[str]  # the digests of the notebook's cells at the time
    any_variable: bool  # an edited cell above had yet to execute


@dataclass_transform(kw_only_default=True)
class Record:
    """Like a dataclass, but some thirty of those would double the time that loading the extension takes."""

    types: ClassVar[dict[str, type[Record]]] = {}
    stored_as: ClassVar[str]
    synced: ClassVar[bool]
    at: float  # set as it is written
    seq: int  # how many records the chain held then

    def __init_subclass__(cls, stored_as: str = "", synced: bool = False) -> None:
        cls.stored_as, cls.synced = stored_as, synced
        if stored_as:
            Record.types[stored_as] = cls

    def __init__(self, **fields: Any) -> None:
        self.__dict__ = fields

    def encode(self) -> Json:
        """Without the fields that have their defaults."""
        kind = type(self)
        given = {name: value for name, value in vars(self).items() if value != getattr(kind, name, self)}
        return {"type": self.stored_as, **given}

    @staticmethod
    def decode(stored: Json) -> Record:
        record = Record.types.get(stored.get("type", ""), Record)(**stored)
        if "from" in stored:  # a keyword in Python
            vars(record)["before"] = stored["from"]
        return record


# The run


class Created(Record, stored_as="created", synced=True):
    args: Json | None = None


class Queued(Record, stored_as="queued", synced=True):
    """A batch command is starting a kernel, in this way."""

    runner: Runner | None = None
    source: str | None = None
    args: Json | None = None
    parameters: str | None = None
    cwd: str = ""
    kernel: str = ""
    auto: bool = False


class AttemptBegan(Record, stored_as="attempt", synced=True):
    source: str | None = None
    steps: Sequence[Sequence[str]] = ()  # the key and the label of each that the notebook has
    machine: str
    python: str
    headless: bool


class Ended(Record, stored_as="ended", synced=True):
    status: Status
    error: Json | None = None


class Compacted(Record, stored_as="compacted", synced=True):
    pass


class CellsExecuted(Record, stored_as="cells"):
    """Code that is new to the run, which is how an edit shows."""

    digests: list[str]


class PlainCellWrote(Record, stored_as="plain-wrote"):
    label: str
    marks: list[str]


class BudgetSet(Record, stored_as="budget"):
    limits: dict[str, float]


# A step's life


class StepRecord(Record):
    step: str


class Reached(StepRecord):
    """Execution came to the step."""

    label: str | None = None
    cell: str | None = None  # the front end's id
    error: str | None = None
    changed: Sequence[InputKey] = ()  # the inputs for which it did not replay


class Began(Reached, stored_as="began"):
    why: str = ""
    reason: str  # the same, in words
    auto: bool = False
    text: str = ""


class Settled(Reached, stored_as="settled", synced=True):
    """With the outcome `stopped`, it ran on after an interrupt: only `keep` makes that replay."""

    outcome: Status
    code: str
    blob: str
    started: float
    finished: float
    size: int
    marks: Sequence[str] = ()
    unsandboxed: bool = False
    owes: bool = False  # it has deferred writes to send
    files: bool = False
    cheap: bool = False
    disturbed: str = ""
    reads: str = ""  # these three are digests of its inputs: see `validity/variants.py`
    given: str = ""
    found: str = ""


class Replayed(Reached, stored_as="replayed"):
    answer: int  # the seq of the `Settled`


class Left(Reached, stored_as="left"):
    """It ended with no result: failed, stopped, skipped, or completed but not recorded."""

    status: Status
    problem: str | None = None  # the code of an NBD error
    refused: bool = False  # it stopped to ask whether it may repeat writes


class Passed(StepRecord, stored_as="passed"):
    """Auto mode found the cell not worth a record."""


class Renamed(StepRecord, stored_as="renamed", synced=True):
    before: str


class Discarded(StepRecord, stored_as="discarded", synced=True):
    """Its results, calls and checkpoints are forgotten; never its writes."""

    answers: Sequence[int] | None = None  # the seqs of those results, if not all


class Redo(Discarded, stored_as="redo", synced=True):
    pass


class Kept(StepRecord, stored_as="keep"):
    covers: Keep | None = None  # None withdraws it


class Decided(StepRecord, stored_as="decided", synced=True):
    """The value of a `--when` or a `--check`."""

    code: str
    blob: str
    value: bool


class Pinned(StepRecord, stored_as="pinned"):
    """A plain cell needs this file as the step left it."""

    path: str


# Inside a step


class StartedFrom(StepRecord, stored_as="started-from"):
    """The code and the variables of an execution that records calls or checkpoints."""

    code: str
    inputs: Inputs
    summaries: Sequence[str] = ()  # blobs, of which the last names the others


class Progressed(StepRecord, stored_as="progress"):
    done: int
    total: int | None
    new: bool = False  # some of it was no replay


class Checkpointed(StepRecord, stored_as="checkpoint", synced=True):
    """One with no `point` is of a release that checkpointed only `durable.loop`."""

    loop: str  # its name: the point, and the laps of the loops around that
    lineage: str  # a digest of the code above
    blob: str
    size: int
    done: int  # the iterations of the outermost loop
    total: int | None
    point: str = ""
    line: int = 0
    in_loop: bool = True
    work: float = 0.0  # the step's seconds until then
    saves: float = 0.0  # those of them that going on skips
    start: Sequence[Any] = ()  # the point, and the laps, at which it is restored
    route: Sequence[str] = ()  # the checkpoints that lead there
    repeats: bool = False  # the code that executes on the way has made an undeclared write
    keeps: Sequence[str] | None = None  # the step's other checkpoints are forgotten


class Withdrawn(StepRecord, stored_as="withdrawn", synced=True):
    """Its checkpoints have turned out to be unsound."""


class WentOn(StepRecord, stored_as="went-on"):
    """This execution has gone on from a checkpoint."""

    saved: float


class Spent(StepRecord, stored_as="spent"):
    amounts: Mapping[str, float]


# Writes


class Marked(StepRecord, stored_as="marked", synced=True):
    """An undeclared write is about to happen."""

    what: str
    appended: str = ""  # the file, if it is an append


class Unsandboxed(StepRecord, stored_as="unsandboxed"):
    pass


class Allowed(StepRecord, stored_as="allowed", synced=True):
    """The one-time permission from `allow-repeat-writes`."""


class AllowanceUsed(StepRecord, stored_as="spent-allowance", synced=True):
    pass


class Intent(StepRecord, stored_as="intent", synced=True):
    """A declared write is about to be sent."""

    write: str  # its key
    function: str
    round: int  # executions that should make the same writes share a round
    basis: list[str]  # digests of the step's code and of its variables
    ordered: bool  # made by the cell's own thread and task
    likeness: str  # shared by writes that differ only in times and random values
    blind: bool  # neither a lookup nor idempotence can settle a doubt
    format: int = 2  # or earlier. A library's object may have another fingerprint, and so another key, in each.


class Receipt(StepRecord, stored_as="receipt", synced=True):
    write: str
    blob: str


class Delivered(StepRecord, stored_as="delivered", synced=True):
    """All its deferred writes are sent."""

    answer: int
