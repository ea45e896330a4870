"""Which run a kernel joins under each runner."""

import json
import subprocess
import sys

import pexpect
import pytest
from support.lab import LOAD, split

NOTEBOOK = """
%%step first
witness.ran("first"); a = 1
---
%%step second
witness.ran("second"); witness.crash(); b = a + 1
---
witness.ran(f"result {b}")
"""
CLIENT = "import nbclient, nbformat; nbclient.NotebookClient(nbformat.read('notebook.ipynb', 4)).execute()"
RUNNERS = {
    "NotebookClient": ["python", "-c", CLIENT],
    "jupyter execute": ["jupyter", "execute", "notebook.ipynb"],
    "nbconvert": ["jupyter", "nbconvert", "--execute", "--to", "notebook", "--output", "out.ipynb", "notebook.ipynb"],
    "papermill": ["papermill", "notebook.ipynb", "out.ipynb"],
    "ipython": ["ipython", "notebook.ipynb"],
}


def run(lab, argv, **env):
    return subprocess.run(argv, cwd=lab.work, env=lab.env(**env), capture_output=True, text=True)


def statuses(lab):
    return [lab.plan(index).status for index in range(len(lab.runs()))]


@pytest.mark.slow
@pytest.mark.parametrize("runner", RUNNERS)
def test_a_crashed_batch_run_resumes_and_a_completed_one_is_never_replayed(lab, runner):
    lab.save([LOAD, *split(NOTEBOOK)])
    assert run(lab, RUNNERS[runner]).returncode
    assert statuses(lab) == ["stopped"]
    assert (lab.plan().notebook == str(lab.notebook)) == (runner != "NotebookClient")
    lab.restarted()
    assert (done := run(lab, RUNNERS[runner])).returncode == 0, done.stderr
    assert lab.counts() == {"first": 1, "second": 2, "result 2": 1}
    assert run(lab, RUNNERS[runner]).returncode == 0
    assert lab.counts() == {"first": 2, "second": 3, "result 2": 2}
    assert statuses(lab) == ["completed", "completed"]


@pytest.mark.slow
def test_a_refusal_makes_the_runner_exit_non_zero(lab):
    lab.save([LOAD, "%%step typo --retry 2\nwitness.ran('body')"])
    done = run(lab, RUNNERS["jupyter execute"])
    assert done.returncode
    assert "NBD-0001" in done.stderr
    assert not lab.counts()


def headless(lab, cells, **env):
    with lab.kernel(headless=True, **env) as kernel:
        shown = kernel.run_all(cells)
        if kernel.manager.is_alive():
            kernel.manager.shutdown_kernel()
            kernel.client.stop_channels()
    return shown


def test_runs_with_different_parameters_go_side_by_side(lab):
    cells = [LOAD, "%%step work\nwitness.ran('work')", "assert witness.count('go')"]
    lab.save(cells)
    for day in (1, 2, 1):
        assert headless(lab, [f"# Parameters\nday = {day}\n", *cells])[-1].error
    assert lab.counts() == {"work": 2}
    assert statuses(lab) == ["failed", "failed"]


def test_a_headless_kernel_leaves_an_interactive_run_alone_but_not_the_other_way_round(lab):
    notebook = "%%step work\nwitness.ran('work')\n---\n1 / 0"
    lab.run(notebook)
    headless(lab, [LOAD, *split(notebook)])
    lab.run(notebook)
    assert lab.counts() == {"work": 2}
    assert [lab.plan(index).attempt for index in (0, 1)] == [2, 1]


@pytest.mark.parametrize("header", ["%%step work", "%%step work --writes"])
def test_an_old_unfinished_run_is_not_joined_unasked(lab, header):
    lab.save(cells := [LOAD, f"{header}\nwitness.ran('work')", "witness.fail()"])
    headless(lab, cells)
    shown = headless(lab, cells, NB_DURABLE_RESUME_WITHIN="1ms")
    if "--writes" in header:
        assert all(word in shown[-1].error for word in ("NBD-0018", "resume", "--new", "--key"))
        assert lab.counts() == {"work": 1}
    else:
        assert "a new run starts" in shown[1].said
        assert statuses(lab) == ["completed", "failed"]


def test_a_completed_key_executes_nothing_and_succeeds(lab):
    lab.save(cells := [LOAD, "witness.ran('plain')", "%%step work\nwitness.ran('work')", "witness.fail()"])
    shown = [headless(lab, cells, NB_DURABLE_RUN_KEY=key) for key in ("monday", "monday", "monday", "tuesday")]
    assert [bool(each[-1].error) for each in shown] == [True, False, False, False]
    assert "nothing executes" in shown[2][0].said
    assert lab.counts() == {"plain": 3, "work": 2}


def test_vs_code_names_the_notebook_in_a_variable_and_a_renamed_one_keeps_its_run(lab):
    cells = [LOAD, "%%step work\nwitness.ran('work')"]
    for name in ("notebook.ipynb", "renamed.ipynb"):
        path = lab.save(cells).rename(lab.work / name)
        with lab.kernel(NB_DURABLE_NOTEBOOK=None) as kernel:
            kernel.execute(f"__vsc_ipynb_file__ = {str(path)!r}")
            assert not kernel.run_all(cells)[-1].error
        assert lab.plan().notebook == str(path)
    assert lab.counts() == {"work": 1}


def test_a_copy_of_a_notebook_has_a_run_of_its_own(lab):
    lab.run(notebook := "%%step work\nwitness.ran('work')")
    lab.run(notebook, NB_DURABLE_NOTEBOOK=lab.save([LOAD, notebook], lab.work / "copy.ipynb"))
    assert lab.counts() == {"work": 2}


def test_a_nested_runner_does_not_take_the_outer_notebooks_name(lab):
    lab.save(cells := [LOAD, "%%step work\nx = 1"])
    headless(lab, cells, NB_DURABLE_NOTEBOOK=None, JPY_SESSION_NAME=lab.notebook)
    assert lab.plan().notebook.startswith("unnamed-")


def test_a_file_that_is_no_notebook_never_stops_a_kernel(lab):
    for content in ("{", "[]", json.dumps({"cells": [3]})):
        lab.notebook.write_text(content)
        with lab.kernel() as kernel:
            assert not kernel.run_all([LOAD, "%%step work\nwitness.ran('work')"])[-1].error
    assert lab.counts() == {"work": 1}


def test_terminal_ipython_replays_values_and_output(lab):
    for verb in ("recorded", "replayed"):
        argv = ["-m", "IPython", "--no-banner", "--colors=nocolor", "--no-autoindent"]
        env = lab.env(TERM="dumb", PROMPT_TOOLKIT_NO_CPR=1)
        terminal = pexpect.spawn(sys.executable, argv, cwd=lab.work, env=env, encoding="utf-8", timeout=60)
        for number, typed in enumerate(["import witness", "%load_ext nb_durable"], 1):
            terminal.expect_exact(f"In [{number}]")
            terminal.sendline(typed)
        terminal.expect_exact("In [3]")
        terminal.send("%%step work\rwitness.ran('work'); x = 6; print('pri' + 'nted')\rx * 7\r\r\r")
        for text in ("printed", "Out[3]: ", "42", verb):
            terminal.expect_exact(text)
        terminal.sendline("x + _")
        terminal.expect_exact("48")
        terminal.close(force=True)
    assert lab.counts() == {"work": 1}
