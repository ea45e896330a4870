"""Things that the plan, or the line under a step, once said although they were not so."""

import time

import pytest
from support.lab import LOAD, cell_id, split
from support.plans import lines, plan

from nb_durable.host import memory
from nb_durable.plan.notes import PlanNotes
from nb_durable.runs.archive import inspect


def started(lab, text, **env):
    cells = [LOAD, *split(text)]
    lab.save(cells)
    kernel = lab.kernel(**env)
    kernel.run_all(cells)
    return kernel, cells


def heading(kernel):
    return kernel.execute("%durable").said.splitlines()[1]


def test_a_saved_parameter_is_named_and_mending_it_takes_that_back(lab):
    kernel, cells = started(lab, "a = 1\nb = 1\n---\n%%step fit\nx = 1 / a\n---\n%%step other\ny = b")
    assert "no step left to run" in heading(kernel)
    lab.save(broken := [LOAD, "a = 0\nb = 1", *cells[2:]])
    assert plan(kernel) == {"fit": "▶ `a` changed", "other": "✓ ran · recorded"}
    kernel.run_all(broken)
    lab.save(cells)
    assert plan(kernel)["fit"] == "✓ replay"  # with no word of an allowed failure


def test_an_edit_in_place_puts_only_the_steps_that_it_may_feed_in_doubt(lab):
    text = "cfg = {}\nn = 1\n---\nalias = cfg\nalias['lr'] = 0.1\n---\n%%step fit\nx = cfg['lr']\n---\n%%step b\ny = n"
    lab.run(text)
    greeting = lab.run(text.replace("0.1", "0.3"))[0]
    assert lines(greeting) == {"fit": "✓ replay, if `cfg` comes out the same", "b": "✓ replay"}
    assert "1 step may run again" in greeting.said


def test_a_plain_cell_that_reads_the_clock_or_a_changed_file_is_doubted(lab):
    text = "import time\nt = time.time()\n---\nn = open('n').read()\n---\n%%step a\nx = t\n---\n%%step b\ny = n"
    (lab.work / "n").write_text("1")
    lab.run(text)
    assert lines(lab.run(text)[0]) == {"a": "✓ replay, if `time.time()` gives the same value", "b": "✓ replay"}
    (lab.work / "n").write_text("22")
    assert lines(lab.run(text)[0])["b"] == "✓ replay, if `n` comes out the same"


def test_a_cause_is_named_against_the_result_that_was_last_used(lab):
    text = "a, b = {}\n---\n%%step fit\nx = a + b"
    kernel, _ = started(lab, text.format("1, 1"))
    said = [kernel.run_all([LOAD, *split(text.format(each))])[-1].said for each in ("2, 1", "1, 1", "1, 2")]
    assert "replayed" in said[1] and "ran again: `b` changed" in said[2]


@pytest.mark.parametrize("saved", [True, False])
def test_a_deleted_step_is_neither_listed_nor_counted(lab, saved):
    kernel, cells = started(lab, "%%step a\nx = 1\n---\n%%step b\ny = 1")
    if saved:
        lab.save(cells[:2])
    else:
        kernel.execute(LOAD, cell_id(cells, 0), deletedCells=[cell_id(cells, 2)])
    assert list(plan(kernel)) == ["a"]


def test_steps_may_be_renumbered_or_split_before_saving_but_two_may_not_share_a_name(lab):
    lab.save([LOAD, "%%step s1\nx = 1", "%%step s2\ny = 2"])
    kernel = lab.kernel()

    def run_all(**cells):
        return [kernel.execute(source, key).error for key, source in {"top": LOAD, **cells}.items()]

    assert not any(run_all(a="%%step s1\nx = 1", b="%%step s2\ny = 2"))
    assert not any(run_all(new="%%step s1\nw = 0", a="%%step s2\nx = 1", b="%%step s3\ny = 2"))
    assert "two cells are named" in run_all(a="%%step s2\nx = 1", b="%%step s2\ny = 2")[-1]


def test_an_interrupt_that_a_library_turns_into_an_error_is_no_failure(lab):
    text = "%%step fit\ntry:\n    witness.interrupt()\nexcept KeyboardInterrupt:\n    raise RuntimeError('cancelled')"
    kernel, _ = started(lab, text)
    assert plan(kernel)["fit"] == "▶ it was interrupted"


def test_progress_is_promised_only_where_the_loop_will_go_on(lab):
    text = "rate = 1\n---\n%%step train\nfor i in durable.loop(range(100), every=11):\n    x = rate\n"
    lab.run(text := text + "    if i == 25: witness.crash()")
    with lab.kernel() as kernel:
        assert "checkpoint at 22 of 100" in lines(kernel.execute(LOAD))["train"]
        lab.save([LOAD, *split(text.replace("rate = 1", "rate = 2"))])
        assert plan(kernel)["train"] == "▶ it was interrupted"


def test_replayed_calls_count_as_something_replayed(lab):
    text = "def ask(n):\n    if n == 3: witness.crash()\n---\n%%step label\ndurable.map(ask, range(5))"
    lab.run(text)
    kernel, _ = started(lab, text)
    assert heading(kernel).startswith("3 calls replayed")


def test_a_kept_step_counts_towards_what_replay_saves(lab):
    text = "n = witness.count('#restarted')\n---\n%%step fit\nimport time; x = time.sleep(1) or n"
    lab.run(text)
    kernel, _ = started(lab, text, NB_DURABLE_COSTLY_AFTER="0.5s")
    assert "keep or redo" in plan(kernel)["fit"]
    kernel.execute("%durable keep fit")
    assert heading(kernel).startswith("Replay saves") and " ms" not in heading(kernel)


def test_a_record_that_adds_no_bytes_is_not_said_to_be_empty(lab):
    kernel, _ = started(lab, "%%step a\nx = 1")
    kernel.execute("%durable redo a")
    said = kernel.execute("%%step a\nx = 1").said
    assert "recorded" in said and "0 B" not in said


def test_auto_mode_gives_advice_that_can_be_followed_there(lab):
    text = "import time\ntime.sleep(1.05); items = (n for n in range(3))\n---\nnext(items)"
    said = lab.run(text, NB_DURABLE_AUTO=1)[1].said
    assert "a quick cell of its own" in said and "--drop" not in said and "plain cell" not in said


def held(lab, attempt):
    with inspect(lab.runs()[0]) as archive:
        return PlanNotes(archive.reader).memory[attempt].held


def test_a_dead_kernel_is_reported_with_its_place_its_count_and_its_memory(lab):
    cells = [LOAD, "%%step big\nimport time\nblock = b'x' * 300_000_000\nprint('full', flush=True)\ntime.sleep(600)"]
    lab.save(cells)
    for attempt in (1, 2):
        with lab.kernel() as kernel:
            kernel.execute(LOAD)
            kernel.collect(kernel.send(cells[1]), until="full")
            while held(lab, attempt) < 3e8:
                time.sleep(0.1)
    with lab.kernel() as kernel:
        said = kernel.execute(LOAD).said
    assert 'The kernel died in "big", 2 times. It last held 3' in said and "that it may use" in said


def test_the_memory_limit_is_that_of_the_tightest_control_group(tmp_path):
    files = {"proc/self/cgroup": "0::/pod/box", "sys/fs/cgroup/pod/memory.max": "5000"}
    for name, text in (files | {"sys/fs/cgroup/pod/box/memory.max": "max"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.limit(tmp_path) == 5000 < memory.limit(tmp_path / "nowhere")
