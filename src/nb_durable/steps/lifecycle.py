"""The life of a step, as a table. No I/O.

Each phase does its work and gives an outcome; the table says which phase follows. `execution.py` has one method for
each phase. The rules:

- The body executes only after `PERMITTING`, which is where a step stops to ask.
- A record is made only in `SAVING`, once the shell's own hooks have drawn the figures.
- Deferred writes are sent only in `DELIVERING`, after every check and the attempt to record.
- An error in any phase leads to `ABANDONED`.
"""

from __future__ import annotations

from enum import Enum, auto


class Phase(Enum):
    CHOOSING = auto()  # evaluate `--when`
    DECIDING = auto()  # reach the verdict
    RESTORING = auto()  # load the record, and show its outputs
    RECHECKING = auto()  # hold a replay to its `--check`s
    PERMITTING = auto()  # refuse if executing is unsafe; else note how things stand
    EXECUTING = auto()  # one try of the body, with its checks
    RECOVERING = auto()  # after a failure: roll back for another try, or allow it
    AWAITING_OUTPUTS = auto()  # the shell has control
    SAVING = auto()
    DELIVERING = auto()
    DONE = auto()
    ABANDONED = auto()


class Outcome(Enum):
    OK = auto()
    SKIP = auto()
    MUST_EXECUTE = auto()
    BODY_FAILED = auto()
    TRY_AGAIN = auto()
    INTERRUPTED = auto()
    ERROR = auto()


TRANSITIONS = {
    (Phase.CHOOSING, Outcome.OK): Phase.DECIDING,
    (Phase.CHOOSING, Outcome.SKIP): Phase.DONE,
    (Phase.DECIDING, Outcome.OK): Phase.RESTORING,
    (Phase.DECIDING, Outcome.MUST_EXECUTE): Phase.PERMITTING,
    (Phase.RESTORING, Outcome.OK): Phase.RECHECKING,
    (Phase.RESTORING, Outcome.MUST_EXECUTE): Phase.PERMITTING,
    (Phase.RECHECKING, Outcome.OK): Phase.DELIVERING,
    (Phase.PERMITTING, Outcome.OK): Phase.EXECUTING,
    (Phase.EXECUTING, Outcome.OK): Phase.AWAITING_OUTPUTS,
    (Phase.EXECUTING, Outcome.BODY_FAILED): Phase.RECOVERING,
    (Phase.RECOVERING, Outcome.TRY_AGAIN): Phase.EXECUTING,
    (Phase.RECOVERING, Outcome.OK): Phase.AWAITING_OUTPUTS,
    (Phase.AWAITING_OUTPUTS, Outcome.OK): Phase.SAVING,
    (Phase.SAVING, Outcome.OK): Phase.DELIVERING,
    (Phase.SAVING, Outcome.INTERRUPTED): Phase.DONE,
    (Phase.DELIVERING, Outcome.OK): Phase.DONE,
}
AT_REST = frozenset({Phase.AWAITING_OUTPUTS, Phase.DONE, Phase.ABANDONED})


def after(phase: Phase, outcome: Outcome) -> Phase:
    return Phase.ABANDONED if outcome is Outcome.ERROR else TRANSITIONS[phase, outcome]
