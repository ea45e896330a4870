"""Decides one step: its history and what is observed go in, a verdict and its reason come out. No I/O."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Protocol

from nb_durable.analysis.cells import Options
from nb_durable.runs.model import Status, Step, StepResult
from nb_durable.runs.recording import Recording
from nb_durable.units import is_expired

_PATH_KINDS = frozenset({"file", "folder", "exists", "module"})
OUTSIDE_KINDS = _PATH_KINDS | {"env", "watch"}


class Mark(Enum):
    REPLAY = "✓"
    WRITES = "↻"
    RUN = "▶"
    WARN = "⚠"

    @property
    def replays(self) -> bool:
        return self in (Mark.REPLAY, Mark.WRITES)


class Cause(Enum):
    """Why a step must execute."""

    UNSETTLED = auto()
    EDIT = auto()  # someone changed its code or a file, or asked for it
    DRIFT = auto()  # an input changed, perhaps by itself
    NATURE = auto()  # this step cannot be replayed


@dataclass(frozen=True)
class Verdict:
    mark: Mark
    reason: str
    result: StepResult | None = None  # to replay; otherwise the nearest miss
    cause: Cause | None = None
    changed: Sequence[str] = ()
    difference: str = ""  # what differs, where that is no input

    @classmethod
    def miss(cls, reason: str, cause: Cause, *, changed: Sequence[str] = (), difference: str = "") -> Verdict:
        return cls(Mark.RUN, reason, None, cause, changed, difference)

    @property
    def replays(self) -> bool:
        return self.mark.replays


class World(Protocol):
    """What is known of the present. Before the cells have run, that is less."""

    now: float
    attempt: int
    machine: str
    workspace: str

    def recording(self, result: StepResult) -> Recording: ...

    def changed(self, result: StepResult) -> list[str]:
        """The keys of the inputs that no longer hold."""

    def rewritten(self, result: StepResult, paths: Collection[str]) -> bool:
        """Whether the notebook's own cells, unedited since that answer, made these files as they are now."""

    def lost(self, result: StepResult) -> str | None:
        """A file that it wrote and that is not as the run left it."""

    def needed(self, names: Collection[str]) -> str | None:
        """One of these variables that a later cell may use."""


def decide(step: Step, code: str, options: Options, world: World) -> Verdict:
    missed: Verdict | None = None
    for result in nearest(step, code):
        if (miss := next(misses(result, code, options, world), None)) is None:
            if result.owes:
                return Verdict(Mark.WRITES, "only its deferred writes are left", result)
            return Verdict(Mark.REPLAY, "settled", result)
        missed = missed or replace(miss, result=result)
    kept = missed and missed.result if step.keep and step.keep.code == code else None
    if missed and kept and all(miss.cause is not Cause.NATURE for miss in misses(kept, code, options, world)):
        return replace(missed, mark=Mark.REPLAY, reason=f"kept, although {missed.reason}")
    return guard(step, options, world.attempt, missed or _unsettled(step))


def nearest(step: Step, code: str) -> list[StepResult]:
    return sorted(step.results, key=lambda result: (result.code == code, result.seq), reverse=True)


def guard(step: Step, options: Options, attempt: int, verdict: Verdict) -> Verdict:
    """Turn a verdict to execute into a warning, where executing could repeat an undeclared write."""
    if step.marks and (step.refused or step.marked_in != attempt) and not (options.read_only or step.allowed):
        return replace(verdict, mark=Mark.WARN, reason=f"{verdict.reason}, and it {step.marks[0]}")
    return verdict


def _unsettled(step: Step) -> Verdict:
    if step.redo:
        return Verdict(Mark.RUN, "redo was asked for", cause=Cause.EDIT)
    reasons = {
        Status.FAILED: "it failed",
        Status.STOPPED: "it was interrupted",
        Status.RUNNING: "it was interrupted",
        Status.COMPLETED: "it was not recorded",
    }
    return Verdict(Mark.RUN, reasons.get(step.status, "not run yet"), cause=Cause.UNSETTLED)


def misses(result: StepResult, code: str, options: Options, world: World) -> Iterator[Verdict]:
    """All that speaks against replaying the answer, the cheapest to find first."""
    if result.code != code:
        yield Verdict.miss("its code changed", Cause.EDIT, difference="code")
    if result.outcome is Status.STOPPED:
        yield Verdict.miss("it was interrupted", Cause.UNSETTLED, difference="interrupt")
    if result.outcome is Status.FAILED and not options.allow_fail:
        yield Verdict.miss("it failed", Cause.NATURE)
    if is_expired(result.finished, options.ttl, world.now):
        reason = "its record is too old" if result.finished < world.now else "its record is dated in the future"
        yield Verdict.miss(reason, Cause.EDIT, difference="age")
    recording = world.recording(result)
    if obstacle := unreplayable(recording, options, world):
        yield Verdict.miss(obstacle, Cause.NATURE)
    if result.disturbed:
        reason = f"a subshell may have changed `{result.disturbed}` while it ran"
        yield Verdict.miss(reason, Cause.UNSETTLED, difference="subshell")
    for spec in options.watch:
        if f"watch:{spec}" not in recording.inputs:
            yield Verdict.miss(f"{spec} is newly watched", Cause.EDIT, difference=f"watch:{spec}")
    if changed := world.changed(result):
        paths = [key.partition(":")[2] for key in changed if kind_of(key) in _PATH_KINDS | {"watch"}]
        cause = Cause.EDIT if paths and not world.rewritten(result, paths) else Cause.DRIFT
        yield Verdict.miss(name_changes(changed, world.workspace), cause, changed=changed)
    if path := world.lost(result):
        reason = f"{shorten(path, world.workspace)} is not as the run left it"
        yield Verdict.miss(reason, Cause.EDIT, difference=f"lost:{path}")
    if result.owes and (live := [name for name in recording.live if "." not in name]):
        yield Verdict.miss(f"its deferred writes may need `{live[0]}`, which cannot be saved", Cause.NATURE)


def unreplayable(recording: Recording, options: Options, world: World) -> str | None:
    """Why this execution cannot stand in for another, whatever its inputs."""
    if recording.installs:
        return "install commands always execute"
    if recording.machine not in (None, world.machine) and not (options.read_only or options.writes):
        return "it ran commands on another machine"
    if name := next((name for name in recording.dropped if name not in options.drop), None):
        return f"`{name}` was not recorded"
    if "" in recording.live:
        return recording.live[""]
    live = [name for name in recording.live if name.partition(".")[0] not in options.drop]
    if live and (name := world.needed(live)):
        variable = name.partition(".")[0]
        verb = "advance" if f"var:{variable}" in recording.inputs else "make"
        return (
            f"`{name}` is {recording.live[name]}, which cannot be saved, and a later cell may use it "
            f"({verb} it in a plain cell, or add `--drop {variable}`)"
        )
    return None


def kind_of(key: str) -> str:
    return key.partition(":")[0]


def name_changes(keys: Sequence[str], workspace: str) -> str:
    telling = [key for key in keys if key.partition(":")[2]] or keys
    names = [name_input(key, workspace) for key in telling[:3]]
    if len(telling) > 3:
        names.append(f"{len(telling) - 3} more")
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]])) + " changed"


def name_input(key: str, workspace: str) -> str:
    kind, _, name = key.partition(":")
    if kind in _PATH_KINDS:
        return shorten(name, workspace)
    phrases = {
        "env": f"${name}",
        "lib": f"the version of {name}",
        "python": "the version of Python",
        "setting": f"the setting {name}",
        "local": f"the state of {name}",
        "names": "the set of variables",
        "patch": f"`{'.'.join(filter(None, name.split(':')))}`",
        "patches": "a patch to a library",
        "shared": f"what {name} holds",
        "stream": f"the random stream of {name}",
        "watch": name,
    }
    return phrases.get(kind, f"`{name}`")


def shorten(path: str, workspace: str) -> str:
    return path.removeprefix(workspace + os.sep)
