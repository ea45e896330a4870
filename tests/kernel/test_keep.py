"""`keep` covers the differences that it names, and NBD-0029 is lifted only by an edit that bears on the step."""

import time

import pytest
from support.lab import DIED, LOAD, split

FIT = "rate = 1\n---\n%%step fit\nwitness.ran('fit'); model = rate\n---\nprint(model)"
DRIFTING = """
import random
noise = random.random()
---
%%step fetch
rows = random.SystemRandom().random()
---
%%step fit
witness.ran("fit"); model = {}
"""


def test_keep_is_refused_where_nothing_differs(lab):
    lab.save(cells := [LOAD, "rows = [1]", "%%step grow\nrows.append(2)"])
    with lab.kernel() as kernel:
        kernel.run_all(cells)
        assert "NBD-0028" in kernel.execute("%durable keep grow", "keep").error
    with lab.kernel() as kernel:
        assert "nothing to keep" in kernel.run_all([LOAD, "%durable keep grow"])[-1].error


def test_keep_names_a_changed_variable_and_does_not_cover_its_next_edit(lab):
    lab.run(FIT)
    lab.save(cells := [LOAD, *split(FIT.replace("rate = 1", "rate = 2"))])
    with lab.kernel() as kernel:
        kernel.run_all(cells[:2])
        assert "`rate` changed" in kernel.execute("%durable keep fit", "keep").said
    shown = lab.run(FIT.replace("rate = 1", "rate = 3"))
    assert shown[-1].stdout == "3\n" and "`keep` did not cover" in shown[-2].said


def test_keep_does_not_cover_a_file_that_changes_afterwards(lab):
    text = "%%step load\ntext = open('a.txt').read()\n---\nprint(text)"
    (lab.work / "a.txt").write_text("first")
    lab.run(text)
    (lab.work / "a.txt").write_text("second")
    with lab.kernel() as kernel:
        assert "a.txt changed" in kernel.run_all([LOAD, "%durable keep load"])[-1].said
    (lab.work / "a.txt").write_text("third")
    assert lab.run(text)[-1].stdout == "third\n"


def test_keep_covers_an_edited_cell_that_has_yet_to_execute(lab):
    lab.run(FIT)
    assert lab.run("%durable keep fit\n---\n" + FIT.replace("rate = 1", "rate = 2"))[-1].stdout == "1\n"


def test_keep_accepts_the_calls_of_an_unfinished_step_whose_variable_has_drifted(lab):
    text = """
import random
noise = random.random()
@durable.step
def ask(n):
    witness.ran("ask")
    return n + 0 * noise
---
%%step label
labels = [ask(n) for n in range(3)]
witness.crash()
"""
    assert lab.run(text)[-1].error == DIED
    with lab.kernel() as kernel:
        kernel.run_all((cells := [LOAD, *split(text)])[:2])
        assert "`noise` changed" in kernel.execute("%durable keep label", "keep").said
        assert not kernel.run_all(cells)[-1].error
    assert lab.counts() == {"ask": 3}


def after_a_redo(lab, text):
    lab.run(text)
    with lab.kernel(NB_DURABLE_COSTLY_AFTER=0) as kernel:
        kernel.run_all([LOAD, "%durable redo fetch"])
        return kernel.run_all([LOAD, *split(text)])[-1]


def test_the_redo_of_an_unrelated_step_leaves_a_costly_step_guarded(lab):
    assert "NBD-0029" in after_a_redo(lab, DRIFTING.format("noise")).error


def test_the_redo_of_a_step_that_feeds_a_costly_one_asks_nothing(lab):
    text = DRIFTING.format("scaled").replace("%%step fit", "scaled = rows * 2\n---\n%%step fit")
    assert not after_a_redo(lab, text).error
    assert lab.counts() == {"fit": 2}


READING = "rate = int(open('rate.txt').read())\n---\n%%step fit\nmodel = rate\n---\nprint(model)"


@pytest.mark.parametrize("restart", [False, True])
def test_keep_does_not_cover_a_later_change_to_a_plain_cells_file(lab, restart):
    (lab.work / "rate.txt").write_text("1")
    lab.run(READING)
    (lab.work / "rate.txt").write_text("5")
    with lab.kernel() as kernel:
        kernel.run_all((cells := [LOAD, *split(READING)])[:2])
        assert "`rate` changed" in kernel.execute("%durable keep fit", "keep").said
        time.sleep(0.05)  # a file that changes as a cell ends passes for that cell's work
        (lab.work / "rate.txt").write_text("7")
        time.sleep(0.05)
        shown = None if restart else kernel.run_all(cells)
    assert (shown or lab.run(READING))[-1].stdout == "7\n"


def test_keep_accepts_the_edit_of_an_unnamed_step(lab):
    text = "%%step\nwitness.ran('fit'); model = sum(range(10))\n---\nprint(model)"
    lab.run(text)
    assert lab.run("%durable keep 1\n---\n" + text.replace("10", "11"))[-1].stdout == "45\n"
