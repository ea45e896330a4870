"""Runs and plans as JSON, for `--json` and the server. The OpenAPI document is made from these types."""

from __future__ import annotations

from typing import Any, NotRequired

from typing_extensions import TypedDict  # pydantic cannot read typing's own before Python 3.12

from nb_durable.batch.commands.terminal import text_of
from nb_durable.errors import Refusal
from nb_durable.joining.listing import status_of
from nb_durable.journal import RunRef
from nb_durable.plan.forecast import KernelView
from nb_durable.plan.model import Plan, Row
from nb_durable.plan.planner import make_plan
from nb_durable.redact import redact, redact_data
from nb_durable.runs.archive import Archive, inspect
from nb_durable.runs.events import timestamp
from nb_durable.runs.model import Run
from nb_durable.runs.records import Status


class Error(TypedDict):
    code: str | None
    title: str
    message: str
    fields: NotRequired[dict[str, str]]


class StepDocument(TypedDict):
    name: str
    status: Status
    output: str | None
    startedAt: str | None
    finishedAt: str | None
    replayed: bool
    error: NotRequired[str]


class RunDocument(TypedDict):
    id: str | None
    status: Status
    notebook: str
    args: dict[str, Any]
    steps: list[StepDocument]
    startedAt: str | None
    finishedAt: str | None
    attempt: int
    spend: dict[str, float]
    error: NotRequired[Error]


class ListedRun(RunDocument):
    bytes: int
    fault: str | None


class PlannedStep(TypedDict):
    number: int
    name: str
    status: Status
    mark: str
    action: str
    reason: str
    seconds: float


class PlanDocument(TypedDict):
    id: str
    status: Status
    notebook: str
    attempt: int
    secondsSaved: float
    steps: list[PlannedStep]
    notes: list[str]


def bare(run: str | None, status: Status, notebook: str, args: dict[str, Any]) -> RunDocument:
    """Of a run that has no journal: it was pruned, or none was kept."""
    return RunDocument(
        id=run,
        status=status,
        notebook=notebook,
        args=args,
        steps=[],
        startedAt=None,
        finishedAt=None,
        attempt=0,
        spend={},
    )


def of_run(archive: Archive) -> RunDocument:
    run, plan = archive.run, make_plan(archive, view=KernelView(looks=False))
    document = bare(run.id, plan.status, plan.notebook, redact_data(run.args))
    document["steps"] = [_step(archive, row) for row in plan.rows]
    document["startedAt"], document["finishedAt"] = _time(run.started), _time(run.finished)
    document["attempt"], document["spend"] = run.attempt, dict(run.spend)
    if error := error_outside_steps(run):
        document["error"] = error
    return document


def error_outside_steps(run: Run) -> Error | None:
    error: Any = run.error
    if not error:
        return None
    text = f"{error['code']} {error['title']}: {error['message']}" if error["code"] else error["message"]
    in_step = any(step.error == text for step in run.steps.values() if step.visited == run.attempt)
    # A refusal is the run's wherever it was raised, so that a program finds its code.
    return None if in_step and not error["code"] else error


def error_notes(run: Run) -> list[str]:
    """That error, for a plan, whose rows tell only of steps."""
    error = error_outside_steps(run)
    return [f"{error['code'] or ''} {error['title']}: {error['message']}".lstrip()] if error else []


def listed(ref: RunRef) -> ListedRun:
    """A run that cannot be opened is listed with what it claims, and why."""
    try:
        with inspect(ref) as archive:
            document, fault = of_run(archive), None
    except Refusal as refusal:
        document, fault = bare(ref.id, status_of(ref), ref.meta.notebook, {}), str(refusal)
        document["startedAt"] = _time(ref.meta.created)
    return {**document, "bytes": ref.size(), "fault": fault}


def of_plan(plan: Plan) -> PlanDocument:
    steps = [
        PlannedStep(
            number=row.number,
            name=row.name,
            status=row.status,
            mark=row.action.value,
            action=row.action.name.lower(),
            reason=row.reason + f", if {row.doubt}" * row.doubtful,
            seconds=row.seconds,
        )
        for row in plan.rows
    ]
    return PlanDocument(
        id=plan.run,
        status=plan.status,
        notebook=plan.notebook,
        attempt=plan.attempt,
        secondsSaved=plan.saved,
        steps=steps,
        notes=plan.notes,
    )


def _time(seconds: float | None) -> str | None:
    return timestamp(seconds) if seconds else None


def _step(archive: Archive, row: Row) -> StepDocument:
    step, output = archive.run.steps.get(row.key), None
    if step and step.results and step.results[-1].finished == row.finished:
        shown = archive.outputs(archive.recording(step.results[-1].blob))
        output = redact("".join(text_of(each["type"], each["content"]) for each in shown))
    document = StepDocument(
        name=row.name,
        status=row.status,
        output=output,
        startedAt=_time(row.started),
        finishedAt=_time(row.finished),
        replayed=row.replayed,
    )
    if row.error:
        document["error"] = row.error
    return document
