"""Whether a step may go on from a checkpoint, and what became of its files since. The kernel and the plan both ask."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import xxhash

from nb_durable.analysis.points import Points
from nb_durable.inputs import InputKind, is_outside, shorten, subject_of
from nb_durable.observe import ABSENT, Observer, file_begins_as, file_is, file_version, same_version
from nb_durable.runs.archive import Archive
from nb_durable.runs.model import Step
from nb_durable.runs.reasons import Reason, Why
from nb_durable.runs.recording import Growth, Recording
from nb_durable.runs.records import Checkpointed
from nb_durable.validity.check import Evidence, Present, first_difference
from nb_durable.validity.verdict import Judge


class AppendNote(NamedTuple):
    """A loop is about to append to a file. It is stored as a list."""

    checkpoint: int  # the seq of the one that this follows
    name: str
    length: int | None  # at that checkpoint; None: there was no such file
    added: int  # bytes since then
    digest: str  # of those bytes


def appends_log(step: Step) -> str:
    return f"appends:{step.log}"


@dataclass
class Tails:
    """The files that have grown since a checkpoint, by path."""

    cuts: dict[str, int | None] = field(default_factory=dict)  # by the loop's own appends: the length to go back to
    unexplained: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class CheckpointJudge:
    judge: Judge
    archive: Archive
    points: Points | None  # None: the step's code is unknown, and is taken to be the same

    def candidates(self) -> list[Checkpointed]:
        """The furthest first."""
        return sorted(self.judge.step.checkpoints.values(), key=lambda record: record.seq, reverse=True)

    def objection(self, record: Checkpointed, present: Present, lineage: str | None = None) -> Reason | None:
        """`lineage`: that of the present code, if it is not found by the record's point."""
        step, recording = self.judge.step, self.archive.recording(record.blob)
        inputs = recording.outside_inputs() | {k: token for k, token in recording.inputs.items() if not is_outside(k)}
        if ABSENT in inputs.values():  # a file that the loop has since made by appending will be removed again
            made = {path for path, length in self.tails(record).cuts.items() if length is None}
            inputs = {key: token for key, token in inputs.items() if token != ABSENT or subject_of(key) not in made}
        intact = partial(self._is_intact, record, recording)
        evidence = Evidence(record.lineage, record.at, record.seq, inputs, recording.wrote, intact)
        present = replace(present, code=lineage or self._lineage(record, recording))
        if step.keep and present.code != record.lineage and not record.in_loop:
            return Reason(Why.CODE_CHANGED)  # after an edit, a statement's number may be another's
        if reason := first_difference(evidence, present, kept=bool(step.keep)):
            return reason
        # Installs execute again, as does what makes a live value. A part that a value lacks is never made again.
        lacking = {name: what for name, what in recording.live.items() if "." in name}
        return next(self.judge.circumstances(replace(recording, installs=False, live=lacking)), None)

    def _lineage(self, record: Checkpointed, recording: Recording) -> str:
        if not (self.points and record.point):
            return record.lineage
        if not (point := self.points.by_id.get(record.point)):
            return ""
        open_range = self.points.open_range(point) if recording.items else None
        return self.points.lineage(point, open_range.source if open_range else None)

    def _is_intact(self, record: Checkpointed, recording: Recording, path: str, version: str) -> bool:
        """What the finished work wrote must still be there, since it will not be written again."""
        name, files = shorten(path, self.archive.workspace), self.judge.present.files
        if version == ABSENT or file_is(path, version):
            return True
        if name in recording.carried:  # it will be put back, if that loses nothing
            was = recording.inputs.get(InputKind.FILE.key(path))
            if not (was or record.point) or same_version(was or "", file_version(path)):
                return True
        if (name in recording.growing or not record.point) and file_begins_as(path, version):
            return recording.growing.get(name) != Growth.AFRESH or path not in self.tails(record).unexplained
        return files.follows_checkpoint(path, version, self.judge.step, record.seq)

    def tails(self, record: Checkpointed) -> Tails:
        recording, workspace, tails = self.archive.recording(record.blob), self.archive.workspace, Tails()
        notes: dict[str, list[AppendNote]] = {}
        for entry in self.archive.reader.entries(appends_log(self.judge.step)):
            if (note := AppendNote(*json.loads(entry))).checkpoint == record.seq:
                notes.setdefault(os.path.join(workspace, note.name), []).append(note)
        for path, version in recording.wrote.items():
            how, size = recording.growing.get(shorten(path, workspace)), version.rpartition("/")[2]
            if how and how != Growth.DECLARED and size.isdigit() and _length(path) > int(size):
                if how == Growth.OPEN:  # the code above truncates it in any case
                    tails.cuts[path] = int(size)
                elif path not in notes or notes[path][0].length != int(size):
                    tails.unexplained.add(path)
        for path in notes.keys() - tails.unexplained:
            if _ends_as_noted(path, notes[path]):
                tails.cuts[path] = notes[path][0].length
            else:
                tails.unexplained.add(path)
        return tails

    def may_repeat_writes(self, record: Checkpointed) -> bool:
        """Whether going on from it would repeat an undeclared write that cannot be taken back."""
        if not record.point or record.repeats or self.judge.options.writes:
            return True
        tails, workspace = self.tails(record), self.archive.workspace
        since = (name for name, seq in self.judge.step.last_marked.items() if seq > record.seq)
        return bool(tails.unexplained) or any(os.path.join(workspace, name) not in tails.cuts for name in since)


def _length(path: str) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else 0


def _ends_as_noted(path: str, notes: list[AppendNote]) -> bool:
    length = notes[0].length or 0
    added = _length(path) - length
    if added == 0 or not (note := next((note for note in notes if note.added == added), None)):
        return added == 0
    with Observer.quiet(), open(path, "rb") as file:
        file.seek(length)
        return xxhash.xxh3_128_hexdigest(file.read()) == note.digest
