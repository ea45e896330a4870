"""A step's executions side by side: when, how long, the inputs that differ, and the small results."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from nb_durable.inputs import InputKey, InputKind, kind_of, name_input, subject_of
from nb_durable.redact import redact, redact_parameters
from nb_durable.results.source import ResultSource
from nb_durable.results.tables import TextTable, brief, shown
from nb_durable.runs.events import timestamp
from nb_durable.runs.model import Step, StepResult
from nb_durable.runs.records import Json, Status
from nb_durable.state.inputs.summaries import parts_in
from nb_durable.units import age

_MOST_COLUMNS = 8  # of inputs, and of results


class Version(NamedTuple):
    """Stands for an input that is not small, such as a file or the code. They are numbered as they first came."""

    number: int

    def __repr__(self) -> str:
        return f"v{self.number}"


@dataclass
class Comparison:
    step: Step
    executions: Sequence[StepResult]  # newest first
    results: Sequence[Mapping[str, Any]]
    inputs: dict[str, list[Any]] = field(default_factory=dict)  # those that differ, with a value for each execution

    def table(self) -> TextTable:
        inputs = list(self.inputs)[:_MOST_COLUMNS]
        results = list(dict.fromkeys(name for each in self.results for name in each))[:_MOST_COLUMNS]
        rows = [
            (
                f"{datetime.fromtimestamp(result.started):%Y-%m-%d %H:%M:%S}",
                age(result.seconds),
                *(_cell(name, self.inputs[name][index]) for name in inputs),
                *(brief(name, left[name]) if name in left else "" for name in results),
                self._remark(result),
            )
            for index, (result, left) in enumerate(zip(self.executions, self.results, strict=True))
        ]
        title = f'Step "{self.step.label}" has {len(rows) or "no"} kept execution{"s" * (len(rows) != 1)}'
        return TextTable(title, ("Started", "Took", *inputs, *(f"→ {name}" for name in results), ""), rows)

    def document(self) -> list[Json]:
        return [
            {
                "status": result.outcome,
                "startedAt": timestamp(result.started),
                "finishedAt": timestamp(result.finished),
                "seconds": result.seconds,
                "bytes": result.size,
                "lastUsed": self._is_last_used(result),
                "inputs": {name: _json(name, values[index]) for name, values in self.inputs.items()},
                "results": {name: _json(name, value) for name, value in left.items()},
            }
            for index, (result, left) in enumerate(zip(self.executions, self.results, strict=True))
        ]

    def _is_last_used(self, result: StepResult) -> bool:
        return result in self.step.results[-1:]

    def _remark(self, result: StepResult) -> str:
        if result.outcome is not Status.COMPLETED:
            return result.outcome
        return "last used" if self._is_last_used(result) else ""


def compare(source: ResultSource, step: Step) -> Comparison:
    executions = step.history()
    comparison = Comparison(step, executions, [source.small_results(each) for each in executions])
    small = [source.small_inputs(each) for each in executions]
    tokens = [{InputKey("code:"): each.code, **source.archive.recording(each.blob).inputs} for each in executions]
    for key in dict.fromkeys(key for each in tokens for key in each):
        had, name = [each.get(key) for each in tokens], subject_of(key)
        is_variable = key != "code:" and kind_of(key) is InputKind.VARIABLE
        if is_variable and all(name in values for values, token in zip(small, had, strict=True) if token):
            comparison.inputs |= _differing(
                [dict(parts_in(name, each[name])) if name in each else {} for each in small]
            )
        elif len(versions := list(dict.fromkeys(filter(None, reversed(had))))) > 1:
            label = "code" if key == "code:" else name if is_variable else name_input(key, source.archive.workspace)
            comparison.inputs[redact(label)] = [token and Version(versions.index(token) + 1) for token in had]
    return comparison


def _differing(parts: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    columns = {path: [each.get(path) for each in parts] for path in dict.fromkeys(p for each in parts for p in each)}
    return {path: values for path, values in columns.items() if len(set(map(repr, values))) > 1}


def _cell(name: str, value: object) -> str:
    return repr(value) if type(value) is Version else brief(name, value)


def _json(name: str, value: object) -> object:
    if type(value) is Version:
        return repr(value)
    with suppress(TypeError, ValueError):
        return json.loads(json.dumps(redact_parameters({name: value}).popitem()[1], allow_nan=False))
    return shown(name, value)
