"""Signals, `stop`, rivals, and what the death of the command leaves behind."""

import json
import signal

import psutil
import pytest
from support.commands import HOLD, command, finish, is_gone, refusal, result, save, start, statuses, until
from support.lab import LOAD

pytestmark = pytest.mark.slow  # each command starts Python and a kernel from nothing

HELD = f"%%step first\nwitness.ran('first')\n---\n%%step held\n{HOLD}\n---\n%%step last\npass"


def holding(lab, text=HELD):
    process = start(lab, "run", save(lab, text), "--json", "--restarts", 3)
    until(lambda: lab.counts()["holding"])
    return process


def test_each_way_to_stop_leaves_a_stopped_run_that_resumes(lab):
    process = holding(lab)
    run = lab.runs()[0].id
    assert refusal(lab, "resume", run).startswith("NBD-0017")
    process.send_signal(signal.SIGINT)
    stopped = json.loads(finish(process, 130).out)
    assert stopped["status"] == "stopped" and "error" not in stopped
    assert statuses(stopped) == {"first": "completed", "held": "stopped", "last": "skipped"}

    process = start(lab, "resume", run)
    until(lambda: lab.counts()["holding"] == 2)
    process.terminate()
    finish(process, 143)

    process = start(lab, "resume", run)
    until(lambda: lab.counts()["holding"] == 3)
    assert result(lab, "stop", run)["status"] == "stopped"
    finish(process, 143)

    lab.restarted()
    assert result(lab, "resume", run)["status"] == "completed" and lab.counts()["first"] == 1


def test_a_cell_that_ignores_the_interrupt_is_killed_and_not_restarted(lab):
    process = holding(lab, f"%%step deaf\nimport signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\n{HOLD}")
    process.terminate()
    assert statuses(json.loads(finish(process, 143).out)) == {"deaf": "stopped"} and lab.counts()["holding"] == 1


def test_killing_the_command_leaves_no_kernel_even_in_native_code(lab):
    busy = "import subprocess, ctypes\nsubprocess.Popen(['sleep', '60'])\n"
    busy += "witness.ran('holding')\nctypes.PyDLL(None).sleep(60)"
    process = holding(lab, f"%%step busy\n{busy}")
    family = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    finish(process, -9)
    assert not [each for each in psutil.wait_procs(family, timeout=10)[1] if not is_gone(each)]
    assert lab.plan().status == "stopped"


@pytest.fixture
def stuck_kernel(lab):
    """The command has queued its run, and the kernel is not up, so nobody holds the lock."""
    folder = lab.root / "jupyter/kernels/stuck"
    folder.mkdir(parents=True)
    (folder / "kernel.json").write_text(json.dumps({"argv": ["sleep", "60"], "display_name": "", "language": "python"}))
    process = start(lab, "run", save(lab, HELD), "--kernel", "stuck", "--stream", JUPYTER_PATH=lab.root / "jupyter")
    assert json.loads(process.stdout.readline())["status"] == "pending"
    yield process
    process.kill()
    process.wait()


def test_a_run_whose_kernel_is_not_up_keeps_rivals_out_and_can_be_stopped(lab, stuck_kernel):
    run = lab.runs()[0]
    assert run.owner() is None and result(lab, "show", run.id)["status"] == "pending"
    assert refusal(lab, "run", lab.notebook).startswith(
        f"NBD-0017 run {run.id[:8]} is in use by process {stuck_kernel.pid}"
    )
    assert result(lab, "stop", run.id)["status"] == "stopped"
    finish(stuck_kernel, 143)


def test_a_queued_run_whose_command_died_reads_stopped_at_once(lab, stuck_kernel):
    stuck_kernel.kill()
    stuck_kernel.wait()
    assert result(lab, "runs")[0]["status"] == lab.plan().status == "stopped"


def test_rival_commands_give_one_owner(lab):
    save(lab, HELD)
    rivals = [start(lab, "run", lab.notebook) for _ in range(4)]
    until(lambda: sum(rival.poll() is not None for rival in rivals) == 3)
    lab.restarted()
    rivals.sort(key=lambda rival: rival.returncode is not None)
    finish(rivals[0])
    assert all("NBD-0017" in finish(rival, 3).err for rival in rivals[1:])
    assert len(lab.runs()) == 1 and lab.counts()["first"] == 1


def test_stopping_an_interactive_kernel_interrupts_it_and_keeps_its_variables(lab):
    kernel = lab.kernel()
    kernel.execute(LOAD + "\nkept = 7")
    request = kernel.send(f"%%step held\n{HOLD}")
    until(lambda: lab.counts()["holding"])
    assert "is stopped" in command(lab, "stop", lab.runs()[0].id).out
    assert kernel.collect(request).error.startswith("KeyboardInterrupt")
    assert kernel.execute("print(kept)").stdout == "7\n"
