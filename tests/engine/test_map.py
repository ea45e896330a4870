import psutil
import pytest
from support.lab import DIED, LOAD, split

POOLS = """
import dataclasses, multiprocessing, threading, time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from joblib.externals.loky import get_reusable_executor
@dataclasses.dataclass
class Label:
    value: int
    def scaled(self):
        return self.value * factor
factor = 1
@durable.step(retries=1)
def label(kind, n):
    witness.ran(kind)
    durable.spend(tokens=1)
    time.sleep(0.002 * (n % 3))
    return Label(n)
pools = {
    "serial": None,
    "threads": ThreadPoolExecutor(3),
    "fork": ProcessPoolExecutor(2, multiprocessing.get_context("fork")),
    "spawn": ProcessPoolExecutor(1, multiprocessing.get_context("spawn")),
    "loky": get_reusable_executor(1),
}
---
%%step all
got = {kind: durable.map(label, [kind] * 9, (n // 2 for n in range(9)), executor=pool) for kind, pool in pools.items()}
witness.fail()
---
factor = 10
print({tuple(each.scaled() for each in labels) for labels in got.values()})
"""


def test_results_come_in_order_with_their_spend_from_any_executor(lab):
    assert lab.run(POOLS)[-1].error.startswith("ConnectionError")
    assert lab.run(POOLS)[-1].stdout == "{(0, 0, 10, 10, 20, 20, 30, 30, 40)}\n"
    assert lab.counts() == dict.fromkeys(("serial", "threads", "fork", "spawn", "loky"), 9)
    assert lab.plan().spend == {"tokens": 45}


def test_failures_stale_workers_and_misuse(lab):
    setup = """
import multiprocessing, time, joblib
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
threads, forks = ThreadPoolExecutor(2), ProcessPoolExecutor(2, multiprocessing.get_context("fork"))
class Refused(Exception):
    def __init__(self, text, *, status):
        super().__init__(text)
        self.status = status
def flaky(name, n):
    witness.ran(f"{name}{n}")
    if n == 3 and witness.count(f"{name}3") == 1:
        raise Refused("busy", status=429)
    return n
@durable.write
def send(n):
    witness.ran("sent")
"""
    again = """%%step {0}
try:
    durable.map(flaky, ["{0}"] * 30, range(30), executor={0})
except Refused as error:
    print(error.status, sum(durable.map(flaky, ["{0}"] * 30, range(30), executor={0})))
"""
    with lab.kernel() as kernel:
        kernel.run_all([LOAD, setup])
        for pool in ("threads", "forks"):
            assert kernel.execute(again.format(pool)).stdout == "429 435\n"
        assert {name for name, count in lab.counts().items() if count > 1} == {"threads3", "forks3"}
        for factor in (2, 3):
            source = f"def times(n):\n    return n * {factor}\nprint(durable.map(times, [1], executor=forks))"
            assert kernel.execute(source).stdout == f"[{factor}]\n"
        assert kernel.execute("print(durable.map(lambda n: -n, [1], executor=forks))").stdout == "[-1]\n"
        kernel.execute("async def read(name):\n    witness.ran(name)\n    return open(name).read()")
        (lab.work / "same").write_text("same")
        for text in ("old", "newer"):
            (lab.work / "edited").write_text(text)
            source = "%%step read\nprint(*durable.map(read, ['same', 'edited'], executor=forks))"
            assert kernel.execute(source).stdout == f"same {text}\n"
        assert (lab.counts()["same"], lab.counts()["edited"]) == (1, 2)
        assert kernel.execute("print(durable.map(durable.step(read), ['same']))").stdout == "['same']\n"
        for far in (
            "durable.map(send, [1], executor=forks)",
            "joblib.Parallel(2)(joblib.delayed(send)(n) for n in range(2))",
        ):
            assert "another process has no journal" in kernel.execute(f"%%step far\n{far}").error
        assert not lab.counts()["sent"]
        assert not kernel.execute("%%step near\ndurable.map(send, [1, 1], executor=threads)").error
        assert lab.counts()["sent"] == 2
        for wrong in ("len", "len, 'a', executor=3", "[1], len"):
            assert "NBD-0001" in kernel.execute(f"durable.map({wrong})").error
        bounded = """%%step
taken = []
def items():
    for n in range(40):
        taken.append(n - witness.count("done"))
        yield n
durable.map(lambda n: (time.sleep(0.015), witness.ran("done")), items(), executor=threads)
print(max(taken))"""
        shown = kernel.execute(bounded)
        assert int(shown.stdout) <= 5
        assert any(content["metadata"]["nb_durable"].get("event") == "progress" for content in shown.ours)


DASK = """
import os, time
from distributed import Client
client = Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50)
def work(n):
    if n == 10 and not witness.count("worker died"):
        witness.ran("worker died")
        os.kill(os.getpid(), 9)
    witness.ran(n)
    durable.spend(tokens=1)
    return n * n
def items():
    for n in range(200):
        if n == 150:
            witness.crash()
        yield n
---
%%step spread
squares = durable.map(work, items(), executor=client)
---
print(squares == [n * n for n in range(200)])
"""


@pytest.mark.slow
def test_a_dask_cluster_loses_a_worker_and_then_the_kernel(lab):
    pytest.importorskip("distributed")
    cells = [LOAD, *split(DASK)]
    lab.save(cells)

    def attempt():
        with lab.kernel() as kernel:
            assert not kernel.run_all(cells[:2])[-1].error
            cluster = psutil.Process(kernel.pid).children(recursive=True)
            shown = kernel.run_all(cells, 2)[-1]
        psutil.wait_procs(cluster, timeout=20)
        return shown

    assert attempt().error == DIED
    before, recorded = lab.counts(), lab.plan().spend["tokens"]
    assert before["worker died"] and 80 <= recorded <= 150
    assert attempt().stdout == "True\n"
    # The kill may fall between one result's spend and its record.
    assert (lab.counts() - before).total() - (200 - recorded) in (0, 1)
