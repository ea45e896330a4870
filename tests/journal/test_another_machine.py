"""The mirror under real kernels, which are really killed."""

import contextlib
import json
import shutil
import subprocess
import sys

import pytest
from support.lab import DIED, LOAD, Lab, split

SECRET = "6d1e0c7b9a2f4e58b3c6"
JOB = ["run", "notebook.ipynb", "--key", "monday"]
TRAINING = """
import json, random
from pathlib import Path

@durable.write
def notify(text):
    witness.ran("notify")
    return len(text)

@durable.step
def ask(number):
    witness.ran(f"ask {number}")
    return number * 2
---
%%step load
witness.ran("load")
data = json.loads(Path("data.json").read_text())
weights = random.Random(0).randbytes(3_000_000)
---
%%step announce
receipt = notify(f"{len(data)} rows")
---
%%step train
total = 0
for epoch in durable.loop(range(6), every=1):
    if epoch == 4:
        witness.crash()
    witness.ran(f"epoch {epoch}")
    total += ask(epoch) + data[0]
---
print(total, receipt, sum(weights[:9]) == sum(random.Random(0).randbytes(3_000_000)[:9]))
"""


@pytest.fixture
def elsewhere(lab):
    with contextlib.closing(Lab(lab.root / "other")) as other:
        other.restarted()
        for each in (lab, other):
            (each.work / "data.json").write_text("[10, 20]")
        yield other


def assert_paid_once(lab, elsewhere):
    names = ["load", "notify", *(f"{kind} {number}" for kind in ("epoch", "ask") for number in range(6))]
    assert lab.counts() + elsewhere.counts() == dict.fromkeys(names, 1)


@pytest.mark.parametrize("mirror", ["folder"], indirect=True)
def test_a_kernel_killed_mid_loop_is_finished_from_the_mirror_in_another_folder(lab, elsewhere, mirror):
    shared = {"NB_DURABLE_MIRROR": mirror.url, "NB_DURABLE_KEY": SECRET}
    assert lab.run(TRAINING, **shared)[-1].error == DIED
    shutil.rmtree(lab.state)
    shutil.rmtree(lab.work)
    shown = elsewhere.run(TRAINING, **shared)
    assert shown[-1].summary() == "90 6 True" and "replayed" in shown[2].said, [cell.said for cell in shown]
    assert_paid_once(lab, elsewhere)


@contextlib.contextmanager
def started(machine, mirror, *words):
    env = machine.env(NB_DURABLE_MIRROR=mirror.url, NB_DURABLE_KEY=SECRET)
    argv = [sys.executable, "-m", "nb_durable", *words, "--json"]
    with subprocess.Popen(argv, cwd=machine.work, env=env, stdout=subprocess.PIPE) as process:
        yield process


def command(*args):
    with started(*args) as process:
        return json.load(process.stdout)


@pytest.mark.parametrize(("mirror", "how"), [("s3", "run"), ("folder", "resume")], indirect=["mirror"])
def test_a_killed_job_is_finished_from_the_mirror_and_its_key_then_runs_nothing(lab, elsewhere, mirror, how):
    for machine in (lab, elsewhere):
        machine.save([LOAD, *split(TRAINING)])
    first = command(lab, mirror, *JOB)
    assert first["status"] != "completed"
    shutil.rmtree(lab.state)
    second = command(elsewhere, mirror, *(JOB if how == "run" else ["resume", first["id"][:8]]))
    assert (second["id"], second["status"]) == (first["id"], "completed")
    assert command(lab, mirror, *JOB)["status"] == "completed"
    assert_paid_once(lab, elsewhere)


@pytest.mark.parametrize("mirror", ["s3"], indirect=True)
def test_two_machines_given_one_job_at_once_do_it_once(lab, elsewhere, mirror):
    lab.restarted()
    for machine in (lab, elsewhere):
        machine.save([LOAD, *split(TRAINING)])
    with started(lab, mirror, *JOB) as first, started(elsewhere, mirror, *JOB) as second:
        first.communicate(), second.communicate()
    assert sorted([first.returncode, second.returncode]) in ([0, 0], [0, 3])
    assert_paid_once(lab, elsewhere)
