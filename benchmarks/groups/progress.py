"""Checkpoints with no annotation: the work that a kill loses, and what they cost."""

import os
import random
import signal
import threading
from contextlib import contextmanager, suppress
from itertools import pairwise
from statistics import median

from benchmarks import peers
from benchmarks.kernel import Kernel, Wrong
from benchmarks.measure import interleaved
from benchmarks.report import seconds, table, verdict
from benchmarks.tools import Durable, Plain
from benchmarks.work import Step, new_place

PAUSE = 0.1  # seconds an iteration
# Each iteration notes when it began and ended, in a log, which no tool takes for a file of the notebook's.
OPEN_LOG = "os.dup2(os.open('../iterations.log', os.O_WRONLY | os.O_APPEND | os.O_CREAT), 199)"
SET_UP = """import os, time, numpy as np
def rest(began):
    time.sleep(max(0, began + {pause} - time.time()))
    os.write(199, f"{{began}} {{time.time()}}\\n".encode())
def label(text):
    rest(time.time())
    return len(text)
def train(weights):
    began = time.time()
    weights += 1
    rest(began)"""
LABELLING = "labels = []\nfor n in range({count}):\n    labels.append(label(str(n)))"
TRAINING = "weights = np.random.default_rng(0).random({size})\nfor epoch in range({count}):\n    train(weights)"
GROWING = "rows = []\nfor n in range({count}):\n    rows.append({{'n': n, 'sum': sum(range(1500))}})"
TRIVIAL = "total = 0\nfor n in range({count}):\n    total += n"
TIMED = "began = time.perf_counter()\n{code}\ntook = time.perf_counter() - began"


def run(options):
    tools = [Durable(), *([peers.Cash()] if options.peers else [])]
    count, size = options.size(200), options.size(12_500_000)
    killed = {
        "A labelling loop": (LABELLING.format(count=count), "sum(labels)"),
        "A training loop with 100 MB of state": (TRAINING.format(count=count, size=size), "int(weights.sum())"),
    }
    hot = {
        "A results list that grows to a million dicts": GROWING.format(count=options.size(1_000_000)),
        "Ten million trivial iterations": TRIVIAL.format(count=options.size(10_000_000)),
    }
    rows = []
    for name in filter(options.wants, killed):
        rows += _kills(name, *killed[name], count, tools, options.repeat(3))
    rows += (_slowing(name, hot[name], tools[0], options.repeat(5)) for name in filter(options.wants, hot))
    header = ["Work", "Figure", "nb_durable", *(tool.title for tool in tools[1:]), "Target", "Verdict"]
    yield table("Checkpoints with no annotation", header, [_padded(row, len(header)) for row in rows])


def _padded(row, width):
    return [*row[:-2], *[""] * (width - len(row)), *row[-2:]]


@contextmanager
def _ready(tool, place, code):
    """Gives a kernel that has come as far as the loop, and the loop's cell."""
    cells = [tool.load, SET_UP.format(pause=PAUSE), tool.cell(0, Step(code))]
    place.save(cells)
    with Kernel(tool.python, place.work, place.env) as kernel:
        for cell in cells[:-1]:
            kernel.execute(cell)
        kernel.evaluate(OPEN_LOG)
        yield kernel, cells[-1]


def _iterations(place):
    return [tuple(map(float, line.split())) for line in (place.root / "iterations.log").read_text().splitlines()]


def _kills(name, code, check, count, tools, rounds):
    """Every tool is killed at the same moments."""
    moments = [random.Random(seed).uniform(0.3, 0.95) * count * PAUSE for seed in range(rounds)]
    lost, shares, costs = [], [], []
    for tool in tools:
        with new_place() as place, _ready(tool, place, code) as (kernel, cell):
            kernel.execute(cell)
            right, done = kernel.evaluate(check), _iterations(place)
        gaps = [after[0] - before[1] for before, after in pairwise(done)]
        shares.append(sum(gaps) / (done[-1][1] - done[0][0]))
        costs.append(median([gap for gap in gaps if gap > max(gaps) / 4] or [0]))
        lost.append(max(_lost(tool, code, check, right, moment) - count + 1 for moment in moments) * PAUSE)
    most = max(2, 25 * costs[0])
    return [
        [name, "Most work lost to a kill", *map(seconds, lost), seconds(most), verdict(lost[0] <= most)],
        ["", "Time between iterations", *(f"{share:.1%}" for share in shares), "5%", verdict(shares[0] <= 0.05)],
    ]


def _lost(tool, code, check, right, moment):
    """How many iterations end in all, in the kernel that is killed and in the one that resumes."""
    with new_place() as place:
        with _ready(tool, place, code) as (kernel, cell), suppress(Wrong):
            (killer := threading.Timer(moment, os.kill, (kernel.pid, signal.SIGKILL))).start()
            kernel.execute(cell)
            killer.cancel()
        with _ready(tool, place, code) as (kernel, cell):
            kernel.execute(cell)
            if kernel.evaluate(check) != right:
                raise Wrong(f"{tool.name} resumed to a wrong value")
        return len(_iterations(place))


def _slowing(name, code, ours, rounds):
    times = {Plain(): [], ours: []}
    for tool in interleaved(list(times), rounds):
        with new_place() as place, _ready(tool, place, TIMED.format(code=code)) as (kernel, cell):
            kernel.execute(cell)
            times[tool].append(kernel.evaluate("took"))
    plain, found = map(median, times.values())
    slower = found / plain - 1
    return [name, f"Slower than plain ({seconds(plain)})", f"{slower:+.1%}", "5%", verdict(slower <= 0.05)]
