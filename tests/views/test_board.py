"""The plan in real kernels: its updates and buttons, help and completion, and auto-load."""

import os
import shutil
import signal
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from support.lab import LOAD, split

from nb_durable.kernel import autoload

WIDGET = "application/vnd.jupyter.widget-view+json"
CRASHING = "%%step a\nwitness.ran('a'); x = 1\n---\n%%step b\nwitness.crash(); print(x)"


def messages(kernel, until):
    """All that the kernel publishes, up to the first message that `until` accepts."""
    seen = []
    while not (seen and until(seen[-1])):
        seen.append(kernel.client.get_iopub_msg(timeout=30))
    return seen


def showing(text):
    return lambda message: text in str(message["content"].get("data"))


class Buttons:
    """Presses as a front end does. Made by showing the plan."""

    def __init__(self, kernel):
        self._kernel = kernel
        kernel.send(LOAD)
        opened = [m["content"] for m in messages(kernel, showing(WIDGET)) if m["msg_type"] == "comm_open"]
        self._ids = {content["data"]["state"].get("description"): content["comm_id"] for content in opened}

    def press(self, label, until):
        content = {"comm_id": self._ids[label], "data": {"method": "custom", "content": {"event": "click"}}}
        self._kernel.client.shell_channel.send(self._kernel.client.session.msg("comm_msg", content))
        return messages(self._kernel, showing(until))


def test_updates_beside_a_running_step_are_few_and_are_not_its_outputs(lab):
    slow = "%%step slow\nimport signal, time\ngo = []\nsignal.signal(signal.SIGUSR1, lambda *_: go.append(1))\n"
    slow += "print('waiting', flush=True)\nwhile not go: time.sleep(0.01)\nprint('end')"
    cells = [LOAD, *split(CRASHING), *(f"%%step t{n}\nv{n} = {n}" for n in range(60)), slow]
    lab.run("\n---\n".join(cells[1:]))
    with lab.kernel() as kernel:
        for index, cell in enumerate(cells):
            request = kernel.send(cell, str(index))
        seen = []
        while not (
            any(map(showing("  running"), seen)) and any("waiting" in m["content"].get("text", "") for m in seen)
        ):
            seen.append(kernel.client.get_iopub_msg(timeout=30))
        os.kill(kernel.pid, signal.SIGUSR1)
        assert kernel.collect(request).stdout.endswith("end\n")
        messages(kernel, lambda message: showing("Replay saved")(message) and not showing(" to go")(message))
    displays = [message["content"] for message in seen if message["msg_type"].endswith("display_data")]
    assert all("nb_durable" in content["metadata"] for content in displays)
    assert sum(message["msg_type"] == "update_display_data" for message in seen) < 60
    with lab.kernel() as kernel:
        replayed = kernel.run_all([LOAD, slow])[-1]
    assert "replayed" in replayed.said and replayed.summary() == "waiting\nend" and len(replayed.ours) == 1


def test_buttons_run_commands_and_no_code_of_the_users_is_thought_to_have_run(lab):
    lab.run(CRASHING)
    with lab.kernel() as kernel:
        buttons = Buttons(kernel)
        kernel.execute("events = []\nget_ipython().events.register('pre_execute', lambda: events.append(1))")
        assert any(map(showing("redo was asked for"), buttons.press("Redo", until="will execute next time")))
        assert kernel.execute("print(len(events))").stdout == "1\n"  # this cell's own
        buttons.press("New run", until="Start a new run?")
        assert len(lab.runs()) == 1
        buttons.press("Confirm", until="Started run")
        assert len(lab.runs()) == 2


def test_a_finished_headless_notebook_shows_how_it_ended_and_no_widget(lab):
    lab.run(CRASHING, headless=True)
    lab.restarted()
    notebook = nbformat.read(lab.notebook, 4)
    NotebookClient(notebook).execute(cwd=lab.work, env=lab.env(NB_DURABLE_NOTEBOOK=lab.notebook))
    (output,) = notebook.cells[0].outputs
    assert sorted(output.data) == ["text/html", "text/plain"] and "widgets" not in notebook.metadata
    assert "(completed)" in output.data["text/plain"] and "▶" not in output.data["text/plain"]


def completions(kernel, code):
    reply = kernel.client.complete(code, reply=True, timeout=60)["content"]
    return sorted(code[: reply["cursor_start"]] + match for match in reply["matches"])


def test_the_magics_complete_their_own_words(kernel):
    assert completions(kernel, "%%ste") == ["%%step"]
    assert completions(kernel, "%%step a --w") == ["%%step a --watch", "%%step a --when", "%%step a --writes"]
    assert completions(kernel, "%durable allow-re") == ["%durable allow-repeat-writes"]


def test_commands_complete_steps_and_runs(lab, kernel):
    kernel.execute("%%step fit-model\nx = 1", "a")
    assert completions(kernel, "x = 2\n%durable redo ") == ["x = 2\n%durable redo fit-model"]
    assert completions(kernel, "%durable show ") == [f"%durable show {lab.runs()[0].id[:8]}"]


@pytest.mark.parametrize(("magic", "text"), [("%%step", "--retries N"), ("%durable", "%durable load RUN [STEP]")])
def test_the_magics_explain_themselves(kernel, magic, text):
    reply = kernel.client.execute(f"{magic}?", reply=True, timeout=60)["content"]
    assert text in reply["payload"][0]["data"]["text/plain"]


def test_auto_load_waits_to_be_switched_on_and_shows_the_plan_once(lab, monkeypatch):
    startup = lab.root / "ipython/profile_default/startup"
    shutil.copytree(Path(__file__).parents[2] / "jupyter-config/ipython", startup)
    monkeypatch.setenv("JUPYTER_CONFIG_DIR", str(lab.root / "config"))
    step = "%%step a\nx = 1"
    assert "is on" in autoload.switch(True)
    for first, plans in [("pass", 0), ("pass", 1), (LOAD, 1), ("%durable auto", 1)]:
        with lab.kernel() as kernel:
            shown = kernel.run_all([first, step])
        assert shown[0].said.count("attempt") == plans and not (shown[0].stdout or shown[-1].error)
    assert "replayed" in shown[-1].said
    assert "is off" in autoload.switch(False)
    with lab.kernel() as kernel:
        assert "`%%step` not found" in kernel.execute(step).error


def test_a_runner_that_cannot_tell_its_last_cell_leaves_no_stale_plan_either(lab):
    lab.run(CRASHING, headless=True, NB_DURABLE_NOTEBOOK="study")
    with lab.kernel(headless=True, NB_DURABLE_NOTEBOOK="study") as kernel:
        shown = kernel.run_all([LOAD, *split(CRASHING)])
    assert "▶ b" in shown[0].said and "✓ b" in shown[-1].said
