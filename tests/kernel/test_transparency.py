"""A step behaves as the plain cell does."""

import pytest
from support.lab import LOAD


def statuses(lab):
    return [(row.name, row.status) for row in lab.plan().rows]


def test_an_error_reads_as_in_a_plain_cell_and_what_came_before_it_stays(lab, kernel):
    failed = kernel.execute("# a remark\n%%step bad\nx = 1\n1 / 0", "a")
    assert failed.error.startswith("ZeroDivisionError")
    assert "-> 4 " in failed.traceback
    assert "nb_durable" not in failed.traceback
    assert failed.traceback.count("ZeroDivisionError:") == 1
    assert kernel.execute("x").displays[0][1].endswith(" 1")
    assert statuses(lab) == [("bad", "failed")]


def test_a_failed_step_with_no_name_goes_by_its_code(lab, kernel):
    assert "-> 2 " in kernel.execute("%%step\n1 / 0", "a").traceback
    assert statuses(lab) == [("1 / 0", "failed")]


def test_a_step_that_does_not_parse_has_failed(lab, kernel):
    kernel.execute("%%step sound\npass", "a")
    assert kernel.execute("%%step broken\ndef", "b").error.startswith("SyntaxError")
    assert statuses(lab) == [("sound", "completed"), ("broken", "failed")]


@pytest.mark.parametrize(
    "header",
    [
        "--retry 2",
        "--retries two",
        "--ttl soon",
        "a b",
        "--when 'x ='",
        "--check",
        "--read-only --writes",
        '--when "open',
        "a/b",
        "--drop 1x",
    ],
)
def test_a_bad_header_is_an_error_reply_and_its_body_does_not_run(lab, kernel, header):
    assert "NBD-0001" in kernel.execute(f"%%step {header}\nwitness.ran('body')").error
    assert not lab.counts()


def test_a_header_below_code_is_an_error(lab, kernel):
    assert kernel.execute("x = 1\n%%step late\nwitness.ran('body')").error
    assert not lab.counts()


def test_a_name_belongs_to_one_cell_until_that_is_deleted(lab, kernel):
    assert not kernel.execute("%%step once\nx = 1", "first").error
    assert "two cells are named" in kernel.execute("%%step once\nwitness.ran('body')", "second").error
    assert not kernel.execute("%%step once\nx = 2", "third", deletedCells=["first"]).error
    assert not lab.counts()


def replay(lab, notebook):
    """Run All in two kernels, of which the second must show the same and execute no step."""
    first, second = lab.run(notebook), lab.run(notebook)
    assert not second[-1].error
    assert [cell.summary() for cell in second] == [cell.summary() for cell in first]
    assert set(lab.counts().values()) == {1}
    return first, second


LAYOUTS = {
    "a magic above the header": "%%time\n%%step above\nwitness.ran('above'); a = 1",
    "a magic beneath a comment": "%%step beneath\n# why\n%%time\nwitness.ran('beneath'); a = 1",
    "Windows line ends": "%%step windows\r\nwitness.ran('windows')\r\na = 1\r",
    "an automagic": "%%step automagic\npwd\n---\n%%step next\nwitness.ran('next'); a = 1",
    "no body": "%%step empty\n---\n%%step next\nwitness.ran('next'); a = 1",
}


@pytest.mark.parametrize("cells", LAYOUTS.values(), ids=LAYOUTS)
def test_a_step_replays_that_has(lab, cells):
    _, second = replay(lab, f"{cells}\n---\nprint(a)")
    assert second[-1].stdout == "1\n"


def test_a_magic_that_configures_the_shell_holds_after_a_replay(lab):
    _, second = replay(lab, "%%step setup\n%precision 2\nwitness.ran('setup')\n---\n1 / 3")
    assert second[-1].summary().endswith("0.33")


def test_a_commands_exit_code_replays(lab):
    first, second = replay(lab, "%%step shell --read-only\nwitness.ran('shell')\n!exit 3\n---\nprint(_exit_code)")
    assert second[-1].stdout == "3\n"
    assert "exited 3" in first[1].said
    assert "exited 3" in second[1].said


def test_what_a_forked_child_printed_replays(lab):
    step = (
        "%%step forked\nimport multiprocessing\nwitness.ran('forked')\n"
        "child = multiprocessing.get_context('fork').Process(target=lambda: print('from a child', flush=True))\n"
        "child.start(); child.join(); del child\nimport time; time.sleep(0.2)"
    )
    _, second = replay(lab, step)
    assert "from a child" in second[-1].stdout


def test_the_line_under_a_step_says_what_happened_and_is_never_on_a_stream(lab):
    (lab.work / "data.csv").write_text("1")
    notebook = "rate = {}\n---\n%%step scale\nx = rate\n---\n%%step load\ny = open('data.csv').read()"
    first, second = lab.run(notebook.format(1)), lab.run(notebook.format(1))
    (lab.work / "data.csv").write_text("22")
    third = lab.run(notebook.format(2))
    assert not first[0].ours
    assert "recorded" in first[2].said
    assert "✓" in second[0].said
    assert "attempt 2" in second[0].said.lower()
    assert "replayed" in second[2].said
    assert "saved" in second[2].said
    assert "`rate` changed" in third[2].said
    assert "data.csv changed" in third[3].said
    assert not any(cell.stdout or cell.stderr for cell in first + second + third)


@pytest.mark.parametrize(
    ("body", "fails"),
    [
        ("time.sleep(60)", True),
        ("for _ in range(600): await asyncio.sleep(0.1)", True),
        ("try: time.sleep(60)\nexcept KeyboardInterrupt: pass", False),
    ],
)
def test_output_streams_while_the_step_runs_and_an_interrupt_settles_nothing(lab, kernel, body, fails):
    kernel.execute("import asyncio, threading, time")
    request = kernel.send(f"%%step slow\nthreading.Timer(0.1, print, ['began']).start()\n{body}", "a")
    kernel.collect(request, until="began")
    kernel.manager.interrupt_kernel()
    assert bool(kernel.collect(request).error) == fails
    assert [(row.status, row.action.value) for row in lab.plan().rows] == [("stopped", "▶")]


def test_unloading_leaves_a_plain_kernel_and_reloading_finds_the_run(lab):
    step = "%%step work\nwitness.ran('work'); x = 1"
    with lab.kernel() as kernel:
        probe = (
            "import builtins, os; print(open, builtins.open, os.listdir, sorted(vars(get_ipython().kernel.session)))"
        )
        before = kernel.execute(probe).stdout
        assert not any(cell.error for cell in kernel.run_all([LOAD, step, "%reload_ext nb_durable", "@1"]))
        kernel.execute("%unload_ext nb_durable")
        assert "not found" in kernel.execute(step).error
        assert kernel.execute(probe).stdout == before
        assert "replayed" in kernel.run_all(["%load_ext nb_durable", step])[-1].said
    assert lab.counts() == {"work": 1}


def test_with_the_journal_off_steps_are_plain_cells(lab):
    notebook = "%%step work\nwitness.ran('work')\n---\n%durable on\n---\n%durable off\n---\n@1"
    assert not lab.run(notebook, NB_DURABLE_JOURNAL="off")[-1].error
    assert lab.counts() == {"work": 2}
    assert not lab.state.exists()


def test_a_future_import_in_a_replayed_step_holds_for_the_cells_below(lab):
    notebook = "%%step\nfrom __future__ import annotations\n---\ndef f(x: Undefined): pass"
    lab.run(notebook)
    shown = lab.run(notebook)
    assert "replayed" in shown[1].said
    assert not shown[-1].error
