"""Code from a console or a subshell on the same kernel is no cell of the notebook."""

import ipykernel
import pytest
from support.lab import LOAD, split

needs_subshells = pytest.mark.skipif(ipykernel.version_info < (7,), reason="subshells came with ipykernel 7")
WAITING = """
import time
rate, losses = 1, []
def wait():
    print("waiting", flush=True)
    while not witness.count("go"):
        time.sleep(0.01)
---
%%step train
witness.ran("train"); wait()
losses.append(rate)
---
print(losses, "note" in dir())
"""


def send(kernel, code, header, **metadata):
    request = kernel.client.session.msg("execute_request", {"code": code, "silent": False}, metadata=metadata)
    request["header"] |= header
    kernel.client.shell_channel.send(request)
    return request["header"]["msg_id"]


def subshell(kernel):
    kernel.client.control_channel.send(kernel.client.session.msg("create_subshell_request", {}))
    return {"subshell_id": kernel.client.get_control_msg(timeout=30)["content"]["subshell_id"]}


def beside_the_step(lab, code):
    lab.save(cells := [LOAD, *split(WAITING)])
    with lab.kernel() as kernel:
        kernel.run_all(cells[:2])
        step = kernel.send(cells[2], "step")
        kernel.collect(step, until="waiting")
        aside = subshell(kernel)
        assert not kernel.collect(send(kernel, code, aside)).error
        send(kernel, "witness.ran('go')", aside)
        return kernel.collect(step).said


@needs_subshells
def test_what_a_subshell_sets_beside_a_step_is_not_the_steps(lab):
    beside_the_step(lab, "note = len(losses); print(losses); open('notes.txt', 'a').write('x')")
    assert lab.run(WAITING)[-1].stdout == "[1] False\n"
    assert lab.counts()["train"] == 1 and not lab.plan().rows[0].marks


@needs_subshells
@pytest.mark.parametrize("code", ["rate = 5", "losses.append(9)"])
def test_a_step_whose_variables_a_subshell_changed_runs_again(lab, code):
    assert "a subshell may have changed" in beside_the_step(lab, code)
    assert lab.run(WAITING)[-1].stdout == "[1] False\n"


@needs_subshells
def test_a_step_beside_a_busy_subshell_is_recorded(lab):
    step = "%%step quick --timeout 1m\nwitness.ran('quick'); x = 1"
    with lab.kernel() as kernel:
        kernel.execute(LOAD, "load")
        busy = send(
            kernel, "import time\nprint('busy', flush=True)\nwhile True: tick = time.sleep(0.01)", subshell(kernel)
        )
        kernel.collect(busy, until="busy")
        assert "recorded" in kernel.execute(step, "step").said
    assert lab.run(f"{step}\n---\nprint(x, 'tick' in dir())")[-1].stdout == "1 False\n"
    assert lab.counts() == {"quick": 1}


@needs_subshells
def test_a_step_header_in_a_subshell_executes_as_plain_code(lab):
    with lab.kernel() as kernel:
        kernel.execute(LOAD, "load")
        shown = kernel.collect(send(kernel, "%%step aside --timeout 1m\nprint(1)", subshell(kernel)))
    assert (shown.stdout, shown.error) == ("1\n", "") and "plain code" in shown.said
    assert not lab.runs()


@pytest.mark.parametrize("metadata", [{}, {"cellId": "a-prompt-of-the-lab-console"}], ids=["terminal", "lab"])
def test_auto_mode_does_not_journal_a_consoles_lines(lab, metadata):
    lab.save(cells := [LOAD + "\n%durable auto", "x = 1"])
    with lab.kernel() as kernel:
        for index, cell in enumerate(cells):
            kernel.execute(cell, str(index), deletedCells=[])
        line = "import time; time.sleep(1.1); y = 2"
        assert not kernel.collect(send(kernel, line, {"session": "console"}, **metadata)).said
        assert "recorded" in kernel.execute("time.sleep(1.1); z = 3", "new", deletedCells=[]).said
    assert [row.name for row in lab.plan().rows] == ["time.sleep(1.1); z = 3"]
