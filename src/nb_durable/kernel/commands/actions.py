"""The commands of `%durable`. Each one's docstring is its help, and its parameters are its arguments."""

from __future__ import annotations

import inspect as introspection
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from nb_durable.errors import DurableError, Problem, Refusal
from nb_durable.inside.context import CallContext
from nb_durable.joining import choice as joining
from nb_durable.joining import room
from nb_durable.joining.listing import summaries
from nb_durable.kernel.binding import ShellBinding
from nb_durable.kernel.commands.board import Board
from nb_durable.plan.picking import pick
from nb_durable.runs import records
from nb_durable.runs.archive import inspect
from nb_durable.runs.attempt import Attempt
from nb_durable.runs.model import PLAIN
from nb_durable.runs.records import Status
from nb_durable.session.session import KeyCompleted
from nb_durable.steps import keeping
from nb_durable.validity.verdict import Action

if TYPE_CHECKING:
    from nb_durable.plan.model import Plan, Row

_END_THE_ATTEMPT = ("new", "name")


def run(binding: ShellBinding, board: Board, words: list[str]) -> str | None:
    """Returns what there is to say."""
    name, *arguments = words or ["plan"]
    if name not in COMMANDS:
        raise DurableError(Problem.USAGE, f"%durable has no command {name!r}. Use one of {', '.join(COMMANDS)}.")
    if CallContext.executing and CallContext.executing.in_step and name in _END_THE_ATTEMPT:
        raise DurableError(Problem.USAGE, f"`%durable {name}` cannot stand inside a step. Move it to a plain cell.")
    try:
        introspection.signature(COMMANDS[name]).bind(binding, board, *arguments)
    except TypeError:
        raise DurableError(Problem.USAGE, f"write `%durable {usage(name)}`.") from None
    with binding.session.observer.quiet():
        try:
            return COMMANDS[name](binding, board, *arguments)
        except KeyCompleted as done:
            message = f"run {done.args[0][:8]} has completed this key. Run `%durable new` to start another."
            raise DurableError(Problem.ALREADY_COMPLETED, message) from None


def usage(name: str) -> str:
    parameters = list(introspection.signature(COMMANDS[name]).parameters.values())[2:]
    return " ".join([name, *(p.name.upper() if p.default is p.empty else f"[{p.name.upper()}]" for p in parameters)])


def _plan(binding: ShellBinding, board: Board) -> str | None:
    """What a resume will do with each step."""
    if (plan := binding.plan()) is None:
        return "Nothing to resume: this notebook has no unfinished run."
    board.show(plan)
    return None


def _runs(binding: ShellBinding, board: Board) -> str:
    """The recent runs in this folder, and what takes the room."""
    store, workspace = binding.session.store, binding.notebook.workspace
    board.show_runs(summaries(store, workspace))
    return " ".join(room.report(store, store.runs(workspace)))


def _show(binding: ShellBinding, board: Board, run: str | None = None) -> None:
    """One run's steps, reasons, writes and spend."""
    from nb_durable.plan.planner import make_plan

    store = binding.session.store
    plan = None if run else binding.plan()
    if plan is None:
        refs = [store.find(run)] if run else store.runs(binding.notebook.workspace)
        if not refs:
            raise DurableError(Problem.NO_SUCH_RUN, "this folder has no run yet. Execute a `%%step` cell first.")
        with inspect(refs[0]) as archive:
            plan = make_plan(archive)
    board.show(plan, live=False)


def _rows(binding: ShellBinding) -> list[Row]:
    return plan.rows if (plan := binding.plan()) else []


def _joined(binding: ShellBinding, step: str) -> tuple[Attempt, Row]:
    row = pick(_rows(binding), step)
    return binding.session.rejoin(), row


def _redo(binding: ShellBinding, board: Board, step: str) -> str:
    """Execute that step next time. STEP is a name, or the number in the plan."""
    attempt, row = _joined(binding, step)
    attempt.discard(records.Redo(step=row.key))
    return f'"{row.name}" will execute next time.'


def _keep(binding: ShellBinding, board: Board, step: str) -> str:
    """Accept the step's record, calls and checkpoints although they are out of date. Says what differs."""
    attempt, row = _joined(binding, step)
    session, saved = binding.session, row.cell
    reached_at, reached = session.position.last_reached.get(row.key, (0.0, None))
    cell = reached if saved is None or reached_at > binding.notebook.saved_at else saved
    accepted = keeping.accept(session, attempt.run.step(row.key), cell, fed_by_an_edit=row.doubtful)
    return f'"{row.name}" will use what it has recorded, although {accepted}.'


def _allow(binding: ShellBinding, board: Board, name: str | None = None) -> str:
    """Let a step repeat its writes, once. With no name: the one that has just asked, or else each `⚠` in the plan."""
    rows = _rows(binding)
    warned = [row for row in rows if row.action is Action.WARN]
    chosen = [pick(rows, name)] if name else [row for row in warned if row.reached] or warned
    for row in chosen:
        binding.session.rejoin().write(records.Allowed(step=row.key))
    names = ", ".join(f'"{row.name}"' for row in chosen)
    return f"{names} may repeat writes, for one execution." if chosen else "No step is waiting to repeat writes."


def _load(binding: ShellBinding, board: Board, run: str, step: str | None = None) -> str:
    """Bring a run's recorded variables into this kernel, as they were after STEP or at its end."""
    from nb_durable.plan.planner import make_plan
    from nb_durable.results.opening import find_run
    from nb_durable.results.source import ResultSource
    from nb_durable.results.views import load_into

    source, session = ResultSource(find_run(run, binding.session.store)), binding.session
    key = pick(make_plan(source.archive).rows, step).key if step else None
    session.scope.executing(None)
    with source.archive.reader:
        names, problems = load_into(session.namespace, source, key)
    return " ".join([f"Loaded {', '.join(f'`{name}`' for name in names) or 'nothing'}.", *problems])


def _history(binding: ShellBinding, board: Board, step: str) -> None:
    """Compare the step's kept executions: when, how long, the inputs that differ, and the small results."""
    from nb_durable.results.comparing import compare
    from nb_durable.results.source import ResultSource

    plan = _plan_of_own_run(binding)
    key, source = pick(plan.rows, step).key, ResultSource(binding.session.store.find(plan.run))
    with source.archive.reader:
        table = compare(source, source.run.step(key)).table()
    binding.screen.own({"text/plain": table.text(), "text/html": table.html()}, {"event": "history"})


def _check(binding: ShellBinding, board: Board) -> None:
    """Rehearse a resume in a new kernel, changing nothing, and name each settled step that would not replay."""
    from nb_durable.kernel.commands.checking import check

    if not binding.session.rehearsal:
        check(binding, _plan_of_own_run(binding).run)


def _plan_of_own_run(binding: ShellBinding) -> Plan:
    """The unfinished one, or else the notebook's latest."""
    from nb_durable.plan.planner import make_plan
    from nb_durable.results.opening import find_run

    if plan := binding.plan():
        return plan
    with inspect(find_run(binding.request().notebook, binding.session.store)) as archive:
        return make_plan(archive)


def _new(binding: ShellBinding, board: Board) -> str:
    """End this run and start a fresh one."""
    session = binding.session
    if session.orders.run:
        return "The batch command chooses the run: give it `--new` for a fresh one."
    steps = [step for step in session.attempt.run.steps.values() if step.key != PLAIN] if session.attempt else []
    broken = any(step.status in (Status.FAILED, Status.STOPPED) for step in steps)
    with suppress(Refusal):  # a bad journal is one reason to start afresh
        session.end(Status.STOPPED if broken else Status.COMPLETED, then_fresh=True)
    binding.key_completed(None)
    if not binding.notebook.is_settled():
        return "The first step will start a fresh run."
    return f"Started run {session.join().run.id[:8]}."


def _auto(binding: ShellBinding, board: Board) -> None:
    """Treat every cell as a step, and record those that take over a second."""
    binding.turn_on_auto_mode()


def _off(binding: ShellBinding, board: Board) -> str:
    """Steps execute as plain cells."""
    binding.switch(False)
    return "nb_durable is off: steps execute as plain cells."


def _on(binding: ShellBinding, board: Board) -> str:
    """Record and replay again."""
    binding.switch(True)
    return "nb_durable is on."


def _name(binding: ShellBinding, board: Board, name: str) -> None:
    """Say which notebook this is: its path, or any word."""
    if binding.session.orders.run:  # the batch command has said so already
        return
    before = binding.notebook.name
    binding.notebook.call(name)
    if binding.notebook.name != before:
        binding.session.end(Status.STOPPED)
        board.greet()


def _adopt(binding: ShellBinding, board: Board, run: str) -> None:
    """Say that an unfinished run is this notebook's, where a move has left that in doubt."""
    session = binding.session
    if session.orders.run:  # the batch command has chosen the run
        return
    ref, request = session.store.find(run), binding.request()
    session.end(Status.STOPPED, then_fresh=False)
    joining.adopt(session.store, ref, request.workspace, request.notebook)
    board.greet()


COMMANDS: dict[str, Callable[..., str | None]] = {
    "plan": _plan,
    "runs": _runs,
    "show": _show,
    "redo": _redo,
    "keep": _keep,
    "allow-repeat-writes": _allow,
    "load": _load,
    "history": _history,
    "check": _check,
    "new": _new,
    "auto": _auto,
    "off": _off,
    "on": _on,
    "name": _name,
    "adopt": _adopt,
}
