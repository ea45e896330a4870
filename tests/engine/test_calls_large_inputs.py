"""A large input of a recorded call is fingerprinted seldom, and never gives a stale answer."""

import pickle

import pytest
from support.lab import DIED

from nb_durable.inside.calls.entries import CallEntry

SETUP = """
import functools, queue, threading, numpy as np
from nb_durable.inside.calls import argument_cache
argument_cache._ALLOWANCE = argument_cache._SHARE = 0
table = np.zeros(2_000_000)
view = table[:10]
@durable.step
def pick(n):
    witness.ran("pick")
    return float(table[3])
def poke(value):
    table[3] = value
---
"""
CHANGES = {
    "helper": ("pass", "_ = poke(VALUE)"),
    "view": ("pass", "view[3] = VALUE"),
    "bound method": ("put = view.put", "_ = put(3, VALUE)"),
    "cache": ("get = functools.cache(lambda held=[view]: held.pop())\nget()", "get()[3] = VALUE"),
    "result": ("head = durable.step(lambda n, _: table[:5])", "if n > 7: head(n, EDIT)[3] = VALUE"),
    "thread": (
        "jobs = queue.Queue()\ndef serve():\n    while True:\n        poke(jobs.get())\n        jobs.task_done()\n"
        "threading.Thread(target=serve, daemon=True).start()",
        "_ = jobs.put(VALUE), jobs.join()",
    ),
}


@pytest.mark.parametrize("way", CHANGES)
def test_a_change_that_is_undone_between_calls_gives_no_stale_answer(lab, way):
    before, change = CHANGES[way]
    change = change.replace("VALUE", "EDIT * (n == 12)")
    cell = f"{before}\ngot = []\nfor n in range(20):\n    {change}\n    got.append(pick(n))\nprint(got[11:14])"
    assert lab.run(SETUP + cell.replace("EDIT", "7"))[-1].stdout == "[0.0, 7.0, 0.0]\n"
    assert lab.run(SETUP + cell.replace("EDIT", "9"))[-1].stdout == "[0.0, 9.0, 0.0]\n"
    assert lab.counts() == {"pick": 21}


COUNTING = """
looks, take = [], argument_cache.ArgumentCache._take
argument_cache.ArgumentCache._take = lambda self, it: (looks.append(it.value is table), take(self, it))[1]
import asyncio
from concurrent.futures import ThreadPoolExecutor
from tqdm import tqdm
given = durable.step(lambda rows, n: float(rows[n]))
@durable.step
async def later(n):
    return float(table[n])
def seldom():
    print(sum(looks) < 20, end=" ")
    looks.clear()
---
%%step forms
got = []
for n in tqdm(range(len(table) // 20_000), disable=True):
    got.append(pick(n))
seldom()
table[:100] = [given(table, n) for n in range(100)]
seldom()
durable.map(lambda n: table[n] + 1, range(100))
seldom()
with ThreadPoolExecutor(4) as pool:
    list(pool.map(pick, range(100, 200)))
seldom()
await asyncio.gather(*map(later, range(100)))
seldom()
witness.fail()
"""


def test_a_value_that_the_cell_cannot_reach_is_seldom_fingerprinted(lab):
    made, replayed = (lab.run(SETUP + COUNTING)[-1] for _ in range(2))
    assert made.stdout == replayed.stdout == "True " * 5
    assert "500 of 500 calls replayed" in replayed.said


def test_the_statement_may_assign_its_results_into_the_value(lab):
    shown = lab.run(SETUP + "table[:20] = [pick(n) + 1 for n in range(20)]\n---\nprint(table.sum())")
    assert [each.error for each in shown if each.error] == []
    assert shown[-1].stdout == "20.0\n"


LATE = """
@durable.step
def late(n):
    witness.ran("late")
    if n == 10:
        table.fill(1)
    return float(table[3])
---
"""


def test_a_late_change_by_the_function_is_refused_and_leaves_no_record(lab):
    for _ in range(2):
        assert "`late` changes `table`" in lab.run(f"{SETUP}{LATE}durable.map(late, range(20))")[-1].error


CRASHING = """
%%step use
got = []
for n in ITEMS:
    got.append(late(n))
    if n == 15:
        witness.crash()
print(got[-1])
"""


def test_unchecked_calls_outlive_a_crash_and_an_edit(lab):
    assert lab.run(SETUP + LATE + CRASHING.replace("ITEMS", "range(11, 30)"))[-1].error == DIED
    assert lab.run(SETUP + LATE + CRASHING.replace("ITEMS", "range(11, 31)"))[-1].stdout == "0.0\n"
    assert lab.counts() == {"late": 20}


def test_an_unchecked_call_does_not_replay_without_the_call_whose_change_it_saw(lab):
    assert lab.run(SETUP + LATE + CRASHING.replace("ITEMS", "range(16)"))[-1].error == DIED
    assert lab.run(SETUP + LATE + CRASHING.replace("ITEMS", "[*range(10), 11, 12]"))[-1].stdout == "0.0\n"


def test_a_void_entry_of_the_first_release_is_read():
    stored = pickle.dumps(("", "", 0.0, False, b"", {"restless": "table", "void": ["key 0"]}))
    assert CallEntry.decode(stored, "").facts.void == ["key 0"]
