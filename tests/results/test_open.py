"""`durable.open`, on runs that real kernels made. The values load in this process, which never saw the notebook."""

import os
import random

import pytest
from support.commands import command, refusal, result, snapshot
from support.lab import LOAD, split

import nb_durable as durable
from nb_durable.joining.pruning import make_room
from nb_durable.journal import Blobs, Store
from nb_durable.settings import Settings


@pytest.fixture
def opened(lab, monkeypatch):
    """Runs the notebook, kills its kernel, and opens the run."""
    monkeypatch.setenv("NB_DURABLE_STATE_DIR", str(lab.state))

    def opened(text=None, **options):
        shown = lab.run(text, **options) if text else []
        assert not any(each.error for each in shown), shown[-1].traceback
        return durable.open(lab.notebook)

    return opened


def test_a_variable_is_as_the_last_step_to_bind_or_change_it_left_it(lab, opened):
    run = opened("""
%%step first
rows, scratch, n = [1], 0, 1
holder = {"rows": rows}
---
%%step second
rows.append(2)
n += 1
del scratch
---
%%step third
both = [holder, rows]
---
n = 99
""")
    before = snapshot(lab.root)
    assert dict(run) == {"rows": [1, 2], "holder": {"rows": [1, 2]}, "n": 2, "both": [{"rows": [1, 2]}, [1, 2]]}
    assert (both := run["both"])[0]["rows"] is both[1]
    assert dict(run.steps["first"]) == {"rows": [1], "holder": {"rows": [1]}, "n": 1, "scratch": 0}
    assert durable.open(run.id[:6])["n"] == 2 and "second" in repr(run) and "<table>" in run._repr_html_()
    assert sorted(run._ipython_key_completions_()) == ["both", "holder", "n", "rows"]
    assert snapshot(lab.root) == before


@pytest.mark.parametrize(
    ("made", "alias", "change", "seen", "expected"),
    [
        ("[1]", "y = x", "y.append(2)", "x", [1, 2]),
        ("{'big': list(range(5000)), 'log': []}", "y = {'log': x['log']}", "y['log'].append(2)", "x['log']", [2]),
        ("[{'n': n} for n in range(5000)]", "y = x[7]", "y['n'] = -1", "x[7]", {"n": -1}),
        ("__import__('numpy').zeros(50_000)", "y = x[:2]", "y += 1", "x.sum()", 2),
        ("[1]", "y = []\ndef keep():\n    y.append(x)\n---\nkeep()", "y[0].append(2)", "x", [1, 2]),
        ("[1]", "y = x\n---\n%%step wrap\nz = [y]", "z[0].append(2)", "x", [1, 2]),
        ("[1]", "y = list(x)", "y.append(2)", "x", [1]),
    ],
)
def test_a_change_through_a_plain_cells_alias_counts(opened, made, alias, change, seen, expected):
    run = opened(f"%%step make\nx = {made}\nholder = [x]\n---\n{alias}\n---\n%%step change\n{change}")
    assert eval(seen, {"x": run["x"]}) == eval(seen, {"x": run["holder"][0]}) == expected


def test_aliased_variables_follow_later_steps_and_replays_and_never_hide_a_new_value(lab, opened):
    text = "%%step make\nx = [[], 0]\n---\ny = x[0]\n---\n%%step a\ny.append(1)\n---\n%%step b\nx[0].append(2)"
    for _ in range(2):
        run = opened(text)
        assert (run["x"], run["y"], run.steps["a"]["x"]) == ([[1, 2], 0], [1, 2], [[1], 0])
    with pytest.raises(durable.DurableError, match=r"NBD-0001.*alias"):
        opened(text.replace("[[], 0]", "[[], 9]")).steps["a"]["x"]


def test_a_variable_reads_only_its_own_bytes(opened, monkeypatch):
    run = opened("""
%%step big
import os
data, size = bytearray(os.urandom(3_000_000)), {"bytes": 3}
---
%%step change
data[0] = 1
size["changed"] = True
""")
    read, real = [], Blobs._read
    monkeypatch.setattr(Blobs, "_read", lambda self, chunks, *rest: (read.extend(chunks), real(self, chunks, *rest)))
    assert run["size"] == {"bytes": 3, "changed": True} and not read
    assert run["data"][0] == 1 and read


def test_instances_of_the_notebooks_classes_load_with_their_methods(lab, opened):
    (lab.work / "shapes_of_the_lab.py").write_text("class Square:\n    side = 2")
    run = opened("""
import math, enum, shapes_of_the_lab
from dataclasses import dataclass
SCALE = 10
class Kind(enum.Enum):
    LINEAR = 1
class Base:
    def norm(self):
        return math.sqrt(self.w) * SCALE
@dataclass
class Model(Base):
    w: float
    kind: Kind = Kind.LINEAR
    def twin(self):
        return Model(self.w)
history = []
---
%%step train
model, kind, square = Model(4.0), Kind.LINEAR, shapes_of_the_lab.Square()
history.append(1)
---
%%step tune
model.w = 9.0
best = model.twin()
history.append(2)
""")
    model = run["model"]
    assert (model.norm(), model.twin() == model, model.kind.name) == (30, True, "LINEAR")
    assert (run["best"].w, run.steps["train"]["model"].w, run["kind"].value, run["square"].side) == (9, 4, 1, 2)
    assert run["history"] == [1, 2] and not (lab.work / "__pycache__").exists()


def test_frames_and_arrays_that_share_memory_load(opened):
    run = opened("""
import numpy as np, pandas as pd
---
%%step load
grid = np.arange(20_000.0)
df = pd.DataFrame({"a": grid, "b": grid * 2})
---
%%step derive
view, wider = grid[:3], df.assign(c=1)
---
%%step change
grid[0] = 7
df.loc[0, "b"] = -1
""")
    assert list(run["view"]) == [7, 1, 2] and list(run.steps["derive"]["view"]) == [0, 1, 2]
    assert list(run["df"].iloc[0]) == [0, -1] and list(run["wider"].iloc[0]) == [0, 0, 1]


def test_a_value_that_shares_only_small_parts_with_a_plain_cells_object_loads(opened):
    run = opened("""
import pandas as pd
df = pd.DataFrame({"a": range(5000), "b": 0.5})
big = {"rows": list(range(5000)), "units": ["kg"], "log": []}
---
%%step clean
clean, copy, units, log = df[df.a < 3], df.copy(), big["units"], [big["log"]]
---
%%step note
big["log"].append(1)
""")
    assert run["clean"].to_dict("list") == {"a": [0, 1, 2], "b": [0.5] * 3} and len(run["copy"]) == 5000
    assert run.steps["clean"]["units"] == ["kg"]
    with pytest.raises(durable.DurableError, match="needs `big`"):
        run["log"]


def test_a_copy_of_a_shared_part_never_hides_a_change_made_through_another_variable(opened):
    big = "big = {'rows': list(range(5000)), 'log': []}"
    steps = "a\nlog = big['log']", "b\nboth = [big['log'], big['rows'][0]]", "c\nlog.append(1)"
    run = opened("\n---\n%%step ".join([big, *steps]))
    assert run["log"] == [1]
    with pytest.raises(durable.DurableError, match="needs `big`"):
        run["both"]


NEEDS_A_PLAIN_CELL = """
table = [[n] for n in range(1000)]
---
%%step pick
chosen, count, rows = {"table": table}, len(table), [[n] for n in range(1000)]
---
rows.append("by hand")
---
%%step extend
rows.append("by a step")
"""


def test_a_value_that_needs_a_plain_cells_object_is_an_error_that_names_it(opened):
    run = opened(NEEDS_A_PLAIN_CELL)
    with pytest.raises(durable.DurableError, match=r"NBD-0001.*`chosen` needs `table`"):
        run["chosen"]
    with pytest.raises(durable.DurableError, match=r"NBD-0001.*`rows` was changed in place"):
        run["rows"]
    assert run["count"] == 1000


def test_load_takes_a_plain_cells_object_from_the_kernel(lab, opened):
    run = opened(NEEDS_A_PLAIN_CELL)
    with lab.kernel() as kernel:
        kernel.run_all([LOAD, split(NEEDS_A_PLAIN_CELL)[0]])
        assert "`chosen`" in kernel.execute(f"%durable load {run.id} pick").said
        assert kernel.execute("print(chosen['table'] is table, len(rows))").stdout == "True 1000\n"


def test_calls_load_while_their_step_is_still_going(lab, opened):
    cells = [LOAD, "import time\nclass Label(str): pass\n@durable.step\ndef label(n):\n    return Label(n)"]
    lab.save(cells)
    with lab.kernel() as kernel:
        kernel.run_all(cells)
        source = "%%step label\nlabels = [label(n) for n in range(3)]\nprint('held', flush=True)\ntime.sleep(600)"
        kernel.collect(kernel.send(source), until="held")
        step = opened().steps["label"]
        assert (step.status, step.calls, type(step.calls[0]).__name__) == ("running", ["0", "1", "2"], "Label")


def test_a_resume_that_has_only_begun_does_not_hide_the_later_steps(lab, opened):
    opened(text := "%%step a\nx = 1\n---\n%%step b\nx = 2")
    lab.kernel().run_all([LOAD, split(text)[0]])
    assert opened()["x"] == 2


SWEEP = """
config, api_key = {"rate": RATE, "depth": 2}, "hunter RATE"
---
%%step train
loss, weights = config["rate"] * 10 + 0 * len(api_key), list(range(1000))
"""


def test_history_has_each_execution_with_its_small_inputs_and_no_secret(lab, opened):
    for rate in "123":
        run = opened(SWEEP.replace("RATE", rate))
    history = run.steps["train"].history
    assert [(past.inputs, past["loss"]) for past in history] == [
        ({"config": {"rate": rate, "depth": 2}}, rate * 10) for rate in (3, 2, 1)
    ]
    heads, newest, *_ = repr(history).splitlines()[1:]
    assert heads.split() == ["Started", "Took", "api_key", "config['rate']", "→", "loss"]
    assert newest.split()[-5:] == ["v3", "3", "30", "last", "used"]
    with lab.kernel() as kernel:
        kernel.execute(LOAD)
        assert kernel.execute("%durable history 1").said == repr(history)


@pytest.mark.slow
def test_history_on_the_command_line(lab, opened):
    for rate in "12":
        run = opened(SWEEP.replace("RATE", rate))
    assert [each["results"] for each in result(lab, "history", run.id[:8], "train")] == [{"loss": 20}, {"loss": 10}]
    assert "2 kept executions" in command(lab, "-m", "nb_durable", "history", lab.notebook, "1", program="python").out
    assert "Use one of train" in refusal(lab, "history", run.id, "trian", code=2)


def test_bad_input_says_what_is_there_instead(lab, opened):
    lab.installed.mkdir()
    (lab.installed / "only_there.py").write_text("class Thing: pass")
    run = opened("%%step make\nimport only_there, os\nthing, n, data = only_there.Thing(), 1, os.urandom(99_999)")
    before = snapshot(lab.root)
    for act, message in [
        (lambda: run["m"], "NBD-0001.*no variable 'm'. It has data, n"),
        (lambda: run.steps["mkae"], "NBD-0001.*no step 'mkae'. It has make"),
        (lambda: run["thing"], "NBD-0012.*only_there"),
        (lambda: durable.open(lab.work / "other.ipynb"), "NBD-0002.*There are runs of .*notebook.ipynb"),
        (lambda: durable.open("f" * 12), "NBD-0002"),
        (lambda: durable.open(3), "NBD-0001"),
    ]:
        with pytest.raises(durable.DurableError, match=message):
            act()
    assert run["n"] == 1 and snapshot(lab.root) == before
    lab.runs()[0].remove()
    with pytest.raises(durable.DurableError, match=r"NBD-0002.*pruned"):
        run["data"]


def test_a_secret_that_is_not_at_hand_costs_only_the_variables_that_hold_it(lab, opened):
    step = """%%step ask
import os
key = os.environ["DESK_API_KEY"]
client = {"auth": ("me", key), "log": []}
again, around, log, score = client, [client], [client["log"]], 3"""
    run = opened(step, DESK_API_KEY="Zx81kQpLm29dJwT7vBn4Hs0cAA")
    assert (
        (run["score"], run["log"]) == (3, [[]]) and "score" in repr(run) and "→ score" in repr(run.steps["ask"].history)
    )
    for name in ("key", "client", "around"):
        with pytest.raises(durable.DurableError, match=r"NBD-0001.*DESK_API_KEY, which is not set"):
            run[name]
    with lab.kernel() as kernel:
        assert "Loaded `log`, `os`, `score`." in kernel.run_all([LOAD, f"%durable load {run.id}"])[-1].said


def test_an_open_run_says_when_its_record_was_pruned_and_still_has_the_rest(lab, opened):
    for n in "12":
        run = opened(f"%%step make\nimport random\ndata = random.Random({n}).randbytes(99_999)")
    store = Store(settings := Settings(lab.state, max_bytes=1))
    make_room(store, settings)
    assert run["data"] == random.Random(2).randbytes(99_999)
    with pytest.raises(durable.DurableError, match=r"NBD-0002.*pruned"):
        run.steps["make"].history[1]["data"]
    assert len(opened().steps["make"].history) == 1


def test_nothing_loads_from_bytes_that_fail_authentication(lab, opened):
    run = opened("%%step make\nimport os\ndata = os.urandom(99_999)")
    pack = next(lab.state.rglob("*.pack"))
    pack.write_bytes(os.urandom(pack.stat().st_size))
    with pytest.raises(durable.DurableError, match="NBD-0021"):
        run["data"]


def test_a_run_is_read_from_its_mirror_on_a_fresh_machine(lab, opened, monkeypatch):
    mirror = {"NB_DURABLE_MIRROR": str(lab.root / "mirror"), "NB_DURABLE_KEY": "a long enough secret for the lab"}
    lab.run("%%step make\ndata = bytes(range(256)) * 1000", **mirror)
    for name, value in {**mirror, "NB_DURABLE_STATE_DIR": str(lab.root / "fresh")}.items():
        monkeypatch.setenv(name, value)
    before = snapshot(lab.root)
    assert opened()["data"] == bytes(range(256)) * 1000 and snapshot(lab.root) == before


def test_a_moved_project_keeps_its_run_and_its_files_are_the_same_inputs(lab, opened):
    (lab.work / "data.txt").write_text("abc")
    text = "%%step read\nwitness.ran('read')\ntext = open('data.txt').read()\nopen('copy.txt', 'w').write(text)"
    run = opened(text)
    lab.work = lab.work.rename(lab.root / "moved")
    lab.notebook = (lab.work / "notebook.ipynb").rename(lab.work / "renamed.ipynb")
    assert opened()["text"] == "abc"
    assert (opened(text).id, lab.counts()["read"]) == (run.id, 1)
    (lab.work / "data.txt").write_text("abcd")
    assert opened(text)["text"] == "abcd"
