"""`%durable`."""

import pytest
from support.lab import LOAD, split

TWO = "%%step first\nwitness.ran('first'); a = [1]\n---\n%%step\nwitness.ran('second'); a.append(2); b = 5"
COSTLY = """
import random
noise = random.random()
---
%%step fit
witness.ran("fit"); model = [noise]
---
print(model == [noise])
"""


@pytest.mark.parametrize(
    ("words", "error"), [("redo third", "no step 'third'"), ("redo", "redo STEP"), ("frobnicate", "no command")]
)
def test_a_mistyped_command_says_what_is_wrong(lab, words, error):
    lab.run(TWO)
    with lab.kernel() as kernel:
        assert error in kernel.run_all([LOAD, f"%durable {words}"])[-1].error


@pytest.mark.parametrize(("step", "counts"), [("first", {"first": 2, "second": 1}), ("2", {"first": 1, "second": 2})])
def test_redo_by_name_or_number_executes_that_step_once(lab, step, counts):
    lab.run(TWO)
    with lab.kernel() as kernel:
        assert not kernel.run_all([LOAD, f"%durable redo {step}"])[-1].error
        kernel.run_all([LOAD, *split(TWO)])
    lab.run(TWO)
    assert lab.counts() == counts


@pytest.fixture
def old(lab):
    """The id of a run that `%durable new` has ended."""
    lab.run(TWO + "\n---\n%durable new")
    return lab.runs()[1].id[:6]


def test_new_completes_the_run_and_starts_afresh(lab, old):
    assert lab.plan(1).status == "completed"
    lab.run(TWO)
    assert lab.counts() == {"first": 2, "second": 2}


def test_a_finished_run_is_listed_and_shown(old, kernel):
    assert old in kernel.execute("%durable runs").said
    assert "first" in kernel.execute(f"%durable show {old}").said
    assert "NBD-0002" in kernel.execute("%durable show zzz").error


def test_load_reads_a_finished_run_up_to_a_step_or_whole(old, kernel):
    assert kernel.run_all([f"%durable load {old} first", "print(a, 'b' in dir())"])[-1].stdout == "[1] False\n"
    assert kernel.run_all([f"%durable load {old}", "print(a, b)"])[-1].stdout == "[1, 2] 5\n"


def test_a_name_finds_the_run_whatever_the_cells_above(lab):
    for above in ("x = 1", "x = 2"):
        with lab.kernel(NB_DURABLE_NOTEBOOK=None) as kernel:
            kernel.run_all([LOAD, above, "%durable name 'my study'", *split(TWO)])
    assert lab.counts() == {"first": 1, "second": 1}
    assert lab.plan().notebook == "my study"


def test_a_costly_step_that_drifted_stops_and_offers_keep_or_redo(lab):
    lab.run(COSTLY)
    for command, printed in (("keep", "False\n"), ("redo", "True\n")):
        cells = [LOAD, *split(COSTLY)]
        with lab.kernel(NB_DURABLE_COSTLY_AFTER=0) as kernel:
            error = kernel.run_all(cells)[-1].error
            assert all(word in error for word in ("NBD-0029", "`noise` changed", "keep fit", "redo fit"))
            kernel.execute(f"%durable {command} fit")
            assert kernel.run_all(cells, 2)[-1].stdout == printed
            assert "replayed" in kernel.run_all(cells, 2)[0].said
    assert lab.counts() == {"fit": 2}


def test_a_costly_step_runs_unasked_after_an_edit_or_when_nobody_is_there(lab):
    lab.run(COSTLY)
    assert not lab.run(COSTLY.replace("random()", "random() * 2"), NB_DURABLE_COSTLY_AFTER=0)[-1].error
    for _ in range(2):
        shown = lab.run(COSTLY + "---\n1 / 0", headless=True, NB_DURABLE_COSTLY_AFTER=0)
        assert shown[-1].error.startswith("ZeroDivisionError")
    assert lab.counts() == {"fit": 4}


def test_keep_accepts_a_record_after_an_edit_and_it_stays_settled(lab):
    lab.run("%%step fit\nwitness.ran('fit'); x = 1")
    edited = "%%step fit\nwitness.ran('fit'); x = 1; print('more')\n---\nprint(x)"
    assert lab.run("%durable keep fit\n---\n" + edited)[-1].stdout == "1\n"
    assert lab.run(edited)[-1].stdout == "1\n"
    assert lab.counts() == {"fit": 1}


def test_a_step_that_needs_a_replaced_file_names_the_step_to_redo(lab):
    notebook = """
from pathlib import Path
---
%%step write
Path("table.txt").write_text("7")
---
%%step consume
n = int(Path("table.txt").read_text()) + 1
Path("table.txt").write_text("0")
---
print(n)
"""
    lab.run(notebook)
    edited = notebook.replace("+ 1", "+ 2")
    assert "`%durable redo write`" in lab.run(edited)[-1].error
    assert lab.run("%durable redo write\n---" + edited)[-1].stdout == "9\n"


def test_a_renamed_step_keeps_its_record(lab):
    for name in ("draft", "final"):
        lab.run(f"%%step {name}\nwitness.ran('body')")
    assert lab.counts() == {"body": 1}
    assert [row.name for row in lab.plan().rows] == ["final"]


def test_in_auto_mode_a_cell_executed_again_really_executes_and_its_last_values_are_kept(lab):
    notebook = "import time\n---\nwitness.ran('slow'); time.sleep(1.1); x = witness.count('slow')\n---\n"
    assert lab.run(notebook + "@2\n---\nprint(x)", NB_DURABLE_AUTO=1)[-1].stdout == "2\n"
    assert lab.run(notebook + "print(x)", NB_DURABLE_AUTO=1)[-1].stdout == "2\n"


def test_a_file_that_a_later_step_no_longer_replaces_is_written_again(lab):
    notebook = "%%step first\nopen('f', 'w').write('1')\n---\n%%step second\n{}"
    lab.run(notebook.format("open('f', 'w').write('2')"))
    assert 'redo "first"' in lab.run(notebook.format("pass"))[-1].said
    lab.run(notebook.format("pass"))
    assert (lab.work / "f").read_text() == "1"


def test_a_command_outside_the_sandbox_is_noted_even_if_the_kernel_then_dies(lab):
    lab.run("%%step look\n!ls\nwitness.crash()")
    assert lab.plan().rows[0].unsandboxed


def test_load_brings_the_result_that_was_used_last(lab):
    with lab.kernel() as kernel:
        kernel.execute(LOAD)
        for value in (1, 2, 1):
            kernel.execute(f"%%step make\nx = {value}", "a")
    with lab.kernel() as kernel:
        assert kernel.run_all([LOAD, f"%durable load {lab.runs()[0].id}", "print(x)"])[-1].stdout == "1\n"
