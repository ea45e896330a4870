"""Namesakes from two projects on one mirror, and a write that an outage held back."""

import contextlib
import shutil

import pytest
from support.commands import command, refusal, save, until
from support.lab import LOAD, Lab

SEND = "# Declared\n@durable.write\ndef send(text):\n    witness.ran('sent')"
SALES = f"{SEND}\n---\n%%step load\nrows = [1, 2]\ntotal = sum(rows)\n---\n%%step announce\nsend('done')"
CHURN = f"{SEND}\n---\n%%step fit\nw = 0.5\nloss = w**2\nbest = min(loss, 1)\n---\n%%step tell\nsend('done')"
FAILS = "\n---\nwitness.fail()"


@pytest.fixture
def env(lab):
    return {"NB_DURABLE_MIRROR": lab.root / "mirror", "NB_DURABLE_KEY": "6d1e0c7b9a2f4e58b3c6"}


@pytest.fixture
def other(lab):
    with contextlib.closing(Lab(lab.root / "other")) as other:
        other.restarted()
        other.work = other.work.rename(other.root / "churn")
        other.notebook = other.work / lab.notebook.name
        yield other


@pytest.mark.slow
def test_a_key_that_one_project_completed_does_not_stop_another(lab, other, env):
    save(lab, SALES), save(other, CHURN)
    for machine in (lab, other, lab, other):
        command(machine, "run", machine.notebook, "--key", "monday", **env)
        shutil.rmtree(machine.state)
    assert lab.counts() == other.counts() == {"sent": 1}


@pytest.mark.slow
def test_one_project_does_not_finish_the_run_of_another(lab, other, env):
    command(lab, "run", save(lab, SALES + FAILS), code=1, **env)
    command(other, "run", save(other, CHURN), **env)
    lab.restarted()
    command(lab, "run", lab.notebook, **env)
    assert lab.counts() == other.counts() == {"sent": 1}


@pytest.mark.slow
def test_a_look_alike_from_another_project_asks_before_its_write_is_spared(lab, other, env):
    command(lab, "run", save(lab, SALES + FAILS), code=1, **env)
    assert refusal(other, "run", save(other, SALES.replace("[1, 2]", "[3]")), **env).startswith("NBD-0018")
    command(other, "run", other.notebook, "--new", **env)
    assert other.counts() == {"sent": 1}


@pytest.mark.slow
def test_a_mirrored_run_follows_its_folder(lab, env):
    command(lab, "run", save(lab, SALES + FAILS), code=1, **env)
    lab.restarted()
    command(lab, "run", "notebook.ipynb", cwd=lab.work.rename(lab.root / "moved"), **env)
    assert lab.counts() == {"sent": 1} and len(lab.runs()) == 1


@pytest.mark.parametrize("ending", ["gives up", "is killed"])
def test_a_write_that_an_outage_held_back_is_sent_with_no_question(lab, env, ending):
    mirror, away = env["NB_DURABLE_MIRROR"], lab.root / "away"
    step = "%%step announce\nimport time\nwitness.ran('ready')\nwhile not witness.count('go'):\n    time.sleep(0.01)"
    lab.save(cells := [LOAD, SEND, f"{step}\nsend(f'at {{time.time()}}')"])
    with lab.kernel(**env) as kernel:
        kernel.run_all(cells[:2])
        if ending == "gives up":
            kernel.execute("import nb_durable.journal.mirror.writer as writer; writer.PATIENCE = 0")
        request = kernel.send(cells[2], "the-step")
        until(lambda: lab.counts()["ready"])
        mirror.rename(away)
        with (lab.root / "witness.log").open("a") as log:
            log.write("go\n")
        until(lambda: lab.runs()[0].last()["type"] == "intent")
        if ending == "gives up":
            assert "NBD-0026" in kernel.collect(request).error
    assert not lab.counts()["sent"]
    away.rename(mirror)
    with lab.kernel(**env) as kernel:
        assert not kernel.run_all(cells)[-1].error
    assert lab.counts()["sent"] == 1


def test_a_write_that_the_mirror_confirmed_is_still_in_doubt_after_a_crash(lab, env):
    notebook = f"{SEND}; witness.crash()\n---\n%%step announce\nsend('done')"
    lab.run(notebook, **env)
    assert "NBD-0015" in lab.run(notebook, **env)[-1].error
