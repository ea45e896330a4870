"""What happens inside a step: recorded calls, declared writes and checkpoints. `python -m benchmarks.inside [SCALE]`"""

import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks.kernel import Kernel, Wrong

_LOAD = "import time, nb_durable as durable\n%load_ext nb_durable"

_ASK = "@durable.step\ndef ask(n):\n    return n * n"
_CALLS = """%%step calls
began, cpu = time.perf_counter(), time.process_time()
for n in range({count}):
    ask(n)
seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
attempt = {attempt}"""

_SEND = """
from nb_durable.runs.records import Allowed
from nb_durable.session.session import Session
@durable.write
def send(n):
    return "sent"
def two_records():
    attempt = Session.current.attempt
    attempt.write(Allowed(step="floor"))
    attempt.journal.blobs.put([str(time.time()).encode()])
    attempt.write(Allowed(step="floor"))
"""
_WRITES = """%%step writes
times = []
for n in range({count}):
    began = time.perf_counter()
    send(n)
    between = time.perf_counter()
    two_records()
    times.append((between - began, time.perf_counter() - between))
medians = [sorted(column)[{count} // 2] for column in zip(*times)]"""

_MODEL = "import numpy as np\nweights = np.random.default_rng(0).random({megabytes} * 125_000)"
_LOOP = """%%step train
began, working = time.perf_counter(), 0.0
for epoch in durable.loop(range({epochs})):
    start = time.perf_counter()
    weights += 1
    time.sleep(max(0, 0.1 - (time.perf_counter() - start)))
    working += time.perf_counter() - start
seconds = time.perf_counter() - began"""


@contextmanager
def _run():
    """Gives a function that starts the next kernel of one run."""
    with tempfile.TemporaryDirectory() as root:
        work = Path(root, "work")
        work.mkdir()
        env = {**os.environ, "NB_DURABLE_STATE_DIR": f"{root}/state", "NB_DURABLE_NOTEBOOK": "inside"}
        yield lambda: Kernel(sys.executable, work, env)


def calls(count=1_000_000):
    """Calls a second, by the clock and by CPU time, when they are recorded and when a new kernel replays them."""
    figures = {"calls": count}
    with _run() as start:
        for attempt, name in enumerate(("recorded", "replayed")):
            with start() as kernel:
                kernel.execute(_LOAD)
                kernel.execute(_ASK)
                cell = kernel.execute(_CALLS.format(count=count, attempt=attempt))
                if attempt and f"{count:,} of {count:,} calls replayed" not in str(cell.said):
                    raise Wrong("the calls did not replay")
                seconds, cpu = kernel.evaluate("(seconds, cpu)")
            figures |= {f"{name} a second": count / seconds, f"{name} a CPU second": count / cpu}
    return figures


def writes(count=1000):
    """The median cost of a declared write, beside that of two synced records, one of them with a blob."""
    with _run() as start, start() as kernel:
        for cell in (_LOAD, _SEND, _WRITES.format(count=count)):
            kernel.execute(cell)
        write, floor = kernel.evaluate("medians")
    return {"ms a write": write * 1000, "ms for two records": floor * 1000, "ratio": write / floor}


def checkpoints(megabytes=100, seconds=60):
    """The share of a loop's time that is not its own work, when every iteration changes all of an array."""
    with _run() as start, start() as kernel:
        for cell in (_LOAD, _MODEL.format(megabytes=megabytes), _LOOP.format(epochs=max(1, round(seconds * 10)))):
            kernel.execute(cell)
        took, working = kernel.evaluate("(seconds, working)")
    return {"MB of state": megabytes, "seconds": took, "per cent": 100 * (took - working) / took}


def main(scale=1.0):
    for figures in (
        calls(round(100_000 * scale)),
        calls(round(1_000_000 * scale)),
        writes(),
        checkpoints(1, 60 * scale),
        checkpoints(100, 60 * scale),
    ):
        print(", ".join(f"{name}: {figure:,.{0 if figure >= 100 else 2}f}" for name, figure in figures.items()))


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
