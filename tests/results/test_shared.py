"""`@durable.step(shared=True)`."""

import pytest

ASK = """
import os, time, uuid, asyncio
@durable.step(shared=True)
def ask(prompt):
    witness.ran(prompt)
    time.sleep(0.05)
    return uuid.uuid4().hex + os.environ.get("MODEL", "")
---
"""
TWO_CELLS = ASK + "%%step a\nx = [ask('hi'), ask('hi')]\n---\n%%step b\ny = ask('hi')\n---\nprint({*x, y, ask('hi')})"


def test_equal_calls_have_one_answer_across_cells_and_runs(lab):
    first = lab.run(TWO_CELLS, headless=True)[-1].stdout
    assert lab.run(TWO_CELLS, headless=True)[-1].stdout == first and "," not in first
    lab.runs()[1].remove()  # the second run has a copy
    assert lab.run(TWO_CELLS, headless=True)[-1].stdout == first and lab.counts()["hi"] == 1


def test_another_notebook_or_environment_gets_its_own_answer(lab):
    lab.run(TWO_CELLS, headless=True)
    assert "large" in lab.run(TWO_CELLS, headless=True, MODEL="large")[-1].stdout
    lab.notebook = lab.work / "other.ipynb"
    lab.run(TWO_CELLS)
    assert lab.counts()["hi"] == 3


def test_a_function_that_holds_a_secret_shares_its_answers_until_that_changes(lab):
    text = """
import os
KEY = os.environ["API_TOKEN"]
@durable.step(shared=True)
def ask(prompt):
    witness.ran(prompt)
    return len(KEY)
---
%%step a
x = ask("hi")
"""
    for key, calls in [("k8Jd02mZq7Lx91Vb4", 1), ("k8Jd02mZq7Lx91Vb4", 1), ("p3Xc55nWr1Ty08Qa6z", 2)]:
        lab.run(text, headless=True, API_TOKEN=key)
        assert lab.counts()["hi"] == calls


@pytest.mark.parametrize(
    "calls",
    [
        "durable.map(ask, ['hi'] * 4, executor=__import__('concurrent.futures').futures.ThreadPoolExecutor(4))",
        "await asyncio.gather(*(later('hi') for _ in range(4)))",
    ],
)
def test_equal_calls_at_the_same_time_are_made_once(lab, calls):
    later = """
@durable.step(shared=True)
async def later(prompt):
    witness.ran(prompt)
    return await asyncio.sleep(0.05, uuid.uuid4())"""
    shown = lab.run(f"{ASK}{later}\n---\n%%step a\nx = {calls}\nprint(len(set(x)))")
    assert (shown[-1].stdout, lab.counts()["hi"]) == ("1\n", 1)


def test_redo_asks_again(lab):
    lab.run(ASK + "%%step a\nx = ask('hi')\n---\n%durable redo a\n---\n@2\n---\nask('hi')")
    assert lab.counts()["hi"] == 2
