"""Reading a small variable from a large run, and deciding among many kept executions."""

import json
import subprocess
import sys
from statistics import median

from benchmarks.kernel import Kernel, Wrong
from benchmarks.report import TARGETS, limit, ratio, seconds, table
from benchmarks.tools import LOAD
from benchmarks.work import new_place

READER = """
import json, sys, time
began = time.perf_counter()
import nb_durable as durable
imported = time.perf_counter()
value = durable.open(sys.argv[1])["score"]
print(json.dumps([value, imported - began, time.perf_counter() - imported]))
"""
STEP = "%%step train\nloss = rate * 2"
# Times the deciding phase inside the kernel: a cell's round trip would drown it.
TIMER = """
import time
from nb_durable.steps import execution
decide, timings = execution._PHASES[execution.Phase.DECIDING], []
def timed(step):
    began = time.perf_counter()
    try:
        return decide(step)
    finally:
        timings.append(time.perf_counter() - began)
execution._PHASES[execution.Phase.DECIDING] = timed
"""


def reading(options):
    parts, each = 10, options.size(62_500_000)
    steps = [f"%%step part{n}\npart = np.random.default_rng({n}).random({each})" for n in range(parts)]
    cells = [LOAD, "import numpy as np", *steps[:-1], steps[-1] + "\nscore = {'size': len(part)}"]
    with new_place() as place:
        place.save(cells)
        with Kernel(sys.executable, place.work, place.env) as kernel:
            for cell in cells:
                kernel.execute(cell)
        argv = [sys.executable, "-c", READER, place.notebook]
        found = [json.loads(subprocess.check_output(argv, env=place.env)) for _ in range(options.repeat(5))]
    if any(value != {"size": each} for value, *_ in found):
        raise Wrong(f"durable.open gave {found[0][0]}")
    name = f"A small variable of a {parts * each * 8 / 1e9:g} GB run"
    yield limit(name, "`durable.open` and the look-up", median(each[2] for each in found), 0.1)
    yield ["", "`import nb_durable`", seconds(median(each[1] for each in found)), "", "", ""]


def _decision(kept, rounds):
    """In a new kernel each round, going back to an execution other than the last used, where there is another."""
    with new_place() as place:
        place.save([LOAD, "rate = 0", STEP])
        with Kernel(sys.executable, place.work, place.env) as kernel:
            kernel.execute(LOAD)
            for rate in range(kept):
                kernel.execute(f"rate = {rate}")
                kernel.execute(STEP)
        timings = []
        for number in range(rounds):
            with Kernel(sys.executable, place.work, place.env) as kernel:
                for cell in (LOAD, TIMER, f"rate = {number % kept}"):
                    kernel.execute(cell)
                if "replayed" not in [
                    each["metadata"]["nb_durable"].get("event") for each in kernel.execute(STEP).said
                ]:
                    raise Wrong(f"one of {kept} kept executions did not replay")
                timings += kernel.evaluate("timings")
    return median(timings)


def deciding(options):
    kept, rounds = options.size(500), options.repeat(7)
    yield ratio(
        f"A step with {kept} kept executions", "Deciding", _decision(kept, rounds), _decision(1, rounds), "one", 2
    )


def run(options):
    rows = [row for figure in (reading, deciding) if options.wants(figure.__name__) for row in figure(options)]
    yield table("Results", TARGETS, rows)
