"""The plan: what a resume will do with each step, and what has happened to it. Every view draws this model."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from nb_durable import host
from nb_durable.engine.archive import Archive
from nb_durable.engine.cells import Cell, Options, Outline
from nb_durable.engine.decide import Mark, Verdict, decide, kind_of, name_input, shorten
from nb_durable.engine.files import Ledger
from nb_durable.engine.recording import Recording
from nb_durable.engine.run import PLAIN, Answer, Run, Status, Step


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
    mark: Mark
    reason: str
    reached: bool = False  # by the live attempt, so the mark tells what happened, not what will
    replayed: bool = False
    doubtful: bool = False  # it replays only if something that has changed above it gives the same values
    started: float | None = None
    finished: float | None = None
    seconds: float = 0.0  # what executing it took
    size: int = 0
    progress: tuple[int, int | None] | None = None
    changed: list[str] = field(default_factory=list)  # keys of the inputs known not to hold
    inputs: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # those it wrote
    needs: list[int] = field(default_factory=list)  # numbers of the steps that feed it
    writes: list[WriteRow] = field(default_factory=list)
    marks: list[str] = field(default_factory=list)  # undeclared writes
    spend: dict[str, float] = field(default_factory=dict)
    unsandboxed: bool = False
    error: str | None = None

    @property
    def ahead(self) -> bool:
        """Its body has yet to execute, or to finish."""
        return not self.mark.replays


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

    @property
    def saved(self) -> float:
        """The seconds that replay saves, or has saved."""
        sure = (row for row in self.rows if row.mark.replays and not row.doubtful)
        return sum(row.seconds for row in sure if row.replayed or not row.reached)

    @property
    def in_doubt(self) -> float:
        """The seconds that it may save as well."""
        return sum(row.seconds for row in self.rows if row.doubtful)


class Forecast:
    """The world as far as it is known before the cells have run: all but the variables."""

    def __init__(self, archive: Archive, ledger: Ledger, outline: Outline | None, attempt: int) -> None:
        self.now, self.attempt, self.machine = time.time(), attempt, host.machine_id()
        self.workspace = archive.workspace
        self.archive, self.ledger, self.outline = archive, ledger, outline
        self.cell: Cell | None = None

    def recording(self, answer: Answer) -> Recording:
        return self.archive.recording(answer.blob)

    def changed(self, answer: Answer) -> list[str]:
        return self.ledger.changed(self.recording(answer).inputs, answer.seq)

    def lost(self, answer: Answer) -> str | None:
        return self.ledger.lost(answer)

    def needed(self, names: Collection[str]) -> str | None:
        return self.outline.used_after(self.cell, names) if self.outline and self.cell else next(iter(names))


def make_plan(archive: Archive, outline: Outline | None = None, *, resuming: bool = False, past: bool = False) -> Plan:
    """`resuming`: the plan is for an attempt that has not begun, and bears its number.

    `past`: it tells what the latest attempt did, although that has ended.
    """
    run, ref = archive.run, archive.reader.ref
    live = past or run.status is Status.RUNNING
    ledger = Ledger(archive, lambda key: outline is None or key in outline.positions)
    world = Forecast(archive, ledger, outline, run.attempt + (not live))
    rows: list[Row] = []
    makers: dict[str, Row] = {}  # input key -> the last step above that made it
    for number, (step, cell) in enumerate(listing(run, outline), 1):
        world.cell = cell
        reached = live and step.visited == run.attempt
        verdict = _past(step) if reached else _future(step, cell, world)
        row = _row(number, step, verdict, run, reached)
        if verdict.answer:
            _detail(row, archive.recording(verdict.answer.blob), makers, world.workspace)
            if verdict.replays:
                ledger.advance(verdict.answer)
        elif cell and cell.code:
            row.needs = sorted({makers[f"var:{n}"].number for n in cell.code.reads if f"var:{n}" in makers})
            makers.update({f"var:{name}": row for name in cell.code.binds})
        if row.mark is Mark.REPLAY and not (reached or step.keep):
            doubts = [rows[n - 1].name for n in row.needs if not rows[n - 1].mark.replays]
            row.reason = f'replay, if "{doubts[0]}" gives the same values' if doubts else "replay, if its inputs hold"
        rows.append(row)
    notes = [*archive.reader.notes]
    notes += [f"A plain cell will execute again, and it {m[0]}: {label}" for label, m in run.plain_writes.items() if m]
    return Plan(
        run=run.id,
        attempt=run.attempt + resuming,
        notebook=ref.meta.notebook,
        status=run.status or Status.PENDING,
        started=run.started,
        finished=run.finished,
        size=ref.size(),
        spend=dict(run.spend),
        budget=run.budget,
        rows=rows,
        notes=notes,
    )


def listing(run: Run, outline: Outline | None) -> Iterator[tuple[Step, Cell | None]]:
    """The steps in the plan's order: the notebook's, then those that only the journal knows."""
    if outline:
        cells = {cell.key: cell for cell in outline.cells if cell.options or cell.key in run.steps}
        declared = {key: cell.label for key, cell in cells.items()}
    else:
        cells, declared = {}, dict(run.attempts[-1].get("steps", ())) if run.attempts else {}
    for key, label in declared.items():
        step = run.steps.get(key) or Step(key, label, "")
        if _worth_listing(step):
            yield step, cells.get(key)
    for key, step in run.steps.items():
        gone = declared and step.visited < run.attempt and (step.auto or step.status is not Status.FAILED)
        if key not in declared and key != PLAIN and not gone and _worth_listing(step):
            yield step, None


def _worth_listing(step: Step) -> bool:
    return not (step.auto and step.status is Status.COMPLETED and all(answer.cheap for answer in step.answers))


def _future(step: Step, cell: Cell | None, world: Forecast) -> Verdict:
    last = step.answers[-1] if step.answers else None
    if cell:
        options = cell.options or Options()
    else:
        options = Options(allow_fail=True, drop=tuple(world.recording(last).dropped) if last else ())
    verdict = decide(step, cell.digest if cell else last.code if last else "", options, world)
    if step.status is Status.SKIPPED and not verdict.replays:
        return Verdict(Mark.REPLAY, "skipped by --when")
    unconfirmed = next((write for write in step.writes.values() if write.receipt is None and write.blind), None)
    if unconfirmed and verdict.mark is not Mark.REPLAY and not step.allowed:
        return Verdict(Mark.WARN, f"`{unconfirmed.function}` may or may not have been sent", verdict.answer)
    return verdict


def _past(step: Step) -> Verdict:
    last = step.answers[-1] if step.answers else None
    if step.refused and not step.allowed:
        return Verdict(Mark.WARN, step.error or "", last)
    if step.status is Status.RUNNING:
        return Verdict(Mark.RUN, f"running: {step.reason}", last)
    if step.status is Status.SKIPPED:
        return Verdict(Mark.REPLAY, "skipped by --when")
    if last and last.owes:
        return Verdict(Mark.WRITES, "only its deferred writes are left", last)
    if last and step.status is last.outcome and step.finished == last.finished:
        return Verdict(Mark.REPLAY, "replayed" if step.replayed else f"recorded: {step.reason}", last)
    words = "redo was asked for" if step.redo else "not recorded" if step.status is Status.COMPLETED else step.status
    return Verdict(Mark.RUN, words, last)


def _row(number: int, step: Step, verdict: Verdict, run: Run, reached: bool) -> Row:
    unreached = step.status is Status.PENDING and run.status not in (Status.PENDING, Status.RUNNING)
    return Row(
        number,
        step.key,
        step.label,
        Status.SKIPPED if unreached else step.status,
        verdict.mark,
        verdict.reason,
        reached=reached,
        replayed=step.replayed and step.visited == run.attempt,
        started=step.started,
        finished=step.finished,
        seconds=verdict.answer.seconds if verdict.answer else 0.0,
        size=verdict.answer.size if verdict.answer else 0,
        progress=step.progress,
        changed=list(verdict.changed),
        writes=[WriteRow(write.function, write.at, write.receipt is not None) for write in step.writes.values()],
        marks=list(step.marks),
        spend=dict(step.spend),
        unsandboxed=step.unsandboxed,
        error=step.error,
    )


def _detail(row: Row, recording: Recording, makers: dict[str, Row], workspace: str) -> None:
    telling = [key for key in recording.inputs if kind_of(key) not in ("python", "sharing", "setting", "lib")]
    row.inputs = [name_input(key, workspace) for key in telling]
    row.variables = recording.names
    row.files = [shorten(path, workspace) for path in recording.wrote]
    row.needs = sorted({makers[key].number for key in telling if key in makers})
    makers.update({f"var:{name}": row for name in recording.names})
    makers.update({f"file:{path}": row for path in recording.wrote})
