"""Makes the plan, from a run's history and the saved notebook."""

from __future__ import annotations

import ast
import builtins
import time
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from nb_durable.analysis import analyse
from nb_durable.analysis.cells import Cell, Options, Outline, needed_after
from nb_durable.analysis.points import Points
from nb_durable.errors import Problem
from nb_durable.inputs import OUTSIDE_KINDS, InputKey, InputKind, kind_of, name_input, shorten, subject_of
from nb_durable.plan.flow import NOT_YET, Flow, Provenance
from nb_durable.plan.forecast import Forecast, KernelView, condition
from nb_durable.plan.listing import ListedCell, listing
from nb_durable.plan.model import Plan, Row, WriteRow
from nb_durable.redact import redact
from nb_durable.runs.archive import Archive
from nb_durable.runs.model import Step, StepResult
from nb_durable.runs.reasons import Reason, Why
from nb_durable.runs.records import Checkpointed, Status
from nb_durable.validity.checkpoints import CheckpointJudge
from nb_durable.validity.file_versions import FileVersions
from nb_durable.validity.verdict import Action, Judge

_LISTED = OUTSIDE_KINDS | {InputKind.VARIABLE, InputKind.STREAM}  # of the kinds of input; every step has the others


class _Outlook(NamedTuple):
    """What one row says."""

    action: Action
    text: str
    result: StepResult | None = None
    reason: Reason | None = None
    checkpoint: Checkpointed | None = None  # to go on from


def make_plan(
    archive: Archive,
    outline: Outline | None = None,
    *,
    resuming: bool = False,
    past: bool = False,
    view: KernelView | None = None,
) -> Plan:
    """`resuming`: the plan is for an attempt that has not begun, and bears its number.

    `past`: it tells what the latest attempt did, although that has ended. A completed run's plan always does.
    """
    run, ref = archive.run, archive.reader.ref
    planner = _Planner(archive, outline, view or KernelView(), past or run.status is Status.COMPLETED)
    for entry in listing(archive, outline, planner.attempt, planner.view.saved_at):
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
        view=planner.view,
    )


class _Planner:
    """Goes down the notebook. A step that the attempt has reached tells its past, and any other its future."""

    def __init__(self, archive: Archive, outline: Outline | None, view: KernelView, over: bool) -> None:
        self.run, self.view, self.over = archive.run, view, over
        begun = over or self.run.status is Status.RUNNING
        self.archive, self.outline, self.attempt = archive, outline, self.run.attempt + (not begun)
        self.files, self.flow = FileVersions(archive, lambda key: outline is None or key in outline.positions), Flow()
        self.rows: list[Row] = []
        self.unmet = 0  # the cells other than steps that the run has never executed

    def take(self, entry: ListedCell) -> None:
        step, cell, gone = entry
        if step is None:
            assert cell
            return self._plain(cell)
        behind = bool(cell and self._editor_is_ahead(step, cell))
        cell = None if behind else cell
        outlook, reached = self._judge(step, cell)
        if gone:
            outlook = _Outlook(Action.RUN, "it failed, and is no longer in the notebook")
        row = self._row(step, cell, outlook, reached)
        row.gone, row.cell = gone, entry.cell
        self.rows.append(row)
        self._connect(row, step, cell, outlook)
        if behind and row.action is Action.REPLAY and not reached:
            row.reason += " (going by its unsaved code)"
        return None

    def _editor_is_ahead(self, step: Step, cell: Cell) -> bool:
        last = step.results[-1] if step.results else None
        return bool(last and last.code != cell.digest and last.started > self.view.saved_at)

    def _plain(self, cell: Cell) -> None:
        if cell.code and not cell.ours:
            since = self.run.cells.get(cell.digest, NOT_YET)
            made = cell.code.binds - _imported(cell)
            self.flow.derive(_variables(made), _variables(cell.code.reads), since, "an edited cell above")
            self.unmet += since == NOT_YET

    def _judge(self, step: Step, cell: Cell | None) -> tuple[_Outlook, bool]:
        """The outlook, and whether it tells the past."""
        last = step.results[-1] if step.results else None
        if step.visited != self.attempt:
            completed = self.run.status is Status.COMPLETED
            return _Outlook(Action.RUN, "not reached") if completed else self._future(step, cell), False
        if step.status is Status.RUNNING:
            return _Outlook(Action.RUN, _because("running", step), last), True
        used = next((result for result in step.results if result.finished == step.finished), None)
        if used and not used.owes and used.outcome is not Status.STOPPED:
            past = _Outlook(Action.REPLAY, "replayed" if step.replayed else _because("ran", step) + " · recorded", used)
        elif step.status is Status.SKIPPED:
            past = _Outlook(Action.REPLAY, "skipped by --when")
        else:
            return self._future(step, cell), not step.allowed
        if self.over:
            return past, True
        passed = self.view.passed is None or step.key in self.view.passed
        if step.auto and not passed and not step.keep:
            return _Outlook(Action.RUN, "auto mode executes it again in this kernel", used), False
        future = self._future(step, cell)
        return (past, True) if passed and future.action.replays else (future, False)

    def _future(self, step: Step, cell: Cell | None) -> _Outlook:
        last = step.results[-1] if step.results else None
        if cell:
            options = cell.options or Options()
        else:
            options = Options(allow_fail=True, drop=tuple(self.archive.recording(last.blob).dropped) if last else ())
        when = options.when and redact(options.when)
        decision = step.decisions.get(analyse(options.when, str).digest) if options.when else None
        if decision and not decision.value:
            return _Outlook(Action.REPLAY, f"skip, while `{when}` is false")
        if cell is None and step.status is Status.SKIPPED:
            return _Outlook(Action.REPLAY, "skipped by --when")
        code = cell.digest if cell else last.code if last else ""
        present = Forecast(self.files, code, options.ttl, view=self.view, flow=self.flow)
        needed = partial(needed_after, self.outline, cell)
        judge = Judge(step, options, present, self.attempt, self.archive.recording, needed)
        verdict = judge.decide()
        if verdict.action is Action.REPLAY and not step.keep and (why := _found_out_of_date(step)):
            verdict = replace(judge.execute(Reason(Why.INPUTS_DRIFTED, why)), result=verdict.result)
        checkpoint, repeats = (None, True) if verdict.action.replays else self._checkpoint(judge, cell)
        if not repeats:
            verdict = replace(verdict, action=Action.RUN)
        outlook = _Outlook(verdict.action, verdict.explain(step), verdict.result, verdict.reason, checkpoint)
        if outlook.action is Action.REPLAY:
            return outlook
        outlook = _with_writes(step, outlook)
        return outlook._replace(text=f"{outlook.text}; only if `{when}`") if options.when and not decision else outlook

    def _checkpoint(self, judge: Judge, cell: Cell | None) -> tuple[Checkpointed | None, bool]:
        """The furthest that seems to hold, and whether executing could repeat a write all the same."""
        is_known = judge.step.checkpoints and cell and cell.code
        points = Points(ast.parse(cell.python).body, cell.digest) if cell and is_known else None
        checkpoints = CheckpointJudge(judge, self.archive, points)
        for record in checkpoints.candidates():
            if not checkpoints.objection(record, judge.present):
                if self.view.looks:
                    self.view.repeats[record.seq] = checkpoints.may_repeat_writes(record)
                return record, self.view.repeats.get(record.seq, True)
        return None, True

    def _row(self, step: Step, cell: Cell | None, outlook: _Outlook, reached: bool) -> Row:
        unreached = step.status is Status.PENDING and self.run.status not in (Status.PENDING, Status.RUNNING)
        row = Row(
            len(self.rows) + 1,
            step.key,
            cell.label if cell else step.label,
            Status.SKIPPED if unreached else step.status,
            outlook.action,
            outlook.text,
            reached=reached,
            replayed=step.replayed and step.visited == self.run.attempt,
            started=step.started,
            finished=step.finished,
            seconds=outlook.result.seconds if outlook.result else 0.0,
            size=outlook.result.size if outlook.result else 0,
            progress=step.progress,
            changed=list(outlook.reason.inputs if outlook.reason else ()),
            writes=[
                WriteRow(write.intent.function, write.at, write.receipt is not None) for write in step.writes.values()
            ],
            marks=list(step.marks),
            spend=dict(step.spend),
            unsandboxed=step.unsandboxed,
            error=step.error,
            problem=step.problem,
        )
        if found := outlook.checkpoint:
            row.checkpoint, row.line, row.skipped = True, found.line, found.saves
            row.progress = (found.done, found.total) if found.done else None
        elif reached and not row.replayed:
            row.skipped = step.skipped
        if row.ahead:
            _estimate(row, step, time.time())
        return row

    def _connect(self, row: Row, step: Step, cell: Cell | None, outlook: _Outlook) -> None:
        """Note what feeds the step and what it feeds, and doubt its replay if some of that may have changed."""
        result, workspace = outlook.result, self.archive.workspace
        code = cell.code if cell and not (result and result.code == cell.digest) else None
        inputs, made = (_variables(code.reads), _variables(code.binds)) if code else ([], [])
        if result:
            recording = self.archive.recording(result.blob)
            telling = [key for key in recording.inputs if kind_of(key) in _LISTED]
            row.inputs = [name_input(key, workspace) for key in telling if not _built_in(key, self.flow)]
            row.variables, row.files = recording.names, [shorten(path, workspace) for path in recording.wrote]
            inputs += telling
            made += [*_variables(recording.names), *(InputKind.FILE.key(path) for path in recording.wrote)]
        row.needs = self.flow.feeders(inputs)
        since: float = NOT_YET if row.ahead else 0
        source = f'"{row.name}"'
        if result and outlook.action.replays:
            self.files.advance(result)
            since = result.seq
            newer = self.flow.newer(inputs, max(result.seq, result.checked - 1))
            if newer and not (row.reached or step.keep):
                row.doubtful, since, source = True, NOT_YET, newer.source
            if row.action is Action.REPLAY and not (row.reached or outlook.reason):
                given = f"{source} gives the same values" if row.doubtful else condition(self.view, result.seq)
                row.reason = f"replay, if {given}"
        if result or row.ahead:
            self.flow.make(made, Provenance(frozenset([row.number]), since, source))


def _variables(names: Collection[str]) -> list[InputKey]:
    return [InputKind.VARIABLE.key(name) for name in sorted(names)]


def _imported(cell: Cell) -> set[str]:
    """One more import in a cell casts no doubt on the others."""
    statements = ast.parse(cell.python).body if cell.code and cell.code.imports else []
    aliases = (alias for node in statements if isinstance(node, ast.Import | ast.ImportFrom) for alias in node.names)
    return {alias.asname or alias.name.partition(".")[0] for alias in aliases}


def _built_in(key: InputKey, flow: Flow) -> bool:
    name = subject_of(key) if kind_of(key) is InputKind.VARIABLE else ""
    return (name == "get_ipython" or hasattr(builtins, name)) and not flow.newer([key], -1)


def _because(verb: str, step: Step) -> str:
    began = step.began
    return f"{verb} again: {began.reason}" if began and began.why not in ("", Why.NOT_RUN) else verb


def _found_out_of_date(step: Step) -> str | None:
    """The last visit saw the step's variables, which a plan cannot, and would not replay it."""
    if step.problem == Problem.COSTLY_STEP.code:
        return "it is costly and out of date: keep or redo it"
    began_since = step.started is not None and step.started > step.results[-1].finished
    if began_since and step.status is not Status.SKIPPED and step.began and step.began.why != Why.CODE_CHANGED:
        return f"{step.began.reason}, and it has not been recorded since"
    return None


def _with_writes(step: Step, outlook: _Outlook) -> _Outlook:
    if step.allowed:
        return outlook._replace(text="allowed to repeat its writes once")
    if doubt := next((write for write in step.writes.values() if write.receipt is None and write.intent.blind), None):
        return outlook._replace(action=Action.WARN, text=f"`{doubt.intent.function}` may or may not have been sent")
    if step.refused:
        what = f"it {step.marks[0]}" if step.marks else "its writes cannot be confirmed"
        return outlook._replace(action=Action.WARN, text=f"stopped to ask, since {what}")
    return outlook


def _estimate(row: Row, step: Step, now: float) -> None:
    """By its pace if it reports progress, or else by how long it took before."""
    running = row.reached and step.status is Status.RUNNING
    pace = step.pace or (row.checkpoint and row.progress and row.skipped / row.progress[0])
    if pace and row.progress and row.progress[1]:
        row.left = pace * max(row.progress[1] - row.progress[0], 0)
    elif step.started and running:
        row.left = left if (left := row.seconds - (now - step.started)) > 0 else None
    elif row.seconds:
        row.left = max(row.seconds - row.skipped, 0)
    elif step.started and step.finished and step.status is Status.COMPLETED:
        row.left = step.finished - step.started
