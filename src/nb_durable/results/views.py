"""What `durable.open` gives: a run, its steps, and their executions. Each look-up reads a fresh copy of the value."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn, Self

from nb_durable.errors import DurableError, Problem
from nb_durable.results.rebuilding import Failure, unwrapped
from nb_durable.results.source import ResultSource
from nb_durable.results.tables import Displayed, TextTable, brief
from nb_durable.results.trail import ResultTrail
from nb_durable.runs.model import PLAIN, Step, StepResult
from nb_durable.runs.records import Status
from nb_durable.units import age, size

_LISTED = 30


class NotInRun(DurableError, KeyError):
    """No such step or variable."""


def _refuse(what: str, names: Iterable[str], remedy: str = "") -> NoReturn:
    known = list(names)
    listed = ", ".join(map(str, known[:_LISTED])) + f" and {len(known) - _LISTED} more" * (len(known) > _LISTED)
    raise NotInRun(Problem.USAGE, f"{what}. It has {listed or 'none'}.{remedy}")


class Variables(Displayed, ABC):
    """Reads like a dict."""

    @abstractmethod
    def keys(self) -> list[str]: ...

    @abstractmethod
    def __getitem__(self, name: str) -> Any: ...

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def items(self) -> Iterator[tuple[str, Any]]:
        return ((name, self[name]) for name in self)

    def values(self) -> Iterator[Any]:
        return (self[name] for name in self)

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self.keys())

    def __bool__(self) -> bool:
        return True

    def __contains__(self, name: object) -> bool:
        return name in self.keys()

    def _ipython_key_completions_(self) -> list[str]:
        return self.keys()


class Execution(Variables):
    """One kept execution of a step, with the variables that it bound or changed."""

    def __init__(self, source: ResultSource, result: StepResult) -> None:
        self._source, self._result = source, result
        self.started = datetime.fromtimestamp(result.started).astimezone()
        self.seconds, self.size, self.status = result.seconds, result.size, result.outcome

    @cached_property
    def inputs(self) -> dict[str, Any]:
        """The small values that it read, by name. Secrets are never among them."""
        return self._source.small_inputs(self._result)

    def keys(self) -> list[str]:
        return self._names.copy()

    @cached_property
    def _names(self) -> list[str]:
        trail = ResultTrail(self._source.archive, [self._result])
        deleted = self._source.guarded("its variables", lambda: trail.manifest(0)[0].deleted)
        return [name for name in trail.recording(0).left if name not in deleted]

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            _refuse(f'step "{self._result.step.label}" left no variable {name!r}', self)
        return unwrapped(self._source.values(self._source.trail(self._result), [name])[name])

    def _table(self) -> TextTable:
        title = f'Step "{self._result.step.label}", {self.started:%Y-%m-%d %H:%M:%S}, took {age(self.seconds)}'
        rows = [("read", name, brief(name, value)) for name, value in self.inputs.items()]
        small = self._source.small_results(self._result)
        rows += [("left", name, brief(name, small[name]) if name in small else "") for name in self]
        return TextTable(title, ("", "Variable", "Value"), rows)


class History(Displayed, tuple[Execution, ...]):
    """A step's kept executions, newest first."""

    _of: SavedStep

    def _table(self) -> TextTable:
        from nb_durable.results.comparing import compare

        return compare(self._of._source, self._of._step).table()


class SavedStep(Variables):
    """Its variables are those of the execution that it last used."""

    def __init__(self, source: ResultSource, step: Step) -> None:
        self._source, self._step = source, step
        self.name, self.status = step.label, step.status

    @cached_property
    def history(self) -> History:
        history = History(Execution(self._source, each) for each in self._step.history())
        history._of = self
        return history

    @cached_property
    def _last(self) -> Execution | None:
        passed = (each for _, each in reversed(self._source.run.passes) if each.step is self._step and each.kept)
        result = next((each for each in passed if each.outcome is not Status.STOPPED), None)
        return Execution(self._source, result) if result else None

    @property
    def calls(self) -> list[Any]:
        """The results of its recorded calls, in the order in which they returned, also if it never finished."""
        from nb_durable.results.calls import results_of_calls

        return self._source.guarded("the result of a call", lambda: results_of_calls(self._source, self._step))

    def keys(self) -> list[str]:
        return self._last.keys() if self._last else []

    def __getitem__(self, name: str) -> Any:
        if not self._last:
            _refuse(f'step "{self.name}" has no kept result, and so no variable {name!r}', (), " Try its `.calls`.")
        return self._last[name]

    def _table(self) -> TextTable:
        return self._last._table() if self._last else TextTable(f'Step "{self.name}" is {self.status}', (), [])


class Steps(Displayed, dict[str, SavedStep]):
    """By name. One without a name goes by its label in the plan."""

    title = "Steps"

    def __missing__(self, name: str) -> NoReturn:
        _refuse(f"the run has no step {name!r}", self)

    def _table(self) -> TextTable:
        def row(name: str, step: SavedStep) -> tuple[str, ...]:
            took, stored = (age(last.seconds), size(last.size)) if (last := step._last) else ("", "")
            return name, step.status, took, stored, str(len(step.history)), ", ".join(step.keys()[:_LISTED])

        heads = "Step", "Status", "Took", "Size", "Executions", "Variables"
        return TextTable(self.title, heads, [row(*each) for each in self.items()])


class SavedRun(Variables):
    """Each variable is as the last step to bind or change it left it."""

    def __init__(self, source: ResultSource) -> None:
        self._source, run = source, source.run
        self.id, self.notebook, self.status = run.id, source.ref.meta.notebook, run.status or Status.PENDING
        self.started, self.parameters = datetime.fromtimestamp(run.started).astimezone(), run.args
        self.steps = Steps()
        self.steps.title = f"Run {run.id[:8]} of {os.path.basename(self.notebook)}, {self.status}"
        for key, step in run.steps.items():
            if key != PLAIN and not (step.auto and step.status is Status.COMPLETED and not step.executions):
                is_unique = key.startswith("#") and step.label not in (*self.steps, *run.steps)
                self.steps[step.label if is_unique else key] = SavedStep(source, step)

    @cached_property
    def _current(self) -> list[StepResult]:
        return self._source.current()

    def _left_by(self, name: str) -> StepResult | None:
        source = self._source
        found = (each for each in reversed(self._current) if name in source.archive.recording(each.blob).left)
        return source.guarded(f"`{name}`", lambda: next(found, None))

    def keys(self) -> list[str]:
        return self._names.copy()

    @cached_property
    def _names(self) -> list[str]:
        names: dict[str, bool] = {}
        for result in self._current:
            left = Execution(self._source, result).keys()
            names |= {name: name in left for name in self._source.archive.recording(result.blob).left}
        return [name for name, is_bound in names.items() if is_bound]

    def __getitem__(self, name: str) -> Any:
        source = self._source
        if not (result := self._left_by(name)):
            _refuse(f"run {self.id[:8]} has no variable {name!r}", self, " A plain cell's variables are not recorded.")
        if name not in Execution(source, result):
            _refuse(f'step "{result.step.label}" of run {self.id[:8]} deleted {name!r}', self, " Try `.steps`.")
        return unwrapped(source.values(source.trail(result, self._current), [name])[name])

    def close(self) -> None:
        self._source.archive.reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _table(self) -> TextTable:
        return self.steps._table()


def load_into(namespace: dict[str, Any], source: ResultSource, last_step: str | None) -> tuple[list[str], list[str]]:
    """Bind a run's variables, as they were after that step or at its end. Returns their names, and any problems."""
    current = source.current()
    if last_step is not None:
        if (last := next((each for each in current if each.step.key == last_step), None)) is None:
            _refuse("that step has no kept result", (each.step.label for each in current))
        current = current[: current.index(last) + 1]
    left_by = {name: each for each in current for name in source.archive.recording(each.blob).left}
    wanted = {name: each for name, each in left_by.items() if name in Execution(source, each)}
    values: dict[str, Any] = {}
    while wanted:  # once for each kernel that last used some of the results
        needed = set(wanted.values())
        trail = source.trail(next(each for each in current if each in needed), current)
        passed = set(trail)
        names = {name for name, each in wanted.items() if each in passed}
        values |= {
            k: v for k, v in source.values(trail, sorted(names), namespace).items() if k in names or k not in left_by
        }
        wanted = {name: each for name, each in wanted.items() if name not in names}
    failed = [name for name, value in values.items() if type(value) is Failure]
    problems = [values.pop(name).error.message for name in failed]
    namespace.update(values)
    return [name for name in values if name in left_by], problems
