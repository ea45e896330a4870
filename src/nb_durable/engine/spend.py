"""Spend and its budget, across all attempts of a run."""

from __future__ import annotations

import math
from numbers import Real

from nb_durable.engine.frame import Frame, Present, current_frame, remote_spend, warn_if_unrecorded
from nb_durable.engine.slots import current_nest
from nb_durable.errors import DurableError, DurableStop, Problem


def budget(*, tokens: float | None = None, cost: float | None = None) -> None:
    """Cap the run's spend. A limit that is left out is lifted."""
    limits = _amounts(tokens=tokens, cost=cost)
    Present.budget = limits
    if Present.runtime:
        Present.runtime.budget = limits
    if frame := current_frame():
        frame.budget = limits


def spend(*, tokens: float | None = None, cost: float | None = None) -> None:
    """Note what was just spent. It is on disk when this returns; NBD-0019 if it passes the budget."""
    amounts = _amounts(tokens=tokens, cost=cost)
    if (homeward := remote_spend.get()) is not None:
        homeward.append(amounts)
    elif frame := _payer():
        charge(frame, amounts)
        nest = current_nest.get()
        if nest and frame.stop and not (nest.stopped or nest.overdrawn):
            nest.overdrawn = True  # it was under way and is paid for, so its result is worth waiting for
        else:
            require_funds(frame)
    else:
        warn_if_unrecorded()


def _payer() -> Frame | None:
    """A call that is under way at an interrupt outlives its cell, and is paid for all the same."""
    nest = current_nest.get()
    return nest.frame if nest and Present.runtime else current_frame()


def charge(frame: Frame, amounts: dict[str, float]) -> None:
    """Money that is gone is noted even after the cell was told to stop."""
    try:
        with frame.runtime.observer.quiet():
            frame.attempt.event("spent", step=frame.step.key, amounts=amounts)
            frame.attempt.journal.sync()
    except DurableStop as stop:
        raise frame.halt(stop) from None


def require_funds(frame: Frame) -> None:
    runtime = frame.runtime
    for limits, remedy in ((runtime.budget, "durable.budget({}=…)"), (runtime.orders.limits, "--max-{}")):
        for name, limit in limits.items():
            spent = frame.attempt.run.spend[name]
            if spent > limit and not math.isclose(spent, limit):
                message = (
                    f"the run has spent {spent:,.10g} {name} of {limit:,.10g}. Raise `{remedy.format(name)}` to go on."
                )
                raise frame.halt(DurableStop(Problem.BUDGET_PASSED, message))


def _amounts(**given: float | None) -> dict[str, float]:
    amounts: dict[str, float] = {}
    for name, value in given.items():
        if value is None:
            continue
        if not (isinstance(value, Real) or hasattr(value, "as_integer_ratio")) or not 0 <= float(value) < math.inf:
            raise DurableError(Problem.USAGE, f"{name}={value!r} is not a number of 0 or more.", {name: "not a number"})
        amounts[name] = int(value) if value == int(value) else float(value)
    return amounts
