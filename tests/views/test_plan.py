"""The plan says what a resume then does."""

import os
import re

import pytest
from support.lab import LOAD, split
from support.plans import lines, plan

PIPELINE = """
import os
rate = 1
---
os.environ["REGION"] = "eu"
---
%%step load
raw = open("data.csv").read()
---
%%step clean
rows = raw.split()
---
total = len(rows)
---
%%step count
double = total * 2
---
%%step scale
scaled = rate * 2
---
%%step region
where = os.environ["REGION"]
---
%%step export
open("out.txt", "w").write("text")
---
%%step check
text = open("out.txt").read()
---
%%step edited
version = 1
---
%%step before
kept = 7
---
%%step deleted
unused = 0
---
%%step never --when "1 > 2"
never = 1
---
%%step last
witness.crash()
---
%%step after
print("end")
"""


def test_the_plan_follows_each_kind_of_change_down_the_notebook(lab):
    (lab.work / "data.csv").write_text("a b")
    assert not lab.run(PIPELINE)[0].ours
    (lab.work / "data.csv").write_text("a b c")
    (lab.work / "out.txt").unlink()
    edited = PIPELINE.replace("rate = 1", "rate = 2").replace("version = 1", "version = 2")
    edited = edited.replace("step before", "step renamed").replace("%%step deleted\nunused = 0\n---\n", "")
    shown = lab.run(edited + "---\n%durable")
    assert lines(shown[0]) == {
        "load": "▶ data.csv changed",
        "clean": '✓ replay, if "load" gives the same values',
        "count": '✓ replay, if "load" gives the same values',
        "scale": "▶ `rate` changed",
        "region": "✓ replay",
        "export": "▶ out.txt is not as the run left it",
        "check": '✓ replay, if "export" gives the same values',
        "edited": "▶ its code changed",
        "renamed": "✓ replay",
        "never": "✓ skip, since `1 > 2` is false",
        "last": "▶ it was interrupted",
        "after": "▶ not run yet",
    }
    assert re.match(r"Run \w{8}, attempt 2, notebook.ipynb \(stopped\)\nReplay saves", shown[0].said)
    after = lines(shown[-1])
    assert [name for name in after if after[name] == "✓ replayed"] == ["region", "check", "renamed"]
    assert after["clean"] == "✓ ran again: `raw` changed · recorded"
    assert (
        re.search(r'title="count".*?Fed by</span><span[^>]*>(\w+)', shown[0].ours[0]["data"]["text/html"])[1] == "clean"
    )


def test_a_live_kernel_tells_what_has_happened_and_what_an_edit_will_do(lab):
    cells = [LOAD, *split("%%step a\nx = 1\n---\n%%step b\ny = x + 1\n---\n%%step c\nz = 5")]
    lab.save(cells)
    with lab.kernel() as kernel:
        kernel.run_all(cells)
        assert set(plan(kernel).values()) == {"✓ ran · recorded"}
        again = kernel.run_all(cells)
        assert lines(again[0]) and not again[0].stdout
        assert set(plan(kernel).values()) == {"✓ replayed"}

        cells[1] = "%%step a\nx = 3"
        lab.save(cells)
        assert plan(kernel)["a"] == "▶ its code changed"
        kernel.run_all(cells[:2], start=1)
        assert plan(kernel) == {
            "a": "✓ ran again: its code changed · recorded",
            "b": "▶ `x` changed",
            "c": "✓ replay",
        }
        assert "nb_durable is off" in kernel.execute("%durable off\n%durable").said


def test_a_saved_notebook_that_is_behind_the_editor_is_no_edit(lab):
    lab.save([LOAD, "%%step fit\nx = 'saved'"])
    os.utime(lab.notebook, (1e9, 1e9))
    with lab.kernel() as kernel:
        kernel.run_all([LOAD, "%%step fit\nx = 'typed'", "%%step new\ny = 1"])
    with lab.kernel() as kernel:
        assert lines(kernel.execute(LOAD)) == {
            "fit": "✓ replay, if the editor still has the code that was not saved",
            "new": "✓ replay, if its inputs hold",
        }


def test_an_input_that_came_out_otherwise_with_no_edit_is_doubted_from_then_on(lab):
    text = "count = __import__('os').environ['PYTHONHASH' + 'SEED']\n---\n%%step fit\nx = count"
    lab.run(text)
    assert "ran again" in lab.run(text)[-1].said
    assert lines(lab.run(text)[0])["fit"] == "✓ replay, if `count` comes out the same"


WRITES = """
# Two declared writes
@durable.write(idempotent=True)
def notify():
    witness.crash()
@durable.write
def mail():
    raise OSError("no answer")
---
open("plain.log", "a").write("x")
---
%%step publish
open("log.txt", "a").write("v1")
---
%%step ask --allow-fail
1 / 0
---
%%step announce
notify.defer()
"""


def test_writes_are_warned_of_until_they_are_allowed(lab):
    lab.run(WRITES)
    cells = [LOAD, *split(WRITES.replace("v1", "v2"))]
    lab.save(cells)
    with lab.kernel() as kernel:
        shown = kernel.run_all(cells)
        assert lines(shown[0]) == {
            "publish": "⚠ its code changed, and it appended to log.txt",
            "ask": "✓ replay · its failure is allowed",
            "announce": "↻ only its deferred writes are left",
        }
        assert "A plain cell will execute again, and it appended to plain.log" in shown[0].said
        assert plan(kernel)["publish"] == "⚠ stopped to ask, since it appended to log.txt"
        kernel.execute("%durable allow-repeat-writes")
        assert plan(kernel)["publish"] == "▶ allowed to repeat its writes once"
        kernel.run_all([*cells, "%%step send\nmail()"])
        assert plan(kernel)["send"].startswith("⚠ `mail` may or may not have been sent")
        detail = kernel.execute("%durable show").said
        assert "Writes: `mail` not confirmed" in detail and "Error: OSError: no answer" in detail


def test_an_interrupted_loop_shows_its_checkpoint_and_the_time_left(lab):
    lab.run(
        "import time\n---\n%%step train\nfor i in durable.loop(range(100), every=10):\n"
        "    time.sleep(0.03)\n    if i == 25: witness.crash()"
    )
    (row,) = lab.plan().rows
    assert (row.progress, row.checkpoint) == ((20, 100), True)
    assert row.left >= 80 * 0.03 * 0.9


def test_auto_mode_lists_the_slow_cells_and_counts_the_rest(lab):
    text = "import time\nn = 1\n---\ntime.sleep(1.05); slow = n\n---\nwitness.crash()\n---\nprint(slow)"
    lab.run(text, NB_DURABLE_AUTO=1)
    with lab.kernel(NB_DURABLE_AUTO=1) as kernel:
        greeting = kernel.execute(LOAD)
        assert lines(greeting) == {
            "time.sleep(1.05); slow = n": "✓ replay",
            "witness.crash()": "▶ it was interrupted",
        }
        assert "Cells not executed yet: 1." in greeting.said


SOURCES = """
import glob, os, pathlib, random, sqlite3, native, steady, restless
import numpy as np
---
listed = os.listdir("data")
---
found = [path.name for path in pathlib.Path("data").iterdir()]
---
read = native.read("data/a")
---
local, clock = steady.double(2), 0
---
clock = restless.stamp()
---
deck = [1, 2, 3]
random.shuffle(deck)
---
np.random.seed(0)
native.greet()
---
drawn = np.random.permutation(3).tolist()
"""


def test_a_plain_cell_that_may_vary_by_itself_makes_its_steps_conditional(lab):
    (lab.work / "data").mkdir()
    lab.installed.mkdir()
    (lab.installed / "native.py").write_text("def read(path): return 1\ndef greet(): pass")
    (lab.work / "steady.py").write_text("import math\ndef double(x): return math.floor(x * 2)")
    (lab.work / "restless.py").write_text("def stamp():\n    import time\n    return time.time()")
    names = ["listed", "found", "read", "local", "clock", "deck", "drawn"]
    text = SOURCES + "".join(f"---\n%%step {name}\n{name}\n" for name in names)
    lab.run(text)
    assert lines(lab.run(text)[0]) == {
        "listed": "✓ replay, if `os.listdir()` gives the same value",
        "found": "✓ replay, if `pathlib.Path.iterdir()` gives the same value",
        "read": "✓ replay, if `native.read()` gives the same value",
        "local": "✓ replay",
        "clock": "✓ replay, if `restless.stamp()` gives the same value",
        "deck": "✓ replay, if a plain cell above draws the same random numbers, with no seed",
        "drawn": "✓ replay",
    }


@pytest.mark.parametrize("set_up", ["np.set_printoptions(precision=2)", "%%step set\nnp.seterr(divide='ignore');"])
def test_what_a_cell_further_down_has_set_in_a_library_makes_a_step_conditional(lab, set_up):
    cells = [LOAD, "import numpy as np", "%%step show\ntext = str(np.ones(1) / 3)", "%%step other\nx = 1", set_up]
    lab.save(cells)
    with lab.kernel() as kernel:
        kernel.run_all(cells)
        assert " if " in plan(kernel)["show"] and " if " not in plan(kernel)["other"]
        kernel.execute("%durable redo show")
        kernel.run_all(cells)
    shown = lab.run("\n---\n".join(cells[1:]))
    assert " if " in lines(shown[0])["show"] and "ran again" in shown[2].said


def test_a_cell_that_does_not_parse_is_named(lab):
    lab.run("rate = 1\n---\n%%step fit\nx = rate")
    assert "will stop at a cell that does not parse: rate = *" in lab.run("rate = *\n---\n%%step fit\nx = rate")[0].said


def test_a_copy_of_a_saved_cell_is_a_cell_that_is_not_saved(lab):
    cells = [LOAD, "n = [0]", "n[0] += 1", "%%step fit\nx = n[0]"]
    lab.save(cells)
    with lab.kernel() as kernel:
        kernel.run_all(cells)
        kernel.run_all(cells[:3])
        kernel.execute(cells[2], "copy")
        assert plan(kernel)["fit"] == "✓ replay, if the cells that are not saved leave its inputs the same"


def test_a_cell_that_is_not_saved_may_seed_a_stream_for_any_step(lab):
    cells = [LOAD, "import random\nrandom.seed(0)", "%%step draw\nx = random.random()", "%%step other\ny = 1"]
    lab.save(cells)
    with lab.kernel() as kernel:
        kernel.run_all(cells)
        kernel.execute("random.seed(1)", "new")
        assert " if " in plan(kernel)["draw"] and " if " not in plan(kernel)["other"]
