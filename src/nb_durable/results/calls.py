"""The results of a step's recorded calls."""

from __future__ import annotations

from typing import Any

from nb_durable.inside.calls.entries import CallEntry
from nb_durable.results.source import ResultSource
from nb_durable.runs.model import Step
from nb_durable.state.inputs.summaries import Summaries


def results_of_calls(source: ResultSource, step: Step) -> list[Any]:
    archive, entries = source.archive, dict[str, CallEntry]()
    for data in archive.reader.entries(step.log):
        if (entry := CallEntry.decode(data, archive.workspace)).key:
            entries[entry.key] = entry
        for key in entry.facts.void if entry.facts else ():
            entries.pop(key, None)
    # A result names the notebook's classes, which are those that the step last read.
    blobs = [archive.recording(each.blob).summaries for each in step.results[-1:]]
    blobs += [start.summaries[-1] for start in step.starts if start.summaries]
    summaries = [Summaries.load(archive.reader.blobs, blob) for blob in reversed(blobs)]
    rebuilding = source.rebuilding([each for attempt, each in source.run.passes if attempt == step.visited])
    return [rebuilding.load(entry.result, summaries) for entry in entries.values() if not entry.raised]
