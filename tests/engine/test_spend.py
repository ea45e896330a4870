import pytest
from support.lab import DIED, LOAD, split

NOTEBOOK = """
durable.budget(tokens=350, cost=10)
@durable.step
def ask(n):
    witness.ran("ask")
    durable.spend(tokens=100, cost=0.1)
    if n == 1:
        witness.crash()
    return n
---
%%step free
ready = True
---
%%step label --allow-fail --retries 2
answers = []
for n in range(4):
    try:
        answers.append(ask(n))
    except Exception:
        answers.append(None)
print(answers)
"""


def test_the_budget_covers_all_attempts_and_stops_only_new_calls(lab):
    assert lab.run(NOTEBOOK)[-1].error == DIED
    assert lab.plan().spend == {"tokens": 200, "cost": 0.2}
    cells = [LOAD, *split(NOTEBOOK)]
    with lab.kernel() as kernel:
        for _ in range(2):
            shown = kernel.run_all(cells)
            assert "NBD-0019" in shown[-1].error and "400 tokens of 350" in shown[-1].error
            assert "replayed" in shown[2].said
            assert lab.counts() == {"ask": 4}
        assert kernel.execute("%%step label\nprint(ask(0), ask(1))").stdout == "0 1\n"
        kernel.execute("durable.budget(tokens=600)")
        assert kernel.run_all(cells, 3)[-1].stdout == "[0, 1, 2, 3]\n"
        assert lab.counts() == {"ask": 6}


@pytest.fixture
def spent(lab, kernel):
    """The budget has just been used up."""
    lab.restarted()
    setup = split(NOTEBOOK)[0]
    assert not kernel.run_all([setup, "durable.budget(tokens=100)", "%%step first\nask(0)"])[-1].error


def test_a_call_cannot_swallow_the_budgets_stop(spent, kernel):
    hidden = "@durable.step\ndef hide():\n    try:\n        durable.spend(tokens=1)\n    except BaseException:\n"
    hidden += "        return 'fallback'\n    return 'real'\nprint(hide())"
    assert "NBD-0019" in kernel.execute(hidden).error
    kernel.execute("durable.budget()")
    assert kernel.execute(hidden).stdout == "real\n"


def test_the_budgets_stop_comes_out_of_a_thread_pool(spent, kernel):
    pooled = "from multiprocessing.pool import ThreadPool\ntry:\n    ThreadPool(2).map(ask, [8, 9])\n"
    assert "NBD-0019" in kernel.execute(f"%%step\n{pooled}except Exception:\n    pass").error


@pytest.mark.parametrize("wrong", ["tokens=-1", "cost='1'", "cost=float('nan')"])
def test_spend_refuses_what_is_no_amount(kernel, wrong):
    assert "NBD-0001" in kernel.run_all(["%%step\npass", f"durable.spend({wrong})"])[-1].error


def test_a_cost_may_be_a_decimal(kernel):
    assert not kernel.run_all(["%%step\nimport decimal", "durable.spend(cost=decimal.Decimal('0.5'))"])[-1].error


UNDER_WAY = """
import time
from concurrent.futures import ThreadPoolExecutor
def ask(n):
    witness.ran("ask")
    time.sleep(0.2 if n == 0 else 0.6)
    durable.spend(tokens=100)
    return n
---
%%step label
print(durable.map(ask, range(3), executor=ThreadPoolExecutor(3)))
"""


def test_a_budget_holds_from_the_loading_cell_and_calls_under_way_are_kept(lab):
    cells = [f"{LOAD}\ndurable.budget(tokens=50)\ndurable.spend(cost=1)", *split(UNDER_WAY)]
    with lab.kernel() as kernel:
        shown = kernel.run_all(cells)
        assert "NBD-0019" in shown[-1].error
        assert "spend were not recorded" in shown[0].said + shown[1].said
        kernel.execute("durable.budget(tokens=1000)")
        assert kernel.run_all(cells, 2)[-1].stdout == "[0, 1, 2]\n"
    assert lab.counts() == {"ask": 4}
