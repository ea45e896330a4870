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
import os, time
witness.crash()
for epoch in durable.loop(range(50_000)):
    time.sleep(0.02)
    if os.path.exists("enough"):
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
    notebook.press("Allow repeat writes")
    notebook.press("Cancel")
    notebook.press("Allow repeat writes")
    notebook.expect_states(publish="may repeat writes")
    notebook.press("Confirm")
    notebook.expect_states(publish="to run")

    notebook.run_all()
    expect(notebook.output("total 6")).to_be_visible()
    notebook.expect_states(load="replayed", publish="recorded", report="recorded")
    assert lab.counts() == {"load": 1, "publish": 2}

    notebook.save()
    notebook.evaluate("await panel.sessionContext.shutdown()")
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
    notebook.row("load").locator("summary").focus()
    keyboard.press("Tab")
    keyboard.press("Enter")
    expect(row.get_by_text("Fed by")).to_be_visible()
    (lab.work / "enough").touch()
    notebook.expect_states(train="recorded")
    expect(row.get_by_text("Fed by")).to_be_visible()
    expect(row.locator("summary")).to_be_focused()
    assert lab.counts() == {"load": 1} and len(lab.runs()) == 1

    notebook.controls.get_by_role("button", name="Redo").focus()
    keyboard.press("Enter")
    notebook.expect_states(load="to run")
