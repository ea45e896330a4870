"""Notebooks as people really use them: edited, run out of order, and driven by unusual clients."""

import json
import subprocess

import IPython
import pytest
from support.decoding import decode
from support.lab import LOAD, split


def test_a_costly_step_asks_after_drift_and_only_after_drift(lab):
    first = LOAD + "\nrate = {}"
    notebook = split("""
import random
open("noise.txt", "w").write(str(random.random()));
---
%%step fit
witness.ran("fit"); model = open("noise.txt").read() * rate
---
size = len(model)
""")
    cells = [first.format(1), *notebook]
    with lab.kernel(NB_DURABLE_COSTLY_AFTER=0) as kernel:  # never saved
        kernel.run_all(cells)
        error = kernel.run_all(cells)[-1].error
        assert "NBD-0029" in error
        assert "noise.txt changed" in error
    lab.save(cells := [first.format(2), *notebook])
    with lab.kernel(NB_DURABLE_COSTLY_AFTER=0) as kernel:
        assert not kernel.run_all(cells)[-1].error
        kernel.execute("print('a look at', size)", "below")
        assert "NBD-0029" in kernel.run_all(cells)[-1].error
    assert lab.counts() == {"fit": 2}


def test_in_auto_mode_a_costly_cell_asks_when_a_cheap_cells_values_have_expired(lab):
    notebook = "import os, time\n---\nnoise = os.urandom(8)\n---\nmodel = [noise, time.sleep(1.1)]"
    lab.run(notebook, NB_DURABLE_AUTO=1)
    shown = lab.run(notebook, NB_DURABLE_AUTO=1, NB_DURABLE_COSTLY_AFTER=1, NB_DURABLE_RESUME_WITHIN="1ms")
    assert "NBD-0029" in shown[-1].error


def test_a_write_through_a_file_that_an_earlier_cell_opened_is_seen(lab):
    notebook = """
import csv
log = open("log.txt", "a"); report = open("report.txt", "w"); rows = csv.writer(open("rows.csv", "a"))
---
%%step note
witness.ran("note"); print("once", file=log)
---
%%step fill
report.write("whole");
---
%%step add
rows.writerow([1, 2]); rows.writerow(["x" * 20_000]); witness.crash()
---
log.close()
"""
    lab.run(notebook)
    error = lab.run(notebook)[-1].error
    assert "NBD-0014" in error
    assert "appended to rows.csv" in error
    assert (lab.work / "log.txt").read_text() == "once\n"
    assert (lab.work / "report.txt").read_text() == "whole"
    assert lab.counts() == {"note": 1}


def test_displays_of_other_cells_and_output_widgets_replay(lab):
    notebook = """
import ipywidgets
status = display("waiting", display_id=True)
print(status.display_id)
---
%%step work
witness.ran("work"); status.update("done")
print("before")
display(out := ipywidgets.Output())
for n in range(3):
    with out:
        out.clear_output(wait=True); print(n)
print("after")
---
%%step picture
  witness.ran("picture")
  display({"image/png": b"\\x89PNG raw bytes"}, raw=True)
"""
    first, second = lab.run(notebook), lab.run(notebook)
    assert first[1].stdout == second[1].stdout
    assert second[2].stdout == first[2].stdout == "2\nafter\n"
    assert first[3].summary() == second[3].summary()
    assert lab.counts() == {"work": 1, "picture": 1}


def test_a_command_inside_a_step_is_refused(kernel):
    assert "inside a step" in kernel.execute("%%step odd\n%durable new", "a").error


def test_keep_is_refused_for_a_step_that_would_replay_and_does_not_cover_a_later_edit(kernel):
    kernel.execute("%%step fit\nx = 1", "a")
    assert "nothing to keep" in kernel.execute("%durable keep fit", "b").error
    assert "replayed" in kernel.execute("%%step fit\nx = 1", "a").said
    assert kernel.execute("%%step fit\nx = 2; print(x)", "a").stdout == "2\n"


def test_a_cell_that_is_renamed_gives_up_its_old_name(kernel):
    kernel.execute("%%step odd\nx = 1", "a")
    kernel.execute("%%step fit\nx = 1", "a")
    assert not kernel.execute("%%step odd\ny = 1", "b").error


@pytest.mark.skipif(IPython.version_info < (9,), reason="its `%store` needs a package that is not installed with it")
def test_a_step_follows_what_it_takes_from_ipythons_store(kernel):
    for value, verb in ((1, "recorded"), (1, "replayed"), (2, "ran again")):
        kernel.execute(f"shared = {value}\n%store shared\ndel shared", "a")
        shown = kernel.execute("%%step take\n%store -r shared\nprint(shared)", "b")
        assert shown.stdout == f"{value}\n"
        assert verb in shown.said


def test_a_nameless_kernel_finds_the_run_that_new_started(lab):
    step = "%%step work\nwitness.ran('work'); x = witness.count('work')"
    other = [LOAD + "\nelsewhere = True", step]
    for cells in ([LOAD, step, "y = 1", "%durable new", "@1"], [LOAD, "%durable new", step], other):
        with lab.kernel(NB_DURABLE_NOTEBOOK=None) as kernel:
            assert not kernel.run_all(cells)[-1].error
    with lab.kernel(NB_DURABLE_NOTEBOOK=None) as kernel:
        assert kernel.run_all([LOAD, step, "print(x)"])[-1].stdout == "3\n"
    assert len({ref.meta.notebook for ref in lab.runs()}) == 2


def test_an_unsaved_edit_does_not_shed_a_steps_marks_where_ids_are_not_the_files(lab):
    step = "%%step\nwith open('sent.txt', 'a') as f:\n    f.write('{}')"
    lab.save([LOAD, step.format("a")])
    for text in "ab":
        with lab.kernel() as kernel:
            kernel.execute(LOAD, "vscode-notebook-cell:/notebook.ipynb#W0")
            shown = kernel.execute(step.format(text), "vscode-notebook-cell:/notebook.ipynb#W1")
    assert "NBD-0014" in shown.error
    assert (lab.work / "sent.txt").read_text() == "a"


def test_a_secret_that_a_cell_sets_is_not_in_its_label(lab):
    with lab.kernel(NB_DURABLE_AUTO=1) as kernel:
        kernel.run_all([LOAD, "import os", 'os.environ["DB_PASS"] = "hunter2hunter"; ready = True'])
    stored = [*decode(lab.runs()[0].path).plaintexts, (lab.runs()[0].path / "journal.ndjson").read_bytes()]
    assert not any(b"hunter2" in data for data in stored)


@pytest.mark.parametrize("habit", ["keeps no history", "goes on after an error", "sees the file change"])
def test_a_headless_run_completes_under_a_runner_that(lab, habit):
    middle = "1 / 0" if "error" in habit else "y = 1"
    lab.save(cells := [LOAD, "%%step work\nx = 1", middle, "print(x)"])
    with lab.kernel(headless=True) as kernel:
        kernel.history = "history" not in habit
        for cell in cells:
            kernel.execute(cell)
            if "file" in habit and cell is middle:
                lab.save([*cells, "z = 1"])
    assert [lab.plan(index).status for index in range(len(lab.runs()))] == ["completed"]


def test_a_last_step_whose_command_timed_out_does_not_complete_the_run(lab):
    lab.save(cells := [LOAD, "%%step work\nx = 1", "%%step train --read-only\n!echo began; sleep 60"])
    with lab.kernel(headless=True) as kernel:
        kernel.run_all(cells[:-1])
        kernel.collect(request := kernel.send(cells[-1]), until="began")
        kernel.manager.interrupt_kernel()
        kernel.collect(request)
    assert lab.plan().status == "stopped"


@pytest.mark.slow
def test_terminal_ipython_replays_what_a_command_printed(lab):
    lab.save([LOAD, "%%step look\nwitness.ran('look')\n!echo pri''nted", "witness.fail()"])
    for _ in range(2):
        done = subprocess.run(["ipython", "notebook.ipynb"], cwd=lab.work, env=lab.env(), capture_output=True)
        assert b"printed" in done.stdout
        lab.restarted()
    assert lab.counts() == {"look": 1}


CLIENT = "import nbclient, nbformat; nbclient.NotebookClient(nbformat.read('notebook.ipynb', 4)).execute()"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("argv", "last"), [(["python", "-c", CLIENT], "1 / 0"), (["ipython", "notebook.ipynb"], "print(x)")]
)
def test_tags_do_not_keep_a_run_from_completing(lab, argv, last):
    notebook = json.loads(lab.save([LOAD, "%%step work\nx = 1", "y = 1", last]).read_text())
    for cell, tag in zip(notebook["cells"][2:], ["skip-execution", "raises-exception"], strict=True):
        cell["metadata"]["tags"] = [tag]
    lab.notebook.write_text(json.dumps(notebook))
    assert subprocess.run(argv, cwd=lab.work, env=lab.env(), capture_output=True).returncode == 0
    assert lab.plan().status == "completed"
