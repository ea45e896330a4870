"""Work in a thread, a pool or a task that outlives its step."""

import pytest

SET_UP = """
import asyncio, queue, threading, time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import Pool
results = []
def work(n):
    time.sleep(0.5)
    results.append(n)
async def work_later(n):
    await asyncio.sleep(0.5)
    results.append(n)
"""
WAIT = "while not results: await asyncio.sleep(0.02)\nprint(results)"
CONSUMER = """
jobs = queue.Queue()
def consume():
    while True:
        results.append(jobs.get())
        jobs.task_done()
threading.Thread(target=consume, daemon=True).start()
"""
LOOSE = {
    "thread": ("", "threading.Thread(target=work, args=[1]).start()"),
    "timer": ("", "threading.Timer(0.5, results.append, [1]).start()"),
    "queued in a pool": (
        "pool = ThreadPoolExecutor(1)\npool.submit(time.sleep, 1.5)",
        "pool.submit(results.append, 1);",
    ),
    "process pool": ("pool = Pool(1)", "pool.apply_async(time.sleep, [0.5], callback=lambda _: results.append(1));"),
    "task": ("", "asyncio.ensure_future(work_later(1));"),
    "callback": ("", "asyncio.get_running_loop().call_later(0.5, lambda: results.append(1));"),
    "task under a library's wrapper": ("", "asyncio.create_task(asyncio.wait_for(work_later(1), 60));"),
    "timer with no function of the notebook's": ("", "asyncio.get_running_loop().call_later(0.5, results.append, 1);"),
    "command": ("import subprocess", "subprocess.Popen(['sleep', '2']); results.append(1)"),
    "an older consumer": (CONSUMER, "jobs.put(1); jobs.join()"),
}
FINISHED = {
    "joined": ("", "thread = threading.Thread(target=work, args=[1]); thread.start(); thread.join()"),
    "idle pool": ("pool = ThreadPoolExecutor(2)", "pool.submit(work, 1).result()"),
    "idle processes": ("pool = ProcessPoolExecutor(1)", "results.append(pool.submit(abs, -1).result())"),
    "awaited": ("", "await asyncio.gather(work_later(1), asyncio.wait_for(asyncio.sleep(0), 60));"),
    "ended pool": ("", "with Pool(1) as pool:\n    results.append(next(pool.imap(time.sleep, [0, 9])) or 1)\ndel pool"),
    "an older monitor": (
        "def monitor():\n    while True: time.sleep(0.01)\nthreading.Thread(target=monitor, daemon=True).start()",
        "work(1)",
    ),
}


def run_twice(lab, before, body):
    text = f"{SET_UP}{before}\n---\n%%step start --read-only\nwitness.ran('start')\n{body}\n---\n{WAIT}"
    first, second = lab.run(text), lab.run(text)
    assert first[-1].stdout == second[-1].stdout == "[1]\n"
    return first[-2].said


@pytest.mark.parametrize(("before", "body"), LOOSE.values(), ids=LOOSE)
def test_a_step_that_leaves_work_behind_runs_again_and_says_so(lab, before, body):
    assert "it will run again" in run_twice(lab, before, body)
    assert lab.counts() == {"start": 2}


@pytest.mark.parametrize(("before", "body"), FINISHED.values(), ids=FINISHED)
def test_finished_work_and_idle_threads_cost_nothing(lab, before, body):
    run_twice(lab, before, body)
    assert lab.counts() == {"start": 1}


def test_a_loop_makes_no_checkpoint_while_its_work_is_in_a_pool(lab):
    text = f"""{SET_UP}
---
%%step start
with ThreadPoolExecutor(1) as pool:
    for n in durable.loop(range(3), every=1):
        if n == 2:
            witness.crash()
        pool.submit(work, n)
print(results)
"""
    lab.run(text)
    assert lab.run(text)[-1].stdout == "[0, 1, 2]\n"


def test_a_thread_is_seen_behind_a_monitoring_tools_wrapper(lab):
    lab.installed.mkdir()
    wrap = "def wrap(old):\n    def start(self):\n        old(self)\n    return start\n"
    (lab.installed / "monitor.py").write_text(f"from threading import Thread\n{wrap}Thread.start = wrap(Thread.start)")
    assert "it will run again" in run_twice(lab, "import monitor", LOOSE["timer"][1])
