import pytest
from support.lab import DIED, LOAD, split

# Each is a step whose fourth iteration fails in the first kernel, and what is printed after it.
FORMS = {
    "rows": (
        "rows = [{'n': n} for n in range(6)]\nfor row in durable.loop(rows, every=1):\n    TICK\n    row['n'] *= 2",
        "rows",
    ),
    "older": ("for i, row in durable.loop(enumerate(older), every=1):\n    TICK\n    row.append(i)", "older"),
    "queue": ("todo = [1]\nfor n in durable.loop(todo, every=1):\n    TICK\n    todo += [n + 1] * (n < 6)", "todo"),
    "words": ("size = 0\nfor word in durable.loop(set('abcdef'), every=1):\n    TICK\n    size += ord(word)", "size"),
    "produced": (
        "out = []\nfor n in durable.loop((k * k for k in range(6)), every=1):\n    TICK\n    out.append(n)",
        "out",
    ),
    "inner": ("out = []\nfor n in durable.loop(tqdm(range(6)), every=1):\n    TICK\n    out.append(n)", "out"),
    "named": (
        "out, bar = [], tqdm(range(6))\nfor n in durable.loop(bar, every=1):\n    TICK\n"
        "    bar.set_description(str(n)); out.append(n)",
        "out",
    ),
    "outer": (
        "out = []\nfor n in tqdm(durable.loop(range(6), every=1)):\n    TICK\n    out.append(random.random())",
        "out",
    ),
    "sized": ("for n in tqdm(durable.loop(range(6), every=1), total=len('abcdef')):\n    TICK", "n"),
    "held": (
        "bar = tqdm(durable.loop(range(6), every=1))\nout = list()\nfor n in bar:\n    TICK\n    out += [n]",
        "out",
    ),
    "counted": (
        "out = []\nfor i, (c, n) in tqdm(enumerate(zip('abcdef', durable.loop(range(6), every=1)), 1)):\n"
        "    TICK\n    out.append((i, c, n))",
        "out",
    ),
    "barred": (
        "out = []\nfor i, c in enumerate(tqdm(durable.loop('abcdef', every=1))):\n    TICK\n    out.append((i, c))",
        "out",
    ),
    "lines": (
        "out = []\nwith open('in.csv') as source:\n    reader = csv.DictReader(source)\n"
        "    for line in durable.loop(reader, every=1):\n        TICK\n        out.append(line)",
        "out",
    ),
    "else": (
        "out = []\nfor n in durable.loop(range(6), every=1):\n    TICK\n    print(n)\nelse:\n    out.append(n)",
        "out",
    ),
    "grid": (
        "out = []\nfor letter in 'xyz':\n"
        "    for n in durable.loop(range(2), every=1):\n        TICK\n        out.append((letter, n))",
        "out",
    ),
    "log": (
        "with open('log.csv', 'w') as f:\n    table = csv.writer(f)\n    f.write('head\\n')\n"
        "    for n in durable.loop(range(6), every=1):\n        table.writerow([n])\n        TICK",
        "open('log.csv').read()",
    ),
    "appended": (
        "with open('0.txt', 'a') as f:\n    for n in durable.loop(range(6), every=1):\n"
        "        TICK\n        print(n, file=f)",
        "Path('0.txt').read_text()[:12]",
    ),
    "settings": (
        "random.seed(5); warnings.simplefilter('ignore'); out = []\n"
        "for n in durable.loop(range(6), every=1):\n    out.append(random.random())\n    TICK",
        "out",
    ),
    "header": (
        "Path('h.txt').write_text('head')\nfor n in durable.loop(range(6), every=1):\n"
        "    with open('h.txt', 'a') as f:\n        f.write(str(n))\n    TICK",
        "Path('h.txt').read_text()",
    ),
}
SETUP = """
import csv, random, warnings
from pathlib import Path
from tqdm import tqdm
random.seed(0)
older = [[] for _ in range(6)]
def tick(name):
    witness.ran(name)
    if witness.count(name) == 4:
        witness.fail()
"""


@pytest.mark.parametrize("form", FORMS)
def test_a_loop_goes_on_to_the_result_of_a_plain_run(lab, form):
    body, result = FORMS[form]
    body = body.replace("TICK", f"tick({form!r})")
    cells = [LOAD, SETUP, f"%%step {form} --read-only\n{body}\nprint({result})"]
    (lab.work / "in.csv").write_text("\n".join("n012345"))
    with lab.kernel() as kernel:
        assert kernel.run_all(cells)[-1].error.startswith("ConnectionError")
    with lab.kernel() as kernel:
        resumed = kernel.run_all(cells)
    assert [each.said for each in resumed if "started over" in each.said or "no checkpoints" in each.said] == []
    assert lab.counts() == {form: 7}
    with lab.kernel(NB_DURABLE_JOURNAL="off") as kernel:
        assert [each.stdout for each in resumed] == [each.stdout for each in kernel.run_all(cells)]


TRAIN = """%%step train
EPOCHS = 4
total = 0
for epoch in durable.loop(range(EPOCHS)):
    witness.ran("epoch")
    total += epoch * rate
print(total)"""

TWO = """%%step two
out = []
for n in durable.loop(range(9), every=1):
    if n == 2:
        break
    witness.ran("first")
    out.append(n)
for n in durable.loop(range(3), every=1):
    witness.ran("second")
    out.append(-n)
print(out)"""


LONGER = TRAIN.replace("= 4", "= 6")


@pytest.fixture
def run(lab, kernel):
    """Executes a cell. Gives what it printed, and how many iterations really executed."""

    def run(source, name="epoch"):
        before = lab.counts()[name]
        shown = kernel.execute(source)
        assert not shown.error, shown.traceback
        return shown.stdout.strip(), lab.counts()[name] - before

    return run


@pytest.fixture
def trained(kernel, run):
    """Four epochs, and then the two that a longer range adds."""
    kernel.execute("rate = 1")
    assert run(TRAIN) == ("6", 4)
    assert run(LONGER) == ("15", 2)


def test_a_checkpoint_outlives_a_longer_range_and_an_edit_below_the_loop(trained, run):
    assert run(LONGER.replace("print(total)", "else:\n    print(-total)")) == ("-15", 0)


def test_a_shorter_range_starts_the_loop_over(trained, run):
    assert run(TRAIN.replace("= 4", "= 3")) == ("3", 3)


def test_an_edit_above_the_loop_starts_it_over(trained, run):
    assert run(LONGER.replace("total = 0", "total = 100")) == ("115", 6)


def test_a_changed_input_starts_the_loop_over(trained, kernel, run):
    kernel.execute("rate = 2")
    assert run(LONGER) == ("30", 6)


def test_redo_starts_the_loop_over(trained, kernel, run):
    kernel.execute("%durable redo train")
    assert run(LONGER) == ("15", 6)


def test_a_kept_loop_does_not_start_over_for_a_longer_range(trained, kernel, run):
    kernel.execute("%durable keep train")
    assert run(LONGER.replace("= 6", "= 7"))[1] <= 1


def test_two_loops_in_a_step_both_outlive_an_edit_below_them(lab, run):
    assert run(TWO, "second") == ("[0, 1, 0, -1, -2]", 3)
    assert run(TWO + "\nedited = 1", "second") == ("[0, 1, 0, -1, -2]", 0)
    assert lab.counts()["first"] == 2


def test_a_retry_starts_from_the_top(run):
    retried = """%%step retried --retries 1
out = []
for n in durable.loop(range(4), every=1):
    out.append(n)
    witness.ran("try")
    assert witness.count("try") != 3
print(out)"""
    assert run(retried, "try") == ("[0, 1, 2, 3]", 7)


@pytest.mark.parametrize(
    "misuse",
    [
        "def f():\n    for n in durable.loop(range(2)): pass\nf()",
        "[n for n in durable.loop(range(2))]",
        "for n in map(str, durable.loop(range(2))): pass",
        "from tqdm import tqdm\nfor n in map(str, tqdm(durable.loop(range(2)))): pass",
        "list(durable.loop(range(2)))",
        "durable.loop([], every=0)",
    ],
)
def test_a_loop_that_could_not_go_on_is_a_usage_error(kernel, misuse):
    assert "NBD-0001" in kernel.execute(f"%%step\n{misuse}").error


def test_a_loop_in_a_plain_cell_says_where_it_is(kernel):
    assert "plain cell" in kernel.execute("for n in durable.loop(range(2)): pass").said


def test_a_loop_that_draws_from_its_own_generator_makes_no_checkpoints(kernel):
    live = "%%step\nfeed = (n for n in range(9))\nfor _ in durable.loop(feed, every=1):\n    next(feed, 0)"
    assert "makes no checkpoints: `feed` is a generator" in kernel.execute(live).said


def test_a_loop_that_changes_part_of_an_unsavable_value_makes_no_checkpoints(kernel):
    holder = "%%step\nw = []\nview = (w, (n for n in w))\nfor n in durable.loop(range(3), every=1):\n    w += [n]"
    assert "makes no checkpoints: `w` is part of `view`" in kernel.execute(holder).said


def test_a_resumed_loop_may_change_a_generators_items(kernel, run):
    changing = """%%step changing
rows = [[n] for n in range(5)]
for row in durable.loop((row for row in rows), every=1):
    witness.ran("row")
    assert witness.count("row") != 3
    if row[0] > 2:
        row.append("late")
print(rows)"""
    assert kernel.execute(changing).error.startswith("AssertionError")
    assert run(changing, "row") == ("[[0], [1], [2], [3, 'late'], [4, 'late']]", 3)


TORCH = """
import hashlib, torch
torch.set_num_threads(1)
torch.manual_seed(0)
data = torch.utils.data.TensorDataset(torch.randn(64, 8), torch.randn(64, 1))
loader = torch.utils.data.DataLoader(data, batch_size=16, shuffle=True)
---
%%step train
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2)
for epoch in durable.loop(range(6), every=1):
    for batch, (x, y) in enumerate(loader):
        if (epoch, batch) == (3, 2):
            witness.crash()
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
    schedule.step()
    witness.ran("epoch")
    print(epoch, loss.item().hex())
print(hashlib.sha256(b"".join(each.numpy().tobytes() for each in model.state_dict().values())).hexdigest())
"""


@pytest.mark.slow
def test_a_torch_loop_killed_mid_epoch_ends_with_the_same_weights(lab):
    pytest.importorskip("torch")
    assert lab.run(TORCH)[-1].error == DIED
    cells = [LOAD, *split(TORCH)]
    with lab.kernel() as kernel:
        resumed = kernel.run_all(cells)[-1]
        assert lab.counts() == {"epoch": 6}, resumed.said
        kernel.execute("%durable off")
        assert resumed.stdout == kernel.run_all(cells, 1)[-1].stdout != ""
    assert lab.counts() == {"epoch": 12}


ROWS = """%%step rows --read-only
if not Path("out.csv").exists() and HEADER:
    Path("out.csv").write_text("n\\n")
for n in durable.loop(range(5), every=1):
    if n == 3:
        witness.fail()
    with open("out.csv", "a") as out:
        print(n, file=out)"""


@pytest.mark.parametrize(
    ("header", "text", "goes_on"),
    [(False, "", False), (False, "0\n9\n2\n", False), (True, "n\n0\n9\n2\n", False), (False, "0\n1\n2\nmore\n", True)],
)
def test_a_loop_goes_on_only_if_its_file_still_begins_as_it_did(lab, header, text, goes_on):
    with lab.kernel() as kernel:
        assert kernel.run_all([LOAD, f"from pathlib import Path\nHEADER = {header}", ROWS])[-1].error
        (lab.work / "out.csv").write_text(text)
        lab.restarted()
        assert ("out.csv is not as the run left it" not in kernel.execute(ROWS).said) == goes_on
    assert (lab.work / "out.csv").read_text() == text + ("3\n4\n" if goes_on else "0\n1\n2\n3\n4\n")
