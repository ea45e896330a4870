"""A step behaves as the plain cell does."""

from support.lab import LOAD


def test_errors_read_as_in_a_plain_cell_and_stop_run_all(lab):
    with lab.kernel() as kernel:
        kernel.execute(LOAD)
        failed = kernel.execute("# a remark\n%%step bad\nx = 1\n1 / 0", "a")
        assert failed.error.startswith("ZeroDivisionError")
        assert "line 4" in failed.traceback
        assert "nb_durable" not in failed.traceback
        assert failed.traceback.count("ZeroDivisionError:") == 1
        assert "line 2" in kernel.execute("%%step\n1 / 0", "b").traceback
        assert kernel.execute("%%step broken\ndef", "c").error.startswith("SyntaxError")
        assert kernel.execute("x").displays[0][1].endswith(" 1")
    assert [(row.name, row.status) for row in lab.plan().rows] == [
        ("bad", "failed"),
        ("1 / 0", "failed"),
        ("broken", "failed"),
    ]


def test_a_bad_header_is_an_error_reply_and_its_body_does_not_run(lab):
    headers = ["--retry 2", "--retries two", "--ttl soon", "a b", "--when 'x ='", "--check", "--read-only --writes"]
    with lab.kernel() as kernel:
        kernel.execute(LOAD)
        for header in [*headers, '--when "open', "a/b", "--drop 1x"]:
            assert "NBD-0001" in kernel.execute(f"%%step {header}\nwitness.ran('body')").error, header
        assert kernel.execute("x = 1\n%%step late\nwitness.ran('body')").error
        assert not kernel.execute("%%step once\nx = 1", "first").error
        assert "two cells are named" in kernel.execute("%%step once\nwitness.ran('body')", "second").error
        assert not kernel.execute("%%step once\nx = 2", "third", deletedCells=["first"]).error
    assert not lab.counts()


def test_magics_and_unusual_layouts_are_recorded_and_replayed(lab):
    notebook = (
        "%%time\n%%step above\nwitness.ran('above'); a = 1\n---\n"
        "%%step beneath\n# why\n%%time\nwitness.ran('beneath'); b = 2\n---\n"
        "%%step automagic\npwd\n---\n"
        "%%step windows\r\nwitness.ran('windows')\r\nc = 3\r\n---\n"
        "%%step empty\n---\n"
        "%%step setup\n%precision 2\nwitness.ran('setup')\n---\n"
        "%%step shell --read-only\nwitness.ran('shell')\n!exit 3\n---\n"
        "%%step forked\nimport multiprocessing\nwitness.ran('forked')\n"
        "child = multiprocessing.get_context('fork').Process(target=lambda: print('from a child', flush=True))\n"
        "child.start(); child.join(); del child\nimport time; time.sleep(0.2)\n---\n"
        "%%step widget\nimport ipywidgets\nslider = ipywidgets.IntSlider()\ndisplay(slider)\n"
        "slider.value = 7\ndel slider\n---\n"
        "print(a, b, c, _exit_code)\n1 / 3"
    )
    first, second = lab.run(notebook), lab.run(notebook)
    assert not second[-1].error
    assert [cell.summary() for cell in second[:-2] + second[-1:]] == [c.summary() for c in first[:-2] + first[-1:]]
    assert second[-1].summary().startswith("1 2 3 3")
    assert second[-1].summary().endswith("0.33")
    assert "from a child" in second[-3].stdout
    assert second[-2].summary().endswith("IntSlider(value=7)")
    assert "widget-view" not in second[-2].summary()
    assert "exited 3" in first[7].said
    assert "exited 3" in second[7].said
    assert set(lab.counts().values()) == {1}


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


def test_output_streams_while_the_step_runs_and_an_interrupt_settles_nothing(lab):
    bodies = [
        "time.sleep(60)",
        "for _ in range(600): await asyncio.sleep(0.1)",
        "try: time.sleep(60)\nexcept KeyboardInterrupt: pass",
    ]
    with lab.kernel() as kernel:
        kernel.execute(LOAD + "\nimport asyncio, time")
        for number, body in enumerate(bodies):
            cell = f"%%step slow{number}\nimport threading\nthreading.Timer(0.1, print, ['began']).start()\n{body}"
            request = kernel.send(cell, str(number))
            kernel.collect(request, until="began")
            kernel.manager.interrupt_kernel()
            assert bool(kernel.collect(request).error) == (number < 2)
    assert [(row.status, row.action.value) for row in lab.plan().rows] == [("stopped", "▶")] * 3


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
