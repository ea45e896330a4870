"""What a kernel does with a journal that it cannot have, trust or write."""

import base64
import os

import pytest
from support.decoding import decode
from support.kills import kill_repeatedly
from support.lab import LOAD

from nb_durable.runs.model import PLAIN

WORK = "%%step work\nimport os\nwitness.ran('work'); x = os.urandom(300_000)"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def forge_a_sequence(ref):
    with ref.own() as journal:
        journal.append({"type": "receipt", "at": 0, "step": PLAIN, "write": "never-intended", "blob": ""})


DAMAGE = {
    "NBD-0021": lambda ref: (ref.path / "journal.ndjson").write_text(
        (ref.path / "journal.ndjson").read_text().replace('"work"', '"walk"')
    ),
    "NBD-0022": lambda ref: (ref.path / "head.json").unlink(),
    "NBD-0023": forge_a_sequence,
    "NBD-0024": lambda ref: (ref.path / "key").unlink(),
}


@pytest.mark.parametrize("code", DAMAGE)
def test_a_bad_journal_is_refused_untouched_and_new_is_a_way_forward(lab, code):
    lab.run(WORK)
    ref = lab.runs()[0]
    DAMAGE[code](ref)
    before = contents(ref.path)
    with lab.kernel() as kernel:
        assert code in kernel.run_all([LOAD, WORK])[-1].error
        assert lab.counts() == {"work": 1}
        assert not kernel.run_all(["%durable new", "pass"])[-1].error
        assert not kernel.run_all([LOAD, WORK], 1)[-1].error
    assert "replayed" in lab.run(WORK)[-1].said
    assert contents(ref.path) == before


def test_an_altered_value_is_never_loaded(lab):
    lab.run(WORK)
    flip(max((lab.runs()[0].path / "blobs").iterdir(), key=os.path.getsize))
    with lab.kernel() as kernel:
        assert "NBD-0021" in kernel.run_all([LOAD, WORK])[-1].error
        assert kernel.execute("x").error.startswith("NameError")


def test_a_second_kernel_on_the_same_run_is_told_who_has_it(lab):
    lab.save([LOAD, WORK])
    with lab.kernel() as owner, lab.kernel() as rival:
        owner.run_all([LOAD, WORK])
        error = rival.run_all([LOAD, WORK])[-1].error
        assert "NBD-0017" in error
        assert str(owner.pid) in error
        owner.kill()
        assert "replayed" in rival.run_all([LOAD, WORK], 1)[-1].said
    assert lab.counts() == {"work": 1}


def test_a_state_dir_that_cannot_be_used_stops_the_run_before_its_first_step(lab):
    (lab.root / "file").touch()
    assert "NBD-0026" in lab.run(WORK, NB_DURABLE_STATE_DIR=lab.root / "file" / "state")[-1].error
    assert "NBD-0025" in lab.run(WORK, NB_DURABLE_STATE_DIR=lab.work / "state")[-1].error
    assert not lab.counts()


def test_a_record_that_cannot_be_written_fails_the_cell_and_keeps_its_variables(lab):
    blocked = "%%step blocked\nx = 41\nresource.setrlimit(resource.RLIMIT_FSIZE, (1, -1))"
    with lab.kernel() as kernel:
        kernel.execute(LOAD + "\nimport resource\nget_ipython().history_manager.enabled = False")
        assert "NBD-0026" in kernel.execute(blocked, "a").error
        assert kernel.execute("resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1)); print(x)").stdout == "41\n"
        assert "recorded" in kernel.execute("%%step later\ny = x + 1", "b").said
    assert [row.status for row in lab.plan().rows] == ["stopped", "completed"]


def test_the_space_of_superseded_records_is_given_back(lab):
    with lab.kernel(NB_DURABLE_MAX_BYTES=14_000_000) as kernel:
        kernel.execute(LOAD + "\nimport os")
        for version in range(10):
            assert not kernel.execute(f"%%step big\nx, n = os.urandom(4_000_000), {version}", "a").error
    assert lab.runs()[0].size() < 18_000_000
    assert lab.run("import os\n---\n%%step big\nx, n = os.urandom(4_000_000), 9")[-1].said.count("replayed")


def test_endless_output_and_deep_nesting_cost_neither_the_kernel_nor_the_other_values(lab):
    notebook = """
import nb_durable.kernel.outputs.transcript
nb_durable.kernel.outputs.transcript.LIMIT = 1 << 20
---
%%step flood
witness.ran("flood")
for n in range(50):
    print(str(n) * 100_000, flush=True)
print("the end")
deep = []
for _ in range(100_000):
    deep = [deep]
other = 7
---
print(other)
"""
    lab.run(notebook)
    shown = lab.run(notebook)
    assert shown[-1].stdout == "7\n"
    assert "kept the first 1 MB" in shown[-2].stdout
    assert shown[-2].stdout.endswith("the end\n")
    assert lab.counts() == {"flood": 1}


def test_no_secret_is_stored_even_inside_the_encryption(lab):
    secret = "s3cr3t-" + base64.b16encode(os.urandom(8)).decode()
    notebook = f"""
import os, sys
pasted = "{secret}"
---
@durable.step
def ask(header):
    return {{"echo": header}}
@durable.write
def send(header):
    return header
---
%%step leak --allow-fail
token = os.environ["API_TOKEN"]
held = [{{"auth": "Bearer " + token}}, token.encode(), ask(token), send(token)]
print(token[:9], end="", flush=True); print("between", file=sys.stderr, flush=True); print(token[9:])
display({{"text/html": token}}, raw=True)
!echo {{token}}
raise ValueError(token)
---
%%step
last = "{secret}"
---
print(held[0]["auth"] == "Bearer " + os.environ["API_TOKEN"])
"""
    assert lab.run(notebook, API_TOKEN=secret)[-1].stdout == "True\n"
    shown = lab.run(notebook, API_TOKEN=secret)
    assert "[redacted]" in shown[3].stdout
    assert shown[-1].stdout == "True\n"
    stored = list(decode(lab.runs()[0].path).plaintexts)
    assert len(stored) > 8
    for data in [*stored, *contents(lab.state).values()]:
        assert secret[7:].encode() not in data
        assert secret[9:].encode() not in data


def test_kills_at_random_moments_lose_no_settled_step(lab):
    assert kill_repeatedly(lab, kills=6, seed=1) > 0


def test_a_step_with_retries_executes_although_there_is_no_room_for_a_way_back(lab):
    notebook = """
import nb_durable.state.reading
from nb_durable.journal import NoRoom
def no_room(*args):
    raise NoRoom(10**12)
nb_durable.state.reading.Reading.snapshot = no_room
---
%%step once --retries 1
x = 1
---
%%step twice --retries 1
witness.ran("twice"); 1 / 0
"""
    shown = lab.run(notebook)
    assert "recorded" in shown[2].said
    assert shown[3].error.startswith("ZeroDivisionError")
    assert "not retried" in shown[3].said
    assert lab.counts() == {"twice": 1}


def test_an_interrupt_in_a_save_or_a_restore_changes_nothing(lab):
    step = "%%step big\nwitness.ran('big'); rows.append(1); data = os.urandom(20_000_000)"
    arm = """def interrupt_once(self, count):
    if count > 100_000:
        blobs.Blobs._report = report
        signal.raise_signal(signal.SIGINT)
blobs.Blobs._report = interrupt_once"""
    setup = "import os, signal\nfrom nb_durable.journal.blobs import blobs\nreport, rows = blobs.Blobs._report, []"
    probe = "print(rows, 'data' in dir())"
    for left in ("[1] True\n", "[] False\n"):
        with lab.kernel() as kernel:
            assert kernel.run_all([LOAD, setup, arm, step])[-1].error.startswith("KeyboardInterrupt")
            assert kernel.execute(probe).stdout == left
            assert kernel.run_all([setup, step, probe])[-1].stdout == "[1] True\n"
    assert lab.counts() == {"big": 2}
