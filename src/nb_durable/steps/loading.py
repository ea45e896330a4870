"""Brings a run's recorded variables into a kernel that has not executed its notebook."""

from __future__ import annotations

from collections.abc import Iterable

from nb_durable.inputs import InputKind, kind_of, subject_of
from nb_durable.runs.archive import Archive
from nb_durable.runs.records import Status
from nb_durable.session.session import Session
from nb_durable.state import Unrestorable


def load_variables(session: Session, archive: Archive, keys: Iterable[str]) -> tuple[list[str], list[str]]:
    """Returns the names loaded, and a sentence for each step that would not load."""
    names: dict[str, None] = {}
    problems = []
    for step in (archive.run.steps.get(key) for key in keys):
        settled = [result for result in step.results if result.outcome is not Status.STOPPED] if step else []
        if not (step and settled):
            continue
        last_used = next((each for each in reversed(settled) if each.finished == step.finished), settled[-1])
        recording = archive.recording(last_used.blob)
        reads = [subject_of(key) for key in recording.inputs if kind_of(key) is InputKind.VARIABLE]
        reading = session.scope.read(session.analyse("\n".join(filter(str.isidentifier, reads))))
        try:
            reading.restore(recording.manifest, archive.reader.blobs)
            names |= dict.fromkeys(recording.names)
        except Unrestorable as error:
            problems.append(f'"{step.label}" would not load ({error}): execute the plain cells above it first.')
    return [name for name in names if name in session.namespace], problems
