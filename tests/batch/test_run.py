"""`nb-durable run`, with real kernels."""

import json
import os
import sys

import nbformat
import pexpect
import pytest
from support.commands import HOLD, command, finish, refusal, result, save, start, statuses, until
from support.decoding import decode

from nb_durable.runs.archive import inspect

TOKEN = "hunter2-hunter2"
PIPELINE = """
# tags: parameters
rate = 1
---
%load_ext nb_durable
---
%reload_ext nb_durable
%durable new
---
%%step load
witness.ran("load")
data = rate * 2
print("loaded", data)
---
%%step train
witness.ran("train")
witness.fail()
data + 1
---
%%step report
witness.ran("report")
"""
TAGGED = """
# tags: raises-exception
1 / 0
---
# tags: skip-execution
witness.ran("skipped")
---
%%step
x = "é"
witness.ran(os.path.basename(os.getcwd()))
"""


def test_a_failed_run_is_joined_and_a_completed_one_is_not(lab):
    before = save(lab, PIPELINE).read_bytes()
    words = "run", lab.notebook, "-p", "rate", "-5"
    failed = result(lab, *words, "-o", "out/1.ipynb", "--summary", "summary.md", code=1)
    assert (failed["status"], failed["args"]) == ("failed", {"rate": -5}) and "error" not in failed
    assert statuses(failed) == {"load": "completed", "train": "failed", "report": "skipped"}
    assert "a passing fault" in (lab.work / "summary.md").read_text()
    nbformat.validate(output := nbformat.read(lab.work / "out/1.ipynb", 4))
    assert output.cells[2].metadata.tags == ["injected-parameters"] and output.cells[3].outputs == []
    assert output.cells[6].outputs[0].ename == "ConnectionError"

    lab.restarted()
    *events, done = map(
        json.loads, command(lab, "run", lab.notebook, "--input", '{"rate": -5}', "--stream").out.splitlines()
    )
    assert [event["status"] for event in events if event["type"] == "run"] == ["pending", "running", "completed"]
    assert [event["step"] for event in events if event.get("replayed")] == ["load"]
    assert done["id"] == failed["id"] and [step["output"] for step in done["steps"]] == ["loaded -10\n", "-9\n", ""]
    assert lab.counts() == {"load": 1, "train": 2, "report": 1}

    again = command(lab, "durable", *words, "--show-output", program="jupyter")
    assert "loaded -10" in again.out and "\x1b" not in again.err and lab.counts()["load"] == 2
    assert [run["status"] for run in result(lab, "runs")] == ["completed", "completed"]
    assert lab.notebook.read_bytes() == before


@pytest.mark.slow
def test_a_dead_kernel_is_replaced_but_never_twice_without_progress(lab):
    dies_once = "%%step {0}\nwitness.ran('{0}')\nif witness.count('{0}') == 1:\n    witness.crash()\n---\n"
    save(lab, dies_once.format("a") + dies_once.format("b") + "%%step c\nwitness.ran('c')\nwitness.crash()")
    run = result(lab, "run", lab.notebook, "--restarts", 9, code=1)
    assert lab.counts() == {"a": 2, "b": 2, "c": 2}
    assert run["status"] == "stopped" and "no progress" in run["error"]["message"]
    lab.restarted()
    assert "Replay saved" in command(lab, "run", lab.notebook).out and lab.counts() == {"a": 2, "b": 2, "c": 3}


@pytest.mark.slow
def test_neither_replayed_calls_nor_a_step_that_always_runs_count_as_progress(lab):
    save(
        lab,
        """
%%step live
numbers = (number for number in range(3))
---
%%step ask
import time
def ask(number):
    return number
time.sleep(0.3)  # long enough for progress to be reported
durable.map(ask, range(3))
witness.ran(f"ask {next(numbers)}")
witness.crash()
""",
    )
    assert "no progress" in result(lab, "run", lab.notebook, "--restarts", 9, code=1)["error"]["message"]
    assert lab.counts() == {"ask 0": 2}
    with inspect(lab.runs()[0]) as archive:
        settled = [record["at"] for record in archive.reader.records if record["type"] == "settled"]
        assert len(settled) == 2 and archive.run.advanced == settled[-1]


@pytest.mark.slow
def test_a_key_completes_once_even_after_its_run_is_pruned(lab):
    save(lab, "%%step only\nwitness.ran('only')\nwitness.fail()")
    words = "run", lab.notebook, "--key", "monday"
    first = result(lab, *words, code=1)
    assert refusal(lab, *words, "-p", "other", 1).startswith("NBD-0013")
    lab.restarted()
    assert result(lab, *words, "-o", "out.ipynb")["id"] == first["id"]
    written = (lab.work / "out.ipynb").read_bytes()
    assert result(lab, "gc", NB_DURABLE_KEEP_RUNS=0)["removed"] == [first["id"]]
    again = command(lab, "run", lab.notebook, "-o", "out.ipynb", NB_DURABLE_RUN_KEY="monday")
    assert "nothing executes" in again.err and lab.counts()["only"] == 2
    assert (lab.work / "out.ipynb").read_bytes() == written
    assert result(lab, *words, "--new")["id"] != first["id"] and lab.counts()["only"] == 3


@pytest.mark.slow
def test_a_marked_step_asks_before_it_executes_again(lab):
    save(lab, "# tags: raises-exception\n%%step send --writes\nwitness.ran('send')\nwitness.crash()")
    command(lab, "run", lab.notebook, code=1)
    lab.restarted()
    assert refusal(lab, "run", lab.notebook, NB_DURABLE_RESUME_WITHIN="1ms").startswith("NBD-0018")
    assert result(lab, "run", lab.notebook, code=3)["error"]["code"] == "NBD-0014" and lab.counts()["send"] == 1
    command(lab, "run", lab.notebook, "--allow-repeat-writes")
    assert lab.counts()["send"] == 2


LIMITED = f"%%step a\nx = 1\n---\n%%step b\ndurable.spend(tokens=10, cost=1)\n---\n%%step c\n{HOLD}"


@pytest.mark.slow
def test_a_limit_on_steps_ends_a_run_that_can_go_on(lab):
    run = result(lab, "run", save(lab, LIMITED), "--max-steps", 1, code=3)
    assert run["error"]["code"] == "NBD-0019" and statuses(run)["a"] == "completed"
    lab.restarted()
    assert result(lab, "run", lab.notebook)["id"] == run["id"]


@pytest.mark.slow
def test_a_limit_on_tokens_ends_a_run(lab):
    assert "--max-tokens" in result(lab, "run", save(lab, LIMITED), "--max-tokens", 5, code=3)["error"]["message"]


@pytest.mark.slow
def test_a_limit_on_time_fails_a_run(lab):
    run = result(lab, "run", save(lab, LIMITED), "--timeout", "2s", code=1)
    assert (run["status"], run["error"]["title"]) == ("failed", "Timed out")


@pytest.mark.slow
def test_a_secret_parameter_is_never_kept_and_is_given_again(lab):
    save(lab, "%%step use\nprint(len(api_key), api_key)\n---\nwitness.fail()\nwitness.ran(len(api_key))")
    done = command(lab, "run", lab.notebook, "-p", "api_key", TOKEN, "-p", "n", 1, "-o", "o.ipynb", "--json", code=1)
    run = json.loads(done.out)
    assert run["args"] == {"api_key": "[redacted]", "n": 1} and run["error"]["message"].startswith("ConnectionError")
    assert TOKEN not in done.out + done.err + (lab.work / "o.ipynb").read_text()
    assert not any(TOKEN.encode() in text for text in decode(lab.runs()[0].path).plaintexts)
    lab.restarted()
    assert refusal(lab, "resume", run["id"]).startswith("NBD-0013 the run keeps no secret parameter, so give api_key")
    assert "other values for n" in refusal(lab, "resume", run["id"], "--input", json.dumps({"api_key": TOKEN, "n": 2}))
    command(lab, "resume", run["id"], "--input", json.dumps({"api_key": TOKEN}))
    assert lab.counts() == {str(len(TOKEN)): 1}


@pytest.mark.slow
def test_a_notebook_as_people_save_it_runs_with_its_tags_and_no_journal(lab):
    folder = lab.work / "données 数据"
    folder.mkdir()
    path = save(lab, TAGGED, folder / "é.ipynb")
    cells = [
        {**cell, "id": None, "source": cell["source"].replace("\n", "\r\n")}
        for cell in json.loads(path.read_text())["cells"]
    ]
    path.write_text(json.dumps({"nbformat": 4, "nbformat_minor": 0, "cells": cells}, ensure_ascii=False), "utf-8-sig")
    assert result(lab, "run", path, "--no-journal", "-o", os.devnull)["status"] == "completed"
    assert lab.counts() == {folder.name: 1} and not lab.state.exists()


@pytest.mark.slow
def test_a_notebook_with_no_step_has_a_run_and_its_output_is_written_as_it_goes(lab):
    save(lab, f"print('so far')\n---\n{HOLD}\n---\nraise SystemExit(0)\n---\nwitness.ran('after')")
    process, output = start(lab, "run", lab.notebook, "-o", "out.ipynb"), lab.work / "out.ipynb"
    until(lambda: output.exists() and nbformat.read(output, 4).cells[1].outputs)
    assert [run["status"] for run in result(lab, "runs")] == ["running"]
    lab.restarted()
    finish(process)
    assert lab.plan().status == "completed" and "after" not in lab.counts()


@pytest.mark.slow
def test_a_terminal_shows_a_live_line_and_auto_mode_needs_no_step(lab):
    save(lab, "__import__('time').sleep(1.1)\nx = 1")
    argv = ["-m", "nb_durable", "run", str(lab.notebook), "--auto"]
    screen, code = pexpect.run(
        " ".join([sys.executable, *argv]), 120, True, env=lab.env(TERM="xterm"), encoding="utf-8"
    )
    assert code == 0 and "1/2" in screen and "\x1b[" in screen and "recorded" in screen


def test_a_list_made_from_a_set_keeps_its_order_in_a_resumed_run(lab):
    cells = "words = list({f'word{n}' for n in range(50)})\n---\n%%step first\nwitness.ran('first'); words[0]\n---\n"
    save(lab, cells + "witness.fail()")
    command(lab, "run", "notebook.ipynb", code=1)
    lab.restarted()
    command(lab, "run", "notebook.ipynb")
    assert lab.counts()["first"] == 1
