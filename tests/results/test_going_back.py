"""A step keeps its executions, and replays an earlier one unless a later one has left the world otherwise."""

import pytest
from support.lab import LOAD


def sweep(lab, text, values):
    """A new kernel for each value. Returns what the last cell printed each time."""
    return [lab.run(text.replace("VALUE", str(value)))[-1].stdout.strip() for value in values]


@pytest.mark.parametrize("text", ["rate = VALUE\n---\n%%step train\nx = rate", "%%step train\nx = VALUE"])
def test_an_earlier_value_or_version_replays_however_many_kernels_came_between(lab, text):
    assert sweep(lab, f"{text}\nwitness.ran('train')\n---\nprint(x)", "123412") == [*"123412"]
    assert lab.counts()["train"] == 4


WRITES = """
rate = VALUE
---
%%step train
witness.ran("train")
x = rate
open(NAME, "w").write(str(rate))
---
"""
APPENDS = "%%step sign\ntext = open('model.txt').read()\nopen('model.txt', 'w').write(text + ' signed')\n---\n"


@pytest.mark.parametrize(("later", "left"), [("", "1"), (APPENDS, "1 signed")])
def test_variables_are_never_paired_with_a_file_that_a_later_execution_left(lab, later, left):
    text = WRITES.replace("NAME", "'model.txt'") + later + "print(x, open('model.txt').read())"
    assert sweep(lab, text, "1211")[2:] == [f"1 {left}"] * 2
    assert lab.counts()["train"] == 3


def test_nor_where_the_step_changes_its_input_in_place_and_builds_on_its_own_file(lab):
    (lab.work / "model.txt").write_text("")
    text = """
model = [VALUE]
---
%%step train
model.append(open("model.txt").read())
open("model.txt", "w").write(str(model[0]))
---
print(model[0], open("model.txt").read())
"""
    assert sweep(lab, text, "121")[-1] == "1 1"


def test_a_cell_executed_twice_on_its_own_file_resumes_as_the_second_execution_left_it(lab):
    (lab.work / "n.txt").write_text("0")
    bump = "%%step bump\nwitness.ran('bump')\nn = int(open('n.txt').read()) + 1\nopen('n.txt', 'w').write(str(n))"
    with lab.kernel() as kernel:
        kernel.run_all([LOAD, bump, "@1"])
    assert sweep(lab, f"{bump}\n---\nprint(n, open('n.txt').read())", "12") == ["2 2"] * 2
    assert lab.counts()["bump"] == 2


def test_executions_that_wrote_files_of_their_own_replay(lab):
    assert sweep(lab, WRITES.replace("NAME", "f'{rate}.txt'") + "print(x)", "121") == [*"121"]
    assert lab.counts()["train"] == 2


def test_an_execution_that_a_later_one_overtook_by_writing_outside_runs_again(lab):
    text = """
rate = VALUE
@durable.write
def publish(rate):
    witness.ran(f"sent {rate}")
---
%%step train
witness.ran("train")
publish(rate)
"""
    sweep(lab, text, "1211")
    assert lab.counts() == {"train": 3, "sent 1": 1, "sent 2": 1}


def test_redo_ends_the_replay_of_earlier_executions_but_keeps_them_in_the_history(lab, kernel):
    def train(rate):
        kernel.run_all([f"rate = {rate}", "%%step train\nwitness.ran('train')\nx = rate"])

    train(1), train(2), kernel.execute("%durable redo train"), train(2), train(1)
    assert lab.counts()["train"] == 4 and "4 kept executions" in kernel.execute("%durable history train").said


def test_a_failed_check_costs_only_its_own_execution(lab):
    sweep(lab, "rate = VALUE\n---\n%%step train --check 'x < 5'\nwitness.ran('train')\nx = rate", "191")
    assert lab.counts()["train"] == 2


@pytest.mark.parametrize(
    ("setting", "reading"),
    [
        ("rate = {}", "rate"),
        ("os.environ['RATE'] = '{}'", "os.environ['RATE']"),
        ("pathlib.Path('rate.txt').write_text('{}')", "open('rate.txt').read()"),
    ],
)
def test_a_decision_opens_only_the_records_that_could_hold(lab, setting, reading):
    top, step = f"import os, pathlib\n{LOAD}", f"%%step train\nwitness.ran('train')\nx = {reading}"
    with lab.kernel() as kernel:
        kernel.execute(top)
        for rate in range(15):
            kernel.run_all([setting.format(rate), step])
    opened = "len(durable.session.session.Session.current.attempt.archive._recordings)"
    with lab.kernel() as kernel:
        kernel.run_all([top, setting.format(3), step])
        assert int(kernel.execute(f"print({opened})").stdout) <= 4
    assert lab.counts()["train"] == 15


@pytest.mark.parametrize(
    ("setup", "part"),
    [
        ("config = types.SimpleNamespace(rate=VALUE, depth=2)", "`config.rate` changed"),
        ("config = {'optimizer': {'rate': VALUE}, 'depth': 2}", "`config['optimizer']['rate']` changed"),
        ("config = {'weights': bytearray([VALUE]) * 99_999, 'depth': 2}", "`config['weights']` changed"),
        ("config = {'ghp_' + 'aB3' * 12: VALUE, 'depth': 2}", "`config` changed"),
    ],
)
def test_the_reason_names_the_part_that_differs_and_never_a_secret(lab, kernel, setup, part):
    for value in "12":
        shown = kernel.run_all([f"import types\n{setup.replace('VALUE', value)}", "%%step train\nx = len([config])"])
    assert f"ran again: {part}" in shown[-1].said
