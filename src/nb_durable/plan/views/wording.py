"""What every view says about a plan, as text in which `this` is code."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PureWindowsPath
from textwrap import shorten

from nb_durable.joining.listing import RunSummary
from nb_durable.plan.model import Plan, Row
from nb_durable.plan.views.line import count
from nb_durable.runs.records import Status
from nb_durable.units import age, size
from nb_durable.validity.verdict import Action

RUN_COLUMNS = ("Run", "Status", "Notebook", "Started", "Took", "Size")
NO_RUNS = "No runs yet."
_LISTED = 12
_ERROR = 80  # characters of one in a reason


def file_name(notebook: str) -> str:
    return PureWindowsPath(notebook).name  # which knows both separators


def title(plan: Plan) -> str:
    return f"Run {plan.run[:8]}, attempt {plan.attempt}, {file_name(plan.notebook)} ({plan.status})"


def saving(plan: Plan) -> str:
    coming = any(row.checkpoint or (row.action.replays and not row.reached) for row in plan.rows)
    words = f"{'Replay saves' if coming else 'Replay saved'} {age(plan.saved)}"
    if plan.saved and plan.in_doubt:
        return f"{words}, and up to {age(plan.in_doubt)} more"
    if plan.in_doubt:
        return f"Replay saves up to {age(plan.in_doubt)}"
    calls = f"{plan.calls:,} call{'s' * (plan.calls != 1)}"
    if plan.saved:
        return words + f", and {calls}" * bool(plan.calls)
    if plan.calls:
        return f"{calls} replayed"
    if any(row.ahead and row.progress and not row.reached for row in plan.rows):
        return "Only calls replay"
    return "Nothing to replay" if any(row.ahead for row in plan.rows) else "Nothing replayed"


def remaining(plan: Plan) -> str:
    """How much is left to execute. Only a step that has executed before can be timed."""
    ahead = [row for row in plan.rows if row.ahead]
    if plan.status is Status.COMPLETED:
        return ""
    doubtful = sum(row.doubtful for row in plan.rows)
    if not ahead:
        return f"{steps(doubtful)} may run again" if doubtful else "no step left to run" * plan.whole
    words, known = f"{steps(len(ahead))} to go", sum(row.left or 0 for row in ahead)
    if known >= 1:
        is_whole = not doubtful and all(row.left is not None for row in ahead)
        words += f", {'about' if is_whole else 'at least'} {age(known)}"
    return words + f", and {doubtful:,} more may run" * bool(doubtful)


def costs(plan: Plan) -> list[str]:
    return [f"{size(plan.size)} on disk", *spending(plan.spend, plan.budget)]


def facts(plan: Plan) -> str:
    return " · ".join(filter(None, [saving(plan), remaining(plan), *costs(plan)]))


def spending(spend: Mapping[str, float], budget: Mapping[str, float]) -> list[str]:
    return [
        f"{name} {_amount(spend.get(name, 0))}" + (f" of {_amount(budget[name])}" if name in budget else "")
        for name in dict.fromkeys([*spend, *budget])
    ]


def _amount(value: float) -> str:
    return f"{value:,.4f}".rstrip("0").rstrip(".")


def steps(number: int) -> str:
    return f"{number:,} step{'s' * (number != 1)}"


def state(row: Row) -> str:
    """The mark, in words."""
    if row.action is Action.REPLAY and row.reached:
        return "replayed" if row.replayed else "skipped" if row.status is Status.SKIPPED else "recorded"
    if row.reached and row.status is Status.RUNNING:
        return "running"
    if row.gone:
        return "removed"
    if row.action is Action.REPLAY and row.skips:
        return "may skip" if row.doubt else "to skip"
    if row.doubtful:
        return "may replay"
    return {"✓": "to replay", "↻": "to finish writing", "▶": "to run", "⚠": "may repeat writes"}[row.action.value]


def tally(rows: Sequence[Row]) -> str:
    return ", ".join(f"{number:,} {words}" for words, number in Counter(map(state, rows)).items())


def reason(row: Row) -> str:
    """With its error, the progress inside it, and whether it left the sandbox."""
    progress = count(*row.progress) if row.progress and row.ahead else ""
    failed = row.status is Status.FAILED and not (row.problem or row.action.replays)
    failure = (
        shorten(row.error or "", _ERROR, placeholder="…") if failed else "its failure is allowed" * row.failure_allowed
    )
    condition = f" if {row.doubt}" * bool(row.doubt)
    if row.checkpoint:
        progress = f"checkpoint at {progress or f'line {row.line}'}" + f", saves {age(row.skipped)}" * bool(row.skipped)
        progress += f",{condition}" * bool(condition)
    elif progress and row.status in (Status.STOPPED, Status.FAILED):
        progress = f"its calls are recorded up to {progress}"
    why = row.reason
    if row.doubtful:
        why += f" · next time it holds only{condition}" if row.reached else f",{condition}"
    went_on = f"went on from a checkpoint, saved {age(row.skipped)}" if row.skipped and not row.checkpoint else ""
    return " · ".join(filter(None, [why, failure, went_on, progress, "unsandboxed" * row.unsandboxed]))


def duration(row: Row) -> str:
    """What it took or, with a tilde, what it will still take."""
    if row.ahead:
        return f"~{age(row.left)}" if row.left else ""
    return age(row.seconds) if row.seconds else ""


def details(row: Row) -> list[tuple[str, str]]:
    """What a row opens to."""
    took = (
        f"{row.status} · took {age(row.seconds)}" + f" · {size(row.size)}" * bool(row.size)
        if row.seconds
        else row.status
    )
    writes = [
        f"`{write.function}` {'sent' if write.confirmed else 'not confirmed,'} {when(write.at)}"
        for write in sorted(row.writes, key=lambda write: write.confirmed)
    ]
    found = {
        "Status": took,
        "Inputs": some(row.inputs),
        "Variables": some([f"`{name}`" for name in row.variables]),
        "Files": some(row.files),
        "Writes": some(writes, "; "),
        "Marked": some(row.marks, "; "),
        "Spend": ", ".join(spending(row.spend, {})),
        "Error": row.error or "",
    }
    return [(label, text) for label, text in found.items() if text]


def some(items: Sequence[str], between: str = ", ") -> str:
    return between.join(items[:_LISTED]) + (f" and {len(items) - _LISTED:,} more" if len(items) > _LISTED else "")


def when(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))


def run_cells(run: RunSummary) -> tuple[str, ...]:
    """A line in the list of runs, under `RUN_COLUMNS`."""
    took = age(run.finished - run.started) if run.finished else ""
    status = run.fault.code if run.fault else run.status
    return run.id[:8], status, file_name(run.notebook), when(run.started), took, size(run.size)
