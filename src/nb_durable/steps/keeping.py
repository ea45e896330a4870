"""`%durable keep`: names how a step's records are out of date, and accepts those differences and no others."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict

from nb_durable.analysis.cells import Cell, Options
from nb_durable.errors import DurableError, Problem
from nb_durable.inside.calls.log import outside_inputs
from nb_durable.observe import current, holds
from nb_durable.plan.forecast import Forecast
from nb_durable.runs.model import Keep, Step
from nb_durable.session.session import Session
from nb_durable.state import Reading
from nb_durable.units import is_expired
from nb_durable.validity.verdict import OUTSIDE_KINDS, Cause, Verdict, kind_of, misses, name_changes, nearest

_CODE = "code"


def accept(session: Session, step: Step, cell: Cell | None, *, fed_by_an_edit: bool) -> str:
    """Returns what it has accepted, in words. `cell` is the step as it stands now, where that is known."""
    attempt = session.join()
    reading = session.scope.read(cell.code) if cell and cell.code else None
    survey = _Survey(session, step, cell, reading)
    found = survey.differences(exact=False)
    if obstacle := survey.obstacle:
        raise DurableError(Problem.NOT_ALLOWED, f'step "{step.label}" cannot be kept: {obstacle}.')
    coming = survey.has_records and (fed_by_an_edit or survey.awaits_edited_cell())
    reasons = list(dict.fromkeys(found.values())) + ["a cell above is edited or has yet to run again"] * coming
    if not reasons:
        what = "is up to date, as far as this kernel can see" if survey.has_records else "has recorded nothing"
        advice = " If you have changed something, save the notebook and execute the cells above the step first."
        message = f'step "{step.label}" {what}, so there is nothing to keep.' + advice * survey.has_records
        raise DurableError(Problem.NOT_ALLOWED, message)
    outline = session.outline()
    cells = {*session.executed_cells(), *(each.digest for each in (outline.cells if outline else ()))}
    keep = Keep(survey.code, {key: survey.token(key) for key in found}, sorted(cells), coming)
    attempt.event("keep", step=step.key, covers=asdict(keep))
    attempt.journal.sync()
    return ", and ".join(reasons)


def review(session: Session, step: Step, cell: Cell, reading: Reading) -> str | None:
    """At the step: withdraw the keep if anything else differs by now, and say what."""
    keep, attempt = step.keep, session.join()
    assert keep
    unedited = set(keep.cells).issuperset(session.executed_cells())

    def is_covered(key: str) -> bool:
        token, outside = keep.tokens.get(key), kind_of(key) in OUTSIDE_KINDS
        if token is not None and (holds(key, token, attempt.journal.digest) if outside else token == survey.token(key)):
            return True
        # With no edit since, a cell above may make the same difference in another way: an unseeded one does.
        remade = session.edits.made(key.partition(":")[2]) if outside else ":" in key
        return unedited and remade and (key in keep.tokens or keep.any_variable)

    survey = _Survey(session, step, cell, reading)
    others = [why for key, why in survey.differences(exact=True).items() if not is_covered(key)]
    if others:
        attempt.event("keep", step=step.key)
    return others[0] if others else None


class _Survey:
    """The step's nearest record, or else its calls and checkpoints, against the present."""

    def __init__(self, session: Session, step: Step, cell: Cell | None, reading: Reading | None) -> None:
        self._session, self._step, self._cell, self._reading = session, step, cell, reading
        self._attempt = attempt = session.join()
        self._world = Forecast(attempt.archive, session.files, session.outline(), attempt.run.attempt)
        self._world.cell, self._options = cell, (cell and cell.options) or Options(allow_fail=True)
        latest = [*(result.code for result in step.results), *(start["code"] for start in step.starts)]
        self.code = cell.digest if cell else latest[-1] if latest else ""
        results = nearest(step, self.code)
        self._misses = [*misses(results[0], self.code, self._options, self._world)] if results else []
        self.obstacle = next((miss.reason for miss in self._misses if miss.cause is Cause.NATURE), None)
        self._result = results[0] if results and not self.obstacle else None
        self._calls = None if self._result else outside_inputs(attempt, step)
        self.has_records = bool(self._result or step.checkpoints or self._calls is not None)
        if self.has_records:
            self.obstacle = None

    def differences(self, *, exact: bool) -> dict[str, str]:
        """Each with its reason. `exact`: execution is at the step, so its variables are those that it will get."""
        if not self.has_records:
            return {}
        found: dict[str, str] = {}
        for miss in self._misses if self._result else self._partial_misses():
            found |= dict.fromkeys(miss.changed or [miss.difference], miss.reason)
        if self._result:
            recorded = [self._world.recording(self._result).inputs]
        else:
            recorded = [start["inputs"] for start in self._step.starts]
        inside = [
            key
            for inputs in recorded
            for key, token in inputs.items()
            if self._reading and kind_of(key) not in OUTSIDE_KINDS and (exact or self._is_in_place(key))
            if self._reading.token(key) != token
        ]
        if not exact:  # as the last visit found them
            inside += [key for key in self._step.changed if kind_of(key) not in OUTSIDE_KINDS]
        inside = list(dict.fromkeys(inside))
        return found | dict.fromkeys(inside, name_changes(inside, self._world.workspace) if inside else "")

    def token(self, key: str) -> str | None:
        """What is being accepted. None: that is not known before the cells above have run."""
        kind, _, name = key.partition(":")
        if kind in OUTSIDE_KINDS or kind == "lost":
            return current(f"file:{name}" if kind == "lost" else key, self._attempt.journal.digest)
        if ":" not in key:
            return self.code if key == _CODE else ""
        return self._reading.token(key) if self._reading else None

    def awaits_edited_cell(self) -> bool:
        outline, run = self._session.outline(), self._attempt.run
        above = outline.cells[: outline.positions.get(self._step.key, 0)] if outline else ()
        since = (
            self._result.seq if self._result else min((start["seq"] for start in self._step.starts), default=run.seq)
        )
        executed = self._session.executed_cells()
        return any(
            run.cells.get(cell.digest, since + 1) > since and cell.digest not in executed
            for cell in above
            if cell.code
            and not (cell.ours or cell.options)
            and (cell.code.binds or cell.code.assigned or cell.code.filled)
        )

    def _partial_misses(self) -> Iterator[Verdict]:
        step, world = self._step, self._world
        known = {start["code"] for start in step.starts} or self._attempt.run.cells.keys() & {self.code}
        if known != {self.code}:
            yield Verdict.miss("its code changed", Cause.EDIT, difference=_CODE)
        changed = world.files.changed(self._calls or {}, 0)
        for record in step.checkpoints.values():
            recording = world.archive.recording(record["blob"])
            inputs = {key: t for key, t in recording.inputs.items() if key.partition(":")[2] not in recording.wrote}
            changed += world.files.changed(inputs, record["seq"])
            if is_expired(record["at"], self._options.ttl, world.now):
                yield Verdict.miss("its checkpoint is too old", Cause.EDIT, difference="age")
        if changed:
            yield Verdict.miss(name_changes(changed, world.workspace), Cause.EDIT, changed=changed)

    def _is_in_place(self, key: str) -> bool:
        """Whether the input stands as the step would find it, although execution is not at the step."""
        kind, _, name = key.partition(":")
        if kind == "var":
            return name in self._session.namespace and name not in self._session.changed_from(self._step.key)
        outline, trail = self._session.outline(), self._session.trail
        above = outline.cells[: outline.positions.get(self._step.key, 0)] if outline else []
        just_above = self._step.key not in trail and above and above[-1].digest in self._session.executed_cells()
        return kind in ("lib", "python") or bool(just_above)
