"""`DurableClient` in a program, and the engine under real papermill."""

import asyncio
import os

import nbformat
import pytest
from nbclient.exceptions import CellExecutionError, DeadKernelError
from support.commands import HOLD, command, refusal, result, save, snapshot

from nb_durable.batch import DurableClient

pytestmark = pytest.mark.slow  # each command starts Python and a kernel from nothing

NOTEBOOK = """
# tags: parameters
name = ""
---
%load_ext nb_durable
---
%%step load
witness.ran(f"load {name}")
---
%%step train
witness.crash()
witness.fail() if name == "never" else print("trained")
---
%%step optional --allow-fail
1 / 0
"""


@pytest.fixture
def inside(lab, monkeypatch):
    """This process, with the lab's environment."""
    for name in set(os.environ) - set(lab.env()):
        monkeypatch.delenv(name)
    for name, value in lab.env().items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("PYTEST_CURRENT_TEST", raising=False)
    monkeypatch.chdir(lab.work)


def test_the_client_stands_in_for_nbclients_and_resumes_an_unnamed_notebook(lab, inside):
    text = "%%step load\nwitness.ran('load')\nx = 2\n---\n%%step use\n{}"
    with pytest.raises(DeadKernelError):
        DurableClient(nbformat.read(save(lab, text.format("witness.crash()")), 4)).execute()
    with pytest.raises(CellExecutionError, match="ZeroDivisionError"):
        DurableClient(nbformat.read(save(lab, text.format("x / 0")), 4), timeout=60).execute()
    started = []
    notebook = nbformat.read(save(lab, text.format("x * 3")), 4)
    client = DurableClient(notebook, on_cell_start=lambda cell, cell_index: started.append(cell_index))
    assert client.execute() is notebook and notebook.cells[2].outputs[0].data["text/plain"] == "6"
    assert [cell.execution_count for cell in notebook.cells] == [1, 2, 3] and started == [0, 1, 2]
    assert (client.status, [client.run_id]) == ("completed", [run.id for run in lab.runs()])
    assert lab.counts() == {"load": 1} and notebook.metadata.language_info.name == "python"


def test_cancelling_the_client_stops_its_run(lab, inside):
    async def cancel():
        client = DurableClient(nbformat.read(save(lab, f"%%step held\n{HOLD}"), 4), restarts=1)
        task = asyncio.ensure_future(client.async_execute())
        while not (lab.counts()["holding"] or task.done()):
            await asyncio.sleep(0.02)
        task.cancel()
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel())
    assert lab.plan().status == "stopped" and lab.runs()[0].owner() is None and lab.counts()["holding"] == 1


def test_papermill_with_the_engine_crashes_and_resumes_in_its_own_folder(lab):
    save(lab, NOTEBOOK.replace("%load_ext nb_durable", "witness.ran(os.path.basename(os.getcwd()))"))
    (lab.root / "scratch").mkdir()
    words = "notebook.ipynb", "out.ipynb", "--engine", "durable", "-p", "name", "a", "--cwd", lab.root / "scratch"
    command(lab, *words, program="papermill", code=138)
    assert lab.runs()[0].meta.notebook == str(lab.notebook)
    command(lab, "resume", lab.runs()[0].id, code=1)
    lab.restarted()
    command(lab, *words, program="papermill")
    assert lab.counts() == {"load a": 1, "scratch": 3} and lab.plan().status == "completed"
    output = nbformat.read(lab.work / "out.ipynb", 4)
    assert {cell.metadata.papermill.status for cell in output.cells} == {"completed"}


def test_the_command_finishes_what_plain_papermill_began(lab):
    save(lab, NOTEBOOK)
    given = "-p", "name", "it's é", "-p", "n", 2, "-p", "api_key", "correct horse"
    command(lab, "notebook.ipynb", "out.ipynb", *given, program="papermill", code=138)
    lab.restarted()
    run = lab.runs()[0].id
    assert not any(b"correct horse" in content for content in snapshot(lab.state).values())
    assert "give api_key again" in refusal(lab, "resume", run)
    resumed = result(lab, "resume", run, "--input", '{"api_key": "battery staple"}')
    assert resumed["args"] == {"name": "it's é", "n": 2, "api_key": "[redacted]"}
    assert lab.counts() == {"load it's é": 1}


def test_a_notebooks_own_parameters_comment_does_not_stop_a_resume(lab):
    lab.run("# Parameters\nrate = 1\n---\n%%step a\nwitness.crash()", headless=True)
    lab.restarted()
    assert result(lab, "resume", lab.runs()[0].id)["status"] == "completed"
