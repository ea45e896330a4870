"""`nb-durable run` against `jupyter execute`, on a notebook with no steps."""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks import notebooks
from benchmarks.kernel import Wrong
from benchmarks.measure import interleaved
from benchmarks.report import TARGETS, ratio, table
from benchmarks.work import new_place

OURS, THEIRS = ("nb-durable", "run"), ("jupyter", "execute")


def run(options):
    rows = []
    for count in (10, 200):
        work, took = notebooks.tiny(options, count), {OURS: [], THEIRS: []}
        for command in interleaved([THEIRS, OURS], 1 + options.repeat(3)):
            took[command].append(_timed(command, work))
        ours, theirs = (median(times[1:]) for times in took.values())  # the first round warms up
        rows.append(ratio(f"{len(work.steps)} plain cells", "`nb-durable run`", ours, theirs, "`jupyter execute`", 1.1))
    yield table("The command line", TARGETS, rows)


def _timed(command, work):
    with new_place() as place:
        place.save([*(step.code for step in work.steps), f"open('done', 'w').write(str({work.check}))"])
        program, began = Path(sys.executable).with_name(command[0]), time.perf_counter()
        ended = subprocess.run([program, command[1], place.notebook], env=place.env, capture_output=True, text=True)
        took = time.perf_counter() - began
        if ended.returncode or not (place.work / "done").exists():
            raise Wrong(f"{' '.join(command)} did not finish the notebook:\n{ended.stderr}")
    return took
