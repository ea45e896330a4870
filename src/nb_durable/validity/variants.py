"""Finds those of a step's results that could hold, by digests in their records, without opening the others."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from nb_durable.inputs import InputKind, Inputs, is_outside, kind_of
from nb_durable.observe import current
from nb_durable.runs.model import Step, StepResult
from nb_durable.runs.recording import Recording
from nb_durable.validity.check import Present


class InputDigests(NamedTuple):
    """The chain is readable, so they are keyed."""

    reads: str  # which inputs inside the process it had
    given: str  # their tokens
    found: str  # the content of its files, and its environment

    @classmethod
    def of(cls, inputs: Inputs, digest: Callable[[bytes], str]) -> InputDigests:
        inside = sorted(item for item in inputs.items() if not is_outside(item[0]))
        outside = sorted(token.partition("/")[0] for key, token in inputs.items() if kind_of(key) in _GUESSED)
        reads, given, found = (digest(ascii(each).encode()) for each in ([key for key, _ in inside], inside, outside))
        return cls(reads[:8], given[:16], found[:8])


_GUESSED = (InputKind.FILE, InputKind.ENVIRONMENT)


def candidates(step: Step, present: Present, recording: Callable[[str], Recording]) -> Iterator[StepResult]:
    """The one that was last used, and then only those that had the present code and variables."""
    yield from step.results[-1:]
    alike = [each for each in _with_present_variables(step, present, recording) if each is not step.results[-1]]
    # An input from outside may hold although its token differs, so a guess at those only says which to try first.
    found = _guess(alike[-1], present, recording) if len(alike) > 1 and present.token else None
    yield from sorted((each for each in alike if each.found == found), key=lambda each: -each.seq)
    yield from sorted((each for each in alike if each.found != found), key=lambda each: -each.seq)


def _with_present_variables(step: Step, present: Present, recording: Callable[[str], Recording]) -> list[StepResult]:
    alike: list[StepResult] = []
    for reads, by_given in step.variants.get(present.code, {}).items():
        if not reads:  # an earlier release made them
            given = ""
        elif token := present.token:
            keys = recording(next(iter(by_given.values()))[0].blob).inputs
            now = {key: token(key) or "" for key in keys if not is_outside(key)}
            given = InputDigests.of(now, present.files.digest).given
        else:  # a plan takes the variables to be those that this code last had
            given = next(each.given for each in reversed(step.results) if each.code == present.code)
        alike += by_given.get(given, ())
    return alike


def _guess(like: StepResult, present: Present, recording: Callable[[str], Recording]) -> str:
    files = present.files
    inputs = {key: token for key, token in recording(like.blob).inputs.items() if kind_of(key) in _GUESSED}
    now = {key: current(key, files.digest) for key in files.changed(inputs, like.seq)}
    return InputDigests.of(inputs | now, files.digest).found
