"""Spend and its budget, across all attempts of a run."""

from __future__ import annotations

import math
from numbers import Real

from nb_durable.errors import DurableError, DurableStop, Problem
from nb_durable.inside.context import CallContext, current_context, remote_spend, warn_if_unrecorded
from nb_durable.inside.counter import current_scope
from nb_durable.runs import records
from nb_durable.session.session import Session


def budget(*, tokens: float | None = None, cost: float | None = None) -> None:
    """Cap the run's spend. A limit that is left out is lifted."""
    limits = _amounts(tokens=tokens, cost=cost)
    Session.budget = limits
    if context := current_context():
        context.set_budget(limits)


def spend(*, tokens: float | None = None, cost: float | None = None) -> None:
    """Note what was just spent. It is on disk when this returns; NBD-0019 if it passes the budget."""
    amounts = _amounts(tokens=tokens, cost=cost)
    if (in_worker := remote_spend.get()) is not None:
        in_worker.append(amounts)
    elif context := _payer():
        charge(context, amounts)
        call_scope = current_scope.get()
        if call_scope and context.stop and not (call_scope.stopped or call_scope.overdrawn):
            call_scope.overdrawn = True  # it was under way and is paid for, so its result is worth waiting for
        else:
            require_funds(context)
    else:
        warn_if_unrecorded()


def _payer() -> CallContext | None:
    """A call that is under way at an interrupt outlives its cell, and is paid for all the same."""
    call_scope = current_scope.get()
    payer = call_scope.context if call_scope and Session.current else None
    return payer if isinstance(payer, CallContext) else current_context()


def charge(context: CallContext, amounts: dict[str, float]) -> None:
    """Money that is gone is noted even after the cell was told to stop."""
    try:
        with context.session.observer.quiet():
            context.attempt.write(records.Spent(step=context.step.key, amounts=amounts))
            context.attempt.journal.sync()
    except DurableStop as stop:
        raise context.halt(stop) from None


def require_funds(context: CallContext) -> None:
    session = context.session
    for limits, remedy in ((Session.budget, "durable.budget({}=…)"), (session.orders.limits, "--max-{}")):
        for name, limit in limits.items():
            spent = context.attempt.run.spend[name]
            if spent > limit and not math.isclose(spent, limit):
                message = (
                    f"the run has spent {spent:,.10g} {name} of {limit:,.10g}. Raise `{remedy.format(name)}` to go on."
                )
                raise context.halt(DurableStop(Problem.BUDGET_PASSED, message))


def _amounts(**given: float | None) -> dict[str, float]:
    amounts: dict[str, float] = {}
    for name, value in given.items():
        if value is None:
            continue
        if not (isinstance(value, Real) or hasattr(value, "as_integer_ratio")) or not 0 <= float(value) < math.inf:
            raise DurableError(Problem.USAGE, f"{name}={value!r} is not a number of 0 or more.", {name: "not a number"})
        amounts[name] = int(value) if value == int(value) else float(value)
    return amounts
