"""Why something executes in place of a replay. Logic reads a reason's `why`; only people read its text."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from nb_durable.inputs import InputKey


class Cause(Enum):
    UNSETTLED = auto()  # it has no finished record
    EDIT = auto()  # somebody changed its code or a file, or asked for it
    DRIFT = auto()  # an input changed, perhaps by itself
    OBSTACLE = auto()  # no record of it could replay, so `keep` does not help


class Why(StrEnum):
    """Records hold these values, so they never change."""

    cause: Cause
    wording: str

    def __new__(cls, value: str, cause: Cause, wording: str) -> Why:
        why = str.__new__(cls, value)
        why._value_, why.cause, why.wording = value, cause, wording
        return why

    NOT_RUN = "not-run", Cause.UNSETTLED, "not run yet"
    INTERRUPTED = "interrupted", Cause.UNSETTLED, "it was interrupted"
    FAILED = "failed", Cause.UNSETTLED, "it failed"
    ASKED = "asked", Cause.UNSETTLED, "it had stopped to ask"
    NOT_RECORDED = "not-recorded", Cause.UNSETTLED, "it was not recorded"
    DISTURBED = "disturbed", Cause.UNSETTLED, "a subshell may have changed `{}` while it ran"
    REDO = "redo", Cause.EDIT, "redo was asked for"
    EXECUTED_AGAIN = "again", Cause.EDIT, "it was executed again"
    CODE_CHANGED = "code", Cause.EDIT, "its code changed"
    EXPIRED = "expired", Cause.EDIT, "its record is {}"
    NEWLY_WATCHED = "watched", Cause.EDIT, "{} is newly watched"
    MOVED = "moved", Cause.EDIT, "it asked where its folder is, and that has moved"
    OVERTAKEN = "overtaken", Cause.EDIT, "a later execution of it wrote outside"
    FILE_LOST = "lost", Cause.EDIT, "{} is not as the run left it"
    INPUTS_EDITED = "edited", Cause.EDIT, "{}"
    INPUTS_DRIFTED = "drifted", Cause.DRIFT, "{}"
    FAILURE_NOT_ALLOWED = "not-allowed", Cause.OBSTACLE, "it failed"
    UNREPLAYABLE = "unreplayable", Cause.OBSTACLE, "{}"


@dataclass(frozen=True)
class Reason:
    why: Why
    detail: str = ""
    inputs: tuple[InputKey, ...] = ()  # those that have changed

    @property
    def cause(self) -> Cause:
        return self.why.cause

    def __str__(self) -> str:
        return self.why.wording.format(self.detail)
