"""What a step that failed or was interrupted leaves in the kernel, so that it can go on there from a checkpoint.

It has changed its own inputs by then, and only its reading still knows them as they were.
"""

from __future__ import annotations

from collections.abc import Iterable
from copy import copy

from nb_durable.analysis import Code
from nb_durable.inputs import InputKey, InputKind, is_outside
from nb_durable.runs.model import Step
from nb_durable.state import Reading, Scope


class Remains:
    def __init__(self, scope: Scope, step: Step, code: Code, reading: Reading, inputs: Iterable[InputKey]) -> None:
        """`inputs`: those of its last checkpoint."""
        self.step, self._code = step, code
        self.reading = copy(reading)  # the reading itself is closed with the cell
        keys = {*map(InputKind.VARIABLE.key, reading.variables), *(key for key in inputs if not is_outside(key))}
        left = scope.read(code)
        self._tokens = {key: left.token(key) for key in keys}

    def is_as_left(self, scope: Scope) -> bool:
        now = scope.read(self._code)
        return all(now.token(key) == token for key, token in self._tokens.items())
