"""Decides one step: its history and what is observed go in, a verdict and its reason come out. No I/O."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Protocol

from nb_durable.engine.cells import Options
from nb_durable.engine.recording import Recording
from nb_durable.engine.run import Answer, Status, Step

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
    answer: Answer | None = None  # to replay; otherwise the nearest miss
    cause: Cause | None = None
    changed: Sequence[str] = ()

    @property
    def replays(self) -> bool:
        return self.mark.replays


class World(Protocol):
    """What is known of the present. Before the cells have run, that is less."""

    now: float
    attempt: int
    machine: str
    workspace: str

    def recording(self, answer: Answer) -> Recording: ...

    def changed(self, answer: Answer) -> list[str]:
        """The keys of the inputs that no longer hold."""

    def rewritten(self, answer: Answer, paths: Collection[str]) -> bool:
        """Whether the notebook's own cells, unedited since that answer, made these files as they are now."""

    def lost(self, answer: Answer) -> str | None:
        """A file that it wrote and that is not as the run left it."""

    def needed(self, names: Collection[str]) -> str | None:
        """One of these variables that a later cell may use."""


def decide(step: Step, code: str, options: Options, world: World) -> Verdict:
    misses = []
    for answer in sorted(step.answers, key=lambda answer: (answer.code == code, answer.seq), reverse=True):
        verdict = _weigh(answer, code, options, world)
        if verdict.replays:
            return verdict
        misses.append(verdict)
    if misses and step.keep and misses[0].cause is not Cause.NATURE:
        return replace(misses[0], mark=Mark.REPLAY, reason=f"kept, although {misses[0].reason}")
    return guard(step, options, world.attempt, misses[0] if misses else _unsettled(step))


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


def _weigh(answer: Answer, code: str, options: Options, world: World) -> Verdict:
    def run(reason: str, cause: Cause, changed: Sequence[str] = ()) -> Verdict:
        return Verdict(Mark.RUN, reason, answer, cause, changed)

    if answer.code != code:
        return run("its code changed", Cause.EDIT)
    if answer.outcome is Status.FAILED and not options.allow_fail:
        return run("it failed", Cause.NATURE)
    if options.ttl is not None and world.now - answer.finished > options.ttl:
        return run("its record is too old", Cause.EDIT)
    recording = world.recording(answer)
    if obstacle := unreplayable(recording, options, world):
        return run(obstacle, Cause.NATURE)
    if watched := next((spec for spec in options.watch if f"watch:{spec}" not in recording.inputs), None):
        return run(f"{watched} is newly watched", Cause.EDIT)
    if changed := world.changed(answer):
        paths = [key.partition(":")[2] for key in changed if kind_of(key) in _PATH_KINDS | {"watch"}]
        edited = paths and not world.rewritten(answer, paths)
        return run(name_changes(changed, world.workspace), Cause.EDIT if edited else Cause.DRIFT, changed)
    if path := world.lost(answer):
        return run(f"{shorten(path, world.workspace)} is not as the run left it", Cause.EDIT)
    if answer.owes and (live := [name for name in recording.live if "." not in name]):
        return run(f"its deferred writes may need `{live[0]}`, which cannot be saved", Cause.NATURE)
    if answer.owes:
        return Verdict(Mark.WRITES, "only its deferred writes are left", answer)
    return Verdict(Mark.REPLAY, "settled", answer)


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
