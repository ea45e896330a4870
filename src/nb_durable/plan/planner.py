"""The plan: what a resume will do with each step, and what has happened to it. Every view draws this model."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from nb_durable.analysis.cells import Cell, Options, Outline
from nb_durable.errors import Problem
from nb_durable.plan.flow import NOT_YET, Flow, Origin
from nb_durable.plan.forecast import FromTheTop, Sight
from nb_durable.plan.listing import Entry, listing
from nb_durable.redact import redact
from nb_durable.runs.archive import Archive
from nb_durable.runs.model import Status, Step
from nb_durable.state import analyse
from nb_durable.validity.verdict import OUTSIDE_KINDS, Mark, Verdict, decide, guard, kind_of, name_input, shorten

_LISTED = OUTSIDE_KINDS | {"var", "stream"}  # of the kinds of input; every step has the others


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
    checkpoint: bool = False  # the progress is that of a loop's last checkpoint
    left: float | None = None  # the seconds that it will still execute for, where its past tells
    gone: bool = False  # it failed, and has left the notebook since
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
        return not (self.mark.replays or self.gone)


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
    sight: Sight = field(default_factory=Sight, repr=False, compare=False)

    @property
    def saved(self) -> float:
        """The seconds that replay saves, or has saved."""
        sure = (row for row in self.rows if row.mark.replays and not row.doubtful)
        return sum(row.seconds for row in sure if row.replayed or not row.reached)

    @property
    def in_doubt(self) -> float:
        """The seconds that it may save as well."""
        return sum(row.seconds for row in self.rows if row.doubtful)


def make_plan(
    archive: Archive,
    outline: Outline | None = None,
    *,
    resuming: bool = False,
    past: bool = False,
    sight: Sight | None = None,
) -> Plan:
    """`resuming`: the plan is for an attempt that has not begun, and bears its number.

    `past`: it tells what the latest attempt did, although that has ended. A completed run's plan always does.
    """
    run, ref = archive.run, archive.reader.ref
    planner = _Planner(archive, outline, sight or Sight(), past or run.status is Status.COMPLETED)
    for entry in listing(archive, outline, planner.world.attempt, planner.sight.saved_at):
        planner.take(entry)
    notes = [*archive.reader.notes]
    notes += [f"A plain cell will execute again, and it {m[0]}: {label}" for label, m in run.plain_writes.items() if m]
    if planner.unmet and run.status is not Status.COMPLETED and any(step.auto for step in [*run.steps.values()]):
        notes.append(f"Auto mode lists a cell once it has proved slow. Cells not executed yet: {planner.unmet:,}.")
    if resuming and run.status is Status.RUNNING:
        notes.append(f"Process {ref.owner()} has this run. No other can go on with it until that one ends.")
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
        rows=planner.rows,
        notes=notes,
        whole=bool(outline or run.source),
        sight=planner.sight,
    )


class _Planner:
    """Goes down the notebook. A step that the attempt has reached tells its past, and any other its future."""

    def __init__(self, archive: Archive, outline: Outline | None, sight: Sight, over: bool) -> None:
        self.run, self.sight, self.over = archive.run, sight, over
        begun = over or self.run.status is Status.RUNNING
        self.world = FromTheTop(archive, outline, self.run.attempt + (not begun), sight)
        self.flow = self.world.flow
        self.rows: list[Row] = []
        self.unmet = 0  # the cells other than steps that the run has never executed

    def take(self, entry: Entry) -> None:
        step, cell, gone = entry
        if step is None:
            assert cell
            return self._plain(cell)
        behind = bool(cell and self._editor_is_ahead(step, cell))
        self.world.cell = cell = None if behind else cell
        verdict, reached = self._judge(step, cell)
        if gone:
            verdict = Verdict(Mark.RUN, "it failed, and is no longer in the notebook")
        row = self._row(step, cell, verdict, reached)
        row.gone = gone
        self.rows.append(row)
        self._connect(row, step, cell, verdict)
        if behind and row.mark is Mark.REPLAY and not reached:
            row.reason += " (going by its unsaved code)"
        return None

    def _editor_is_ahead(self, step: Step, cell: Cell) -> bool:
        last = step.results[-1] if step.results else None
        return bool(last and last.code != cell.digest and last.started > self.sight.saved_at)

    def _plain(self, cell: Cell) -> None:
        if cell.code and not cell.ours:
            since = self.run.cells.get(cell.digest, NOT_YET)
            made = cell.code.binds - _imported(cell)
            self.flow.derive(_variables(made), _variables(cell.code.reads), since, "an edited cell above")
            self.unmet += since == NOT_YET

    def _judge(self, step: Step, cell: Cell | None) -> tuple[Verdict, bool]:
        """The verdict, and whether it tells the past."""
        last = step.results[-1] if step.results else None
        if step.visited != self.world.attempt:
            completed = self.run.status is Status.COMPLETED
            return Verdict(Mark.RUN, "not reached") if completed else self._future(step, cell), False
        if step.status is Status.RUNNING:
            return Verdict(Mark.RUN, _because("running", step), last), True
        used = next((result for result in step.results if result.finished == step.finished), None)
        if used and not used.owes and used.outcome is not Status.STOPPED:
            past = Verdict(Mark.REPLAY, "replayed" if step.replayed else _because("ran", step) + " · recorded", used)
        elif step.status is Status.SKIPPED:
            past = Verdict(Mark.REPLAY, "skipped by --when")
        else:
            return self._future(step, cell), not step.allowed
        if self.over:
            return past, True
        passed = self.sight.trail is None or step.key in self.sight.trail
        if step.auto and not passed and not step.keep:
            return Verdict(Mark.RUN, "auto mode executes it again in this kernel", used), False
        future = self._future(step, cell)
        return (past, True) if passed and future.replays else (future, False)

    def _future(self, step: Step, cell: Cell | None) -> Verdict:
        last = step.results[-1] if step.results else None
        if cell:
            options = cell.options or Options()
        else:
            options = Options(allow_fail=True, drop=tuple(self.world.recording(last).dropped) if last else ())
        when = options.when and redact(options.when)
        decision = step.decisions.get(analyse(options.when, str).digest) if options.when else None
        if decision and not decision["value"]:
            return Verdict(Mark.REPLAY, f"skip, while `{when}` is false")
        if cell is None and step.status is Status.SKIPPED:
            return Verdict(Mark.REPLAY, "skipped by --when")
        verdict = decide(step, cell.digest if cell else last.code if last else "", options, self.world)
        if verdict.mark is Mark.REPLAY and not step.keep and (why := _found_out_of_date(step)):
            verdict = guard(step, options, self.world.attempt, Verdict(Mark.RUN, why, verdict.result))
        if verdict.mark is Mark.REPLAY:
            return verdict
        verdict = _with_writes(step, verdict)
        undecided = options.when and not decision
        return replace(verdict, reason=f"{verdict.reason}; only if `{when}`") if undecided else verdict

    def _row(self, step: Step, cell: Cell | None, verdict: Verdict, reached: bool) -> Row:
        unreached = step.status is Status.PENDING and self.run.status not in (Status.PENDING, Status.RUNNING)
        row = Row(
            len(self.rows) + 1,
            step.key,
            cell.label if cell else step.label,
            Status.SKIPPED if unreached else step.status,
            verdict.mark,
            verdict.reason,
            reached=reached,
            replayed=step.replayed and step.visited == self.run.attempt,
            started=step.started,
            finished=step.finished,
            seconds=verdict.result.seconds if verdict.result else 0.0,
            size=verdict.result.size if verdict.result else 0,
            progress=step.progress,
            changed=list(verdict.changed),
            writes=[WriteRow(write.function, write.at, write.receipt is not None) for write in step.writes.values()],
            marks=list(step.marks),
            spend=dict(step.spend),
            unsandboxed=step.unsandboxed,
            error=step.error,
        )
        if row.ahead:
            _estimate(row, step, self.world.now)
        return row

    def _connect(self, row: Row, step: Step, cell: Cell | None, verdict: Verdict) -> None:
        """Note what feeds the step and what it feeds, and doubt its replay if some of that may have changed."""
        result, workspace = verdict.result, self.world.workspace
        code = cell.code if cell and not (result and result.code == cell.digest) else None
        inputs, made = (_variables(code.reads), _variables(code.binds)) if code else ([], [])
        if result:
            recording = self.world.recording(result)
            telling = [key for key in recording.inputs if kind_of(key) in _LISTED]
            row.inputs = [name_input(key, workspace) for key in telling if not _built_in(key, self.flow)]
            row.variables, row.files = recording.names, [shorten(path, workspace) for path in recording.wrote]
            inputs += telling
            made += [*_variables(recording.names), *(f"file:{path}" for path in recording.wrote)]
        row.needs = self.flow.feeders(inputs)
        since: float = NOT_YET if row.ahead else 0
        source = f'"{row.name}"'
        if result and verdict.replays:
            self.world.files.advance(result)
            since = result.seq
            newer = self.flow.newer(inputs, max(result.seq, result.checked - 1))
            if newer and not (row.reached or step.keep):
                row.doubtful, since, source = True, NOT_YET, newer.source
            if row.mark is Mark.REPLAY and not (row.reached or verdict.cause):
                condition = f"{source} gives the same values" if row.doubtful else self.world.condition(result)
                row.reason = f"replay, if {condition}"
        if result or row.ahead:
            self.flow.make(made, Origin(frozenset([row.number]), since, source))


def _variables(names: Collection[str]) -> list[str]:
    return [f"var:{name}" for name in sorted(names)]


def _imported(cell: Cell) -> set[str]:
    """One more import in a cell casts no doubt on the others."""
    statements = ast.parse(cell.python).body if cell.code and cell.code.imports else []
    aliases = (alias for node in statements if isinstance(node, ast.Import | ast.ImportFrom) for alias in node.names)
    return {alias.asname or alias.name.partition(".")[0] for alias in aliases}


def _built_in(key: str, flow: Flow) -> bool:
    name = key.removeprefix("var:")
    return (name == "get_ipython" or hasattr(builtins, name)) and not flow.newer([key], -1)


def _because(verb: str, step: Step) -> str:
    return verb if step.reason == "not run yet" else f"{verb} again: {step.reason}"


def _found_out_of_date(step: Step) -> str | None:
    """The last visit saw the step's variables, which a plan cannot, and would not replay it."""
    if step.error and Problem.COSTLY_STEP.code in step.error:
        return "it is costly and out of date: keep or redo it"
    began_since = step.started is not None and step.started > step.results[-1].finished
    if began_since and step.status is not Status.SKIPPED and step.reason != "its code changed":
        return f"{step.reason}, and it has not been recorded since"
    return None


def _with_writes(step: Step, verdict: Verdict) -> Verdict:
    if step.allowed:
        return replace(verdict, reason="allowed to repeat its writes once")
    if doubt := next((write for write in step.writes.values() if write.receipt is None and write.blind), None):
        return replace(verdict, mark=Mark.WARN, reason=f"`{doubt.function}` may or may not have been sent")
    if step.refused:
        what = f"it {step.marks[0]}" if step.marks else "its writes cannot be confirmed"
        return replace(verdict, mark=Mark.WARN, reason=f"stopped to ask, since {what}")
    return verdict


def _estimate(row: Row, step: Step, now: float) -> None:
    """By its pace if it reports progress, or else by how long it took before."""
    running = row.reached and step.status is Status.RUNNING
    if step.checkpoints and step.status in (Status.RUNNING, Status.STOPPED, Status.FAILED) and not running:
        last = max(step.checkpoints.values(), key=lambda record: record["at"])
        row.progress, row.checkpoint = (last["done"], last["total"]), True
    if step.pace and row.progress and row.progress[1]:
        row.left = step.pace * max(row.progress[1] - row.progress[0], 0)
    elif step.started and running:
        row.left = left if (left := row.seconds - (now - step.started)) > 0 else None
    elif row.seconds:
        row.left = row.seconds
    elif step.started and step.finished and step.status is Status.COMPLETED:
        row.left = step.finished - step.started
