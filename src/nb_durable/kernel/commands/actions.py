"""The commands of `%durable`. Each one's docstring is its help, and its parameters are its arguments."""

from __future__ import annotations

import inspect as introspection
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from nb_durable.errors import DurableError, Problem, Refusal
from nb_durable.joining import choice as joining
from nb_durable.plan.planner import Row, make_plan
from nb_durable.runs.archive import inspect
from nb_durable.runs.attempt import Attempt
from nb_durable.runs.model import PLAIN, Status
from nb_durable.session.session import KeyCompleted
from nb_durable.steps import keeping
from nb_durable.steps.loading import load_variables
from nb_durable.validity.verdict import Mark

if TYPE_CHECKING:
    from nb_durable.kernel.extension import Extension

_END_THE_ATTEMPT = ("new", "name")


def run(extension: Extension, words: list[str]) -> str | None:
    """Returns what there is to say."""
    name, *arguments = words or ["plan"]
    if name not in COMMANDS:
        raise DurableError(Problem.USAGE, f"%durable has no command {name!r}. Use one of {', '.join(COMMANDS)}.")
    frame = extension.session.frame
    if frame and frame.visit and name in _END_THE_ATTEMPT:
        raise DurableError(Problem.USAGE, f"`%durable {name}` cannot stand inside a step. Move it to a plain cell.")
    try:
        introspection.signature(COMMANDS[name]).bind(extension, *arguments)
    except TypeError:
        raise DurableError(Problem.USAGE, f"write `%durable {usage(name)}`.") from None
    with extension.session.observer.quiet():
        try:
            return COMMANDS[name](extension, *arguments)
        except KeyCompleted as done:
            message = f"run {done.args[0][:8]} has completed this key. Run `%durable new` to start another."
            raise DurableError(Problem.ALREADY_COMPLETED, message) from None


def usage(name: str) -> str:
    parameters = list(introspection.signature(COMMANDS[name]).parameters.values())[1:]
    return " ".join([name, *(p.name.upper() if p.default is p.empty else f"[{p.name.upper()}]" for p in parameters)])


def _plan(extension: Extension) -> str | None:
    """What a resume will do with each step."""
    if (plan := extension.plan()) is None:
        return "Nothing to resume: this notebook has no unfinished run."
    extension.board.show(plan)
    return None


def _runs(extension: Extension) -> None:
    """The recent runs in this folder."""
    extension.board.show_runs(joining.summaries(extension.session.store, extension.notebook.workspace))


def _show(extension: Extension, run: str | None = None) -> None:
    """One run's steps, reasons, writes and spend."""
    store = extension.session.store
    plan = None if run else extension.plan()
    if plan is None:
        refs = [store.find(run)] if run else store.runs(extension.notebook.workspace)
        if not refs:
            raise DurableError(Problem.NO_SUCH_RUN, "this folder has no run yet. Execute a `%%step` cell first.")
        with inspect(refs[0]) as archive:
            plan = make_plan(archive)
    extension.board.show(plan, live=False)


def pick(rows: list[Row], step: str) -> Row:
    found = [row for row in rows if step == row.key]
    found = found or [row for row in rows if step in (row.name, str(row.number))]
    if not found:
        known = ", ".join(str(row.number) if row.key.startswith("#") else row.key for row in rows[:20])
        raise DurableError(Problem.USAGE, f"there is no step {step!r}. " + (f"Use one of {known}." if rows else ""))
    return found[0]


def _rows(extension: Extension) -> list[Row]:
    return plan.rows if (plan := extension.plan()) else []


def _joined(extension: Extension, step: str) -> tuple[Attempt, Row]:
    row = pick(_rows(extension), step)
    return extension.session.rejoin(), row


def _redo(extension: Extension, step: str) -> str:
    """Execute that step next time. STEP is a name, or the number in the plan."""
    attempt, row = _joined(extension, step)
    attempt.discard("redo", row.key)
    return f'"{row.name}" will execute next time.'


def _keep(extension: Extension, step: str) -> str:
    """Accept the step's record, calls and checkpoints although they are out of date. Says what differs."""
    attempt, row = _joined(extension, step)
    session, outline = extension.session, extension.notebook.outline()
    saved = outline.cells[outline.positions[row.key]] if outline and row.key in outline.positions else None
    reached_at, reached = session.visited.get(row.key, (0.0, None))
    cell = reached if saved is None or reached_at > extension.notebook.saved_at else saved
    accepted = keeping.accept(session, attempt.run.step(row.key), cell, fed_by_an_edit=row.doubtful)
    return f'"{row.name}" will use what it has recorded, although {accepted}.'


def _allow(extension: Extension, name: str | None = None) -> str:
    """Let a step repeat its writes, once. With no name: the one that has just asked, or else each `⚠` in the plan."""
    rows = _rows(extension)
    warned = [row for row in rows if row.mark is Mark.WARN]
    chosen = [pick(rows, name)] if name else [row for row in warned if row.reached] or warned
    for row in chosen:
        extension.session.rejoin().record("allowed", step=row.key)
    names = ", ".join(f'"{row.name}"' for row in chosen)
    return f"{names} may repeat writes, for one execution." if chosen else "No step is waiting to repeat writes."


def _load(extension: Extension, run: str, step: str | None = None) -> str:
    """Bring a run's recorded variables into this kernel, as they were after STEP or at its end."""
    with inspect(extension.session.store.find(run)) as archive:
        rows = make_plan(archive).rows
        rows = rows[: pick(rows, step).number] if step else rows
        names, problems = load_variables(extension.session, archive, [row.key for row in rows])
    return " ".join([f"Loaded {', '.join(f'`{name}`' for name in names) or 'nothing'}.", *problems])


def _new(extension: Extension) -> str:
    """End this run and start a fresh one."""
    session = extension.session
    if session.orders.run:
        return "The batch command chooses the run: give it `--new` for a fresh one."
    if attempt := session.attempt:
        steps = [step for step in attempt.run.steps.values() if step.key != PLAIN]
        broken = any(step.status in (Status.FAILED, Status.STOPPED) for step in steps)
        with suppress(Refusal):  # a bad journal is one reason to start afresh
            session.end(Status.STOPPED if broken else Status.COMPLETED)
    extension.completed, session.fresh = None, True
    if not extension.notebook.is_settled():
        return "The first step will start a fresh run."
    return f"Started run {session.join().run.id[:8]}."


def _auto(extension: Extension) -> None:
    """Treat every cell as a step, and record those that take over a second."""
    extension.auto = True


def _off(extension: Extension) -> str:
    """Steps execute as plain cells."""
    extension.switch(False)
    return "nb_durable is off: steps execute as plain cells."


def _on(extension: Extension) -> str:
    """Record and replay again."""
    extension.switch(True)
    return "nb_durable is on."


def _name(extension: Extension, name: str) -> None:
    """Say which notebook this is: its path, or any word."""
    if extension.session.orders.run:  # the batch command has said so already
        return
    before = extension.notebook.name
    extension.notebook.call(name)
    if extension.notebook.name != before:
        extension.session.end(Status.STOPPED)
        extension.greet()


def _adopt(extension: Extension, run: str) -> None:
    """Say that an unfinished run is this notebook's, where a move has left that in doubt."""
    session = extension.session
    if session.orders.run:  # the batch command has chosen the run
        return
    ref, request = session.store.find(run), extension.request()
    session.end(Status.STOPPED)
    joining.adopt(session.store, ref, request.workspace, request.notebook)
    session.fresh = False
    extension.greet()


COMMANDS: dict[str, Callable[..., str | None]] = {
    "plan": _plan,
    "runs": _runs,
    "show": _show,
    "redo": _redo,
    "keep": _keep,
    "allow-repeat-writes": _allow,
    "load": _load,
    "new": _new,
    "auto": _auto,
    "off": _off,
    "on": _on,
    "name": _name,
    "adopt": _adopt,
}
