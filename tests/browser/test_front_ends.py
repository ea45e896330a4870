"""Crash and resume as a user does it, in JupyterLab and Notebook 7."""

import nbformat
import pytest
from nbconvert import HTMLExporter
from playwright.sync_api import expect
from support.lab import LOAD, split

pytestmark = pytest.mark.slow

PUBLISHING = """
%%step load
witness.ran("load"); rows = [1, 2, 3]
---
%%step publish
witness.ran("publish")
with open("log.txt", "a") as log:
    log.write("sent")
witness.crash()
---
%%step report
print("total", sum(rows))
"""
TRAINING = """
%%step load
witness.ran("load"); rows = [1, 2, 3]
---
%%step train
import time
witness.crash()
for epoch in durable.loop(range(50_000)):
    time.sleep(0.02)
    if witness.count("#restarted") > 1:
        break
print("total", sum(rows))
"""


def crash(lab, notebook, text):
    lab.save([LOAD, *split(text)])
    notebook.open(lab.notebook.name)
    notebook.run_all()
    notebook.await_restart()
    lab.restarted()
    expect(notebook.plan).to_have_count(0)


def test_a_crash_is_resumed_past_a_warning_and_the_reopened_notebook_shows_a_still_plan(lab, notebook):
    crash(lab, notebook, PUBLISHING)
    notebook.run_cell(0)
    notebook.expect_states(load="to replay", publish="may repeat writes", report="to run")
    expect(notebook.plan).to_contain_text("attempt 2")

    notebook.run_all()
    expect(notebook.output("load: replayed")).to_be_visible()
    expect(notebook.row("publish")).to_contain_text("NBD-0014")
    notebook.expect_states(load="replayed")
    notebook.press("Allow", "publish")
    notebook.press("Cancel")
    notebook.press("Allow", "publish")
    notebook.expect_states(publish="may repeat writes")
    notebook.press("Confirm")
    notebook.expect_states(publish="to run")

    notebook.run_all()
    expect(notebook.output("total 6")).to_be_visible()
    notebook.expect_states(load="replayed", publish="recorded", report="recorded")
    expect(notebook.row("publish")).to_contain_text("ran again: it had stopped to ask")
    assert lab.counts() == {"load": 1, "publish": 2}

    notebook.save()
    notebook.evaluate("await panel.sessionContext.shutdown()")
    expect_still(notebook)
    notebook.open(lab.notebook.name, "notebooks")
    expect(notebook.page.get_by_text("model not found")).to_be_attached()
    expect_still(notebook)
    expect(notebook.plan.get_by_text("Which step feeds which")).to_be_visible()

    saved = nbformat.read(lab.notebook, 4)
    saved.cells[-1].source += "  # someone else's edit, so it is no longer trusted"
    nbformat.write(saved, lab.work / "untrusted.ipynb")
    notebook.open("untrusted.ipynb", "notebooks")
    expect_still(notebook)
    expect(notebook.plan.locator("style")).to_have_count(0)

    notebook.page.set_content(HTMLExporter().from_notebook_node(saved)[0], wait_until="domcontentloaded")
    expect_still(notebook)


def expect_still(notebook):
    expect(notebook.plan).to_contain_text("Not live")
    notebook.expect_states(load="replayed", report="recorded")
    expect(notebook.row("report")).to_be_visible()
    assert notebook.row("report").bounding_box()["height"] < 40
    shown = notebook.page.locator("body").inner_text()
    assert not any(debris in shown for debris in ("widget", "VBox", "summary", "Redo"))


def test_a_renamed_notebook_keeps_its_run_and_its_plan_works_by_keyboard_while_it_updates(lab, notebook):
    crash(lab, notebook, TRAINING)
    notebook.save()
    notebook.evaluate("await panel.context.rename('renamed.ipynb')")
    notebook.run_all()
    notebook.expect_states(load="replayed", train="running")
    expect(notebook.plan).to_contain_text("renamed.ipynb")

    row, keyboard = notebook.row("train"), notebook.page.keyboard
    expect(row).to_contain_text("of 50,000")
    notebook.row("load").get_by_role("button", name="Redo").focus()
    keyboard.press("Tab")
    keyboard.press("Enter")
    expect(row.get_by_text("Fed by")).to_be_visible()
    lab.restarted()  # which lets the step end
    notebook.expect_states(train="recorded")
    expect(row.get_by_text("Fed by")).to_be_visible()
    expect(row.locator("summary")).to_be_focused()
    assert lab.counts() == {"load": 1} and len(lab.runs()) == 1

    notebook.row("load").get_by_role("button", name="Redo").focus()
    keyboard.press("Enter")
    notebook.expect_states(load="to run")


WAITING = """
rate = 1
---
%%step load
witness.ran("load"); rows = [rate]
---
%%step train
import time
witness.crash()
while witness.count("#restarted") < 2:
    time.sleep(0.05)
"""


def test_the_plan_stays_live_through_a_reload_and_a_reopening_and_follows_a_save(lab, notebook):
    crash(lab, notebook, WAITING)
    notebook.run_all()
    notebook.expect_states(load="replayed", train="running")
    expect(notebook.row("train").get_by_role("button")).to_have_count(0)
    notebook.save()
    notebook.page.reload()
    lab.restarted()  # which lets the step end
    notebook.await_kernel()
    expect(notebook.live).to_contain_text("no step left to run")
    expect(notebook.plan).to_have_count(1)

    notebook.evaluate("panel.content.model.cells.get(1).sharedModel.setSource('rate = 2')")
    notebook.save()
    expect(notebook.row("load")).to_contain_text("rate changed")
    expect(notebook.row("train").get_by_role("button", name="Keep")).to_have_count(0)

    notebook.evaluate("panel.close()")
    expect(notebook.plan).to_have_count(0)
    notebook.command("docmanager:open", path=lab.notebook.name)
    notebook.press("Redo", "train")
    expect(notebook.row("train")).to_contain_text("redo was asked for")
    expect(notebook.row("train").get_by_role("status")).to_contain_text("will execute next time")


SLIDER = """
from ipywidgets import interactive
from tqdm.auto import tqdm
---
%%step choose
def show(x=3):
    witness.ran(f"callback {x}")
    print("square", x * x)
display(box := interactive(show, x=(0, 10)))
for _ in tqdm(range(5)):
    pass
---
%%step slow
witness.ran("slow"); print("chosen", box.children[0].value)
"""


def test_a_moved_slider_survives_a_restart(lab, notebook):
    lab.save([LOAD, *split(SLIDER)])
    notebook.open(lab.notebook.name)
    for index in range(3):
        notebook.run_cell(index)
    readout = notebook.page.locator(".widget-slider .widget-readout")
    readout.fill("8")
    readout.press("Enter")
    expect(notebook.output("square 64").first).to_be_visible()
    notebook.run_cell(3)
    expect(notebook.output("chosen 8")).to_be_visible()
    expect(notebook.output("slow: recorded")).to_be_visible()

    notebook.evaluate("await panel.sessionContext.restartKernel()")
    notebook.await_kernel()
    notebook.command("notebook:clear-all-cell-outputs")
    notebook.run_all()
    expect(notebook.output("slow: replayed")).to_be_visible()
    expect(readout).to_have_text("8")
    expect(notebook.output("square 64").first).to_be_visible()
    expect(notebook.page.locator(".progress-bar-success")).to_be_visible()
    assert lab.counts() == {"callback 3": 1, "callback 8": 1, "slow": 1}
    readout.fill("5")
    readout.press("Enter")
    expect(notebook.output("square 25").first).to_be_visible()
