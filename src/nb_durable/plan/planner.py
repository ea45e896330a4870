"""Makes the plan, from a run's history and the notebook's cells."""

from __future__ import annotations

import builtins
import math
import time
from collections.abc import Collection, Iterable
from dataclasses import replace

from nb_durable.analysis.cells import Cell, Options, Outline
from nb_durable.inputs import OUTSIDE_KINDS, InputKey, InputKind, kind_of, name_input, shorten, subject_of
from nb_durable.joining.room import notes_for_plan
from nb_durable.plan.deaths import death_notes
from nb_durable.plan.derivations import CALLBACKS, Derivations
from nb_durable.plan.forecast import UNKNOWN, UNSAVED, Forecast, KernelView
from nb_durable.plan.listing import ListedCell, listing
from nb_durable.plan.model import Plan, Row, WriteRow
from nb_durable.plan.notes import PlanNotes
from nb_durable.plan.outlook import Outlook, StepForecaster
from nb_durable.runs.archive import Archive
from nb_durable.runs.model import Step
from nb_durable.runs.reasons import Cause, Why
from nb_durable.runs.records import Status
from nb_durable.validity.file_versions import FileVersions
from nb_durable.validity.verdict import Action

_LISTED = OUTSIDE_KINDS | {InputKind.VARIABLE, InputKind.STREAM}  # of the kinds of input; every step has the others
_GONE = Outlook(Action.RUN, "it failed, and is no longer in the notebook")
_UNSAVED_STEP = "the editor still has the code that was not saved"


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
    deleted = {cell for cell, edit in planner.notes.edits.copy().items() if edit.deleted}
    for entry in listing(archive, outline, planner.attempt, planner.view.saved_at, deleted):
        planner.take(entry)
    notes = [*archive.reader.notes, *death_notes(archive, planner.notes), *notes_for_plan(archive)]
    notes += [f"A plain cell will execute again, and it {m[0]}: {label}" for label, m in run.plain_writes.items() if m]
    ahead = outline.cells if outline and not planner.over else ()
    if broken := next((cell for cell in ahead if not cell.code), None):
        notes.append(f"Run All will stop at a cell that does not parse: {broken.label}")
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
        calls=sum(count for attempt, count in [*planner.notes.calls.values()] if attempt == planner.attempt),
        view=planner.view,
    )


class _Planner:
    """Goes down the notebook. A step that the attempt has reached tells its past, and any other its future."""

    def __init__(self, archive: Archive, outline: Outline | None, view: KernelView, over: bool) -> None:
        self.run, self.view, self.over = archive.run, view, over
        begun = over or self.run.status is Status.RUNNING
        self.archive, self.outline, self.attempt = archive, outline, self.run.attempt + (not begun)
        self.files = FileVersions(archive, lambda key: outline is None or key in outline.positions)
        self.notes = view.notes or PlanNotes(archive.reader)
        self.derivations = view.derivations.from_the_top() if view.derivations else Derivations(archive.workspace)
        # The cells that the editor may have otherwise than the outline does.
        edits = self.notes.edits.copy().items()
        self.unsaved = {cell: edit for cell, edit in edits if edit.at > view.saved_at and cell not in view.edited}
        self._set_by_callbacks: set[str] = set()
        self.rows: list[Row] = []
        self.unmet = 0  # the cells other than steps that the run has never executed
        self._feeders: dict[InputKey, set[int]] = {}  # the numbers of the nearest steps that each value comes from

    def take(self, entry: ListedCell) -> None:
        step, cell, gone = entry
        if cell:
            self.derivations.arrive(cell)
            self.derivations.doubt_outside((key for edit in self.unsaved.values() for key in edit.outside), UNSAVED)
        self.derivations.cast_doubt((name for edit in self.unsaved.values() for name in edit.names), (), UNSAVED)
        self.derivations.cast_doubt(self._set_by_callbacks, (), CALLBACKS)
        if cell and (cell.options or cell.key not in self.view.executed):
            changes = self.notes.callbacks.get(cell.key, {}).values()
            self._set_by_callbacks.update(name for change in changes for name in change.names)
        if step is None:
            assert cell
            return self._plain(cell)
        future = _GONE if gone else self._future(step, cell)
        outlook, reached = (future, False) if gone else self._with_past(step, future)
        row = self._row(step, cell, outlook, reached)
        row.gone, row.cell = gone, cell
        self.rows.append(row)
        self._connect(row, cell, outlook)
        if cell:
            self._follow(cell, outlook if reached and self.over else future)
        return None

    def _plain(self, cell: Cell) -> None:
        if not cell.code or cell.only_ours:
            return
        step, doubt = self.run.steps.get(cell.key), UNSAVED * (cell.id in self.unsaved)
        kept = bool(step and step.results and cell.key not in self.view.executed)  # auto mode puts its values back
        self.derivations.execute(cell, self.notes.touched.get(cell.digest), doubt=doubt, steady=kept)
        if cell.key not in self.view.executed:
            self.derivations.move_widgets(cell.key, self.notes.widgets.get(cell.key, {}))
        self._feed(_variables(cell.code.binds), self._feeders_of(_variables(cell.code.reads)))
        self.unmet += cell.digest not in self.run.cells and not cell.ours

    def _follow(self, cell: Cell, future: Outlook) -> None:
        """What the step will do to the inputs of those below."""
        result = future.result
        recording = self.archive.recording(result.blob) if result else None
        own = f'"{cell.label}" gives the same values'
        if not cell.code or (future.action.replays and not (result or future.doubt)):
            return
        if result and recording and future.action.replays:
            self.files.advance(result)
            self.derivations.replay(cell, recording, result.finished, doubt=future.doubt)
            self.derivations.move_widgets(cell.key, self.notes.widgets.get(cell.key, {}))
        elif result and recording and future.reason and future.reason.cause is Cause.OBSTACLE:
            self.derivations.replay(cell, recording, result.finished, doubt=own)
        else:
            self.derivations.execute(cell, None, salt=own, doubt=own)
            if recording:
                self.derivations.cast_doubt(set(recording.names) - cell.code.always_binds, recording.wrote, own)

    def _future(self, step: Step, cell: Cell | None) -> Outlook:
        if self.run.status is Status.COMPLETED:
            return Outlook(Action.RUN, "not reached")
        last = step.results[-1] if step.results else None
        if step.auto and step.visited == self.attempt and not (self._has_passed(step) or step.keep or self.over):
            return Outlook(Action.RUN, "auto mode executes it again in this kernel", last)
        is_newer = cell and last and last.code != cell.digest and last.started > self.view.saved_at
        if cell is None:  # nothing tells how the cells above it stand
            found = self._forecast(step, None)
            return replace(found, text=f"replay, if {UNKNOWN}") if found.text == "replay" and not found.doubt else found
        if not (cell.id in self.unsaved or (is_newer and cell.id not in self.view.edited)):
            return self._forecast(step, cell)
        # Nobody can tell whether the editor still has the code that last executed.
        either = (self._forecast(step, cell), self._forecast(step, None))
        replaying = next((each for each in either if each.action.replays), None)
        return replace(replaying, doubt=_UNSAVED_STEP) if replaying else either[0]

    def _forecast(self, step: Step, cell: Cell | None) -> Outlook:
        code = cell.digest if cell else step.results[-1].code if step.results else ""
        reached_at = self.view.executed.get(step.key, -math.inf)
        present = Forecast(
            self.files,
            code,
            ((cell and cell.options) or Options()).ttl,
            view=self.view,
            notes=self.notes,
            derivations=self.derivations if cell else None,
            has_met_unsaved_cells=all(edit.at < reached_at for edit in self.unsaved.values()),
        )
        return StepForecaster(self.archive, self.outline, self.attempt, step, cell, present).outlook()

    def _has_passed(self, step: Step) -> bool:
        return self.view.passed is None or step.key in self.view.passed

    def _with_past(self, step: Step, future: Outlook) -> tuple[Outlook, bool]:
        """What the row says, and whether that is what has happened."""
        last = step.results[-1] if step.results else None
        if step.visited != self.attempt:
            return future, False
        if step.status is Status.RUNNING:
            return Outlook(Action.RUN, _because("running", step), last), True
        used = next((result for result in reversed(step.results) if result.finished == step.finished), None)
        if used and not used.owes and used.outcome is not Status.STOPPED:
            past = Outlook(Action.REPLAY, "replayed" if step.replayed else _because("ran", step) + " · recorded", used)
        elif step.status is Status.SKIPPED:
            past = Outlook(Action.REPLAY, "skipped by --when")
        else:
            return future, not (step.allowed or future.action is Action.REPLAY)
        if self.over:
            return past, True
        same = future.action.replays and bool(future.result) == bool(past.result)
        return (replace(past, doubt=future.doubt), True) if self._has_passed(step) and same else (future, False)

    def _row(self, step: Step, cell: Cell | None, outlook: Outlook, reached: bool) -> Row:
        unreached = step.status is Status.PENDING and self.run.status not in (Status.PENDING, Status.RUNNING)
        result, reason, running = outlook.result, outlook.reason, reached and step.status is Status.RUNNING
        has_records = bool(step.results or step.checkpoints or step.starts) and not running
        row = Row(
            len(self.rows) + 1,
            step.key,
            cell.label if cell else step.label,
            Status.SKIPPED if unreached else step.status,
            outlook.action,
            outlook.text,
            reached=reached,
            replayed=step.replayed and step.visited == self.run.attempt,
            doubt=outlook.doubt,
            skips=outlook.action is Action.REPLAY and result is None,
            can_redo=has_records,
            can_keep=has_records and not step.keep and outlook.would_gain_by_keep,
            failure_allowed=bool(result and result.outcome is Status.FAILED and outlook.action.replays),
            started=step.started,
            finished=step.finished,
            seconds=result.seconds if result else 0.0,
            size=result.size if result else 0,
            progress=step.progress if running or outlook.has_calls else None,
            changed=list(reason.inputs if reason else ()),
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

    def _connect(self, row: Row, cell: Cell | None, outlook: Outlook) -> None:
        """Note what feeds the step, and what it feeds."""
        result, workspace = outlook.result, self.archive.workspace
        code = cell.code if cell and not (result and result.code == cell.digest) else None
        inputs, made = (_variables(code.reads), _variables(code.binds)) if code else ([], [])
        if result:
            recording = self.archive.recording(result.blob)
            telling = [key for key in recording.inputs if kind_of(key) in _LISTED]
            row.inputs = [name_input(key, workspace) for key in telling if key in self._feeders or not _built_in(key)]
            row.variables, row.files = recording.names, [shorten(path, workspace) for path in recording.wrote]
            inputs += telling
            made += [*_variables(recording.names), *(InputKind.FILE.key(path) for path in recording.wrote)]
            if cell is None and outlook.action.replays:
                self.files.advance(result)
        row.needs = sorted(self._feeders_of(inputs))
        if result or row.ahead:
            self._feed(made, {row.number})

    def _feed(self, keys: Iterable[InputKey], steps: set[int]) -> None:
        self._feeders.update(dict.fromkeys(keys, steps))

    def _feeders_of(self, keys: Iterable[InputKey]) -> set[int]:
        return {number for key in keys for number in self._feeders.get(key, ())}


def _variables(names: Collection[str]) -> list[InputKey]:
    return [InputKind.VARIABLE.key(name) for name in sorted(names)]


def _built_in(key: InputKey) -> bool:
    name = subject_of(key) if kind_of(key) is InputKind.VARIABLE else ""
    return name == "get_ipython" or hasattr(builtins, name)


def _because(verb: str, step: Step) -> str:
    began = step.began
    return f"{verb} again: {began.reason}" if began and began.why not in ("", Why.NOT_RUN) else verb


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
