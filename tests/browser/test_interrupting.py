"""JupyterLab's own Interrupt and Restart, which scikit-learn swallows, and a button pressed during Run All."""

import re
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect
from support.lab import LOAD, split

pytestmark = pytest.mark.slow

# Holds scikit-learn inside its own `try`, in the fortieth epoch, so that the interrupt lands where it is swallowed.
PAUSE = """
import time, witness
from sklearn.neural_network import _stochastic_optimizers as optimizers
def update_params(self, params, grads, update=optimizers.BaseOptimizer.update_params):
    if self.t == 1700 and not witness.count("#restarted"):
        print("in mid-epoch", flush=True)
        time.sleep(120)
    update(self, params, grads)
optimizers.BaseOptimizer.update_params = update_params
"""
WEIGHTS = "import hashlib\nprint('weights', hashlib.sha1(model.coefs_[0].tobytes()).hexdigest())"
ASKING = """
import time
@durable.step
def ask(n):
    try:
        if n == 1 and not witness.count("#restarted"):
            print("asking", flush=True)
            time.sleep(120)
        return n * 10
    except:
        return None
---
%%step label
answers = [ask(n) for n in range(3)]
---
%%step next
witness.ran("next")
---
print("answers", answers)
"""


def stop(notebook, how):
    if how == "interrupt":
        notebook.command("notebook:interrupt-kernel")
    else:
        notebook.evaluate("await panel.sessionContext.restartKernel()")
    notebook.await_kernel()


def test_the_training_example_restarted_as_its_text_says_ends_with_the_same_weights(lab, notebook):
    example = nbformat.read(Path(__file__).parents[2] / "notebooks/training.ipynb", 4)
    code = [cell.source for cell in example.cells if cell.cell_type == "code"]
    lab.save(cells := [PAUSE, *code, WEIGHTS])
    notebook.open(lab.notebook.name)
    notebook.run_all()
    expect(notebook.output("in mid-epoch")).to_be_visible()
    stop(notebook, "restart")
    lab.restarted()
    with lab.kernel(NB_DURABLE_JOURNAL="off") as plain:
        weights = plain.run_all(cells)[-1].stdout.strip()
    assert weights.startswith("weights")
    notebook.run_all()
    expect(notebook.output(weights)).to_be_attached()


@pytest.mark.parametrize("how", ["interrupt", "restart"])
def test_neither_a_swallowing_call_nor_the_queued_step_is_settled(lab, notebook, how):
    lab.save([LOAD, *split(ASKING)])
    notebook.open(lab.notebook.name)
    notebook.run_all()
    expect(notebook.output("asking")).to_be_visible()
    stop(notebook, how)
    if how == "interrupt":
        expect(notebook.output("answers [0, None, 20]")).to_be_visible()
    lab.restarted()
    before = lab.counts()["next"]
    notebook.run_all()
    expect(notebook.output("answers [0, 10, 20]")).to_be_visible()
    assert lab.counts()["next"] == before + 1


def test_redo_pressed_during_run_all_never_lands_on_another_step(lab, notebook):
    text = """
%%step load
witness.ran("load")
---
%%step train
import os, time
witness.crash()
print("training", flush=True)
while not os.access("go", os.F_OK): time.sleep(0.02)
---
print("finished")
"""
    lab.run(text)
    lab.restarted()
    notebook.open(lab.notebook.name)
    notebook.run_all()
    expect(notebook.output("training")).to_be_visible()
    notebook.press("Redo", "load")
    (lab.work / "go").touch()
    expect(notebook.output("finished")).to_be_visible()
    answer = notebook.row("load").get_by_role("status")
    expect(answer).to_contain_text(re.compile('Press again|"load" will execute'))
    notebook.expect_states(load="replayed" if "Press again" in answer.inner_text() else "to run")
    expect(notebook.row("train")).not_to_contain_text("redo")
