import os

import pytest

from nb_durable.observe.files.worker_reports import open_report

WORK = "from pathlib import Path\ndef copy(n):\n    Path(f'{n}.out').write_text(open(f'{n}.txt').read())\n"


@pytest.mark.parametrize(
    ("start", "use"),
    [
        ("pool = mp.get_context('fork').Pool(1)", "pool.map(work.copy, [1])"),
        ("pool = mp.get_context('spawn').Pool(1)", "pool.map(work.copy, [1])"),
        ("pool = get_reusable_executor(1)", "list(pool.map(work.copy, [1]))"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_workers_files_are_seen_in_each_step_that_uses_it(notebook, start, use):
    notebook.write({"1.txt": "1", "work.py": WORK})
    notebook.plain(
        f"import multiprocessing as mp, work\nfrom joblib.externals.loky import get_reusable_executor\n{start}"
    )
    with notebook.names["pool"]:
        notebook.plain(use)
        for _ in range(2):
            seen = notebook.step(use)
            assert (notebook.short(seen.inputs), notebook.short(seen.wrote)) == ({"file:1.txt"}, {"1.out"})
        assert notebook.step("pass").inputs == {}
    assert not notebook.changed(seen)
    notebook.write({"1.txt": "2"})
    assert notebook.changed(seen)


def test_a_late_worker_does_not_open_whatever_took_the_reports_descriptor():
    with open(os.devnull) as other, pytest.raises(FileNotFoundError):
        open_report(f"/proc/self/fd/{other.fileno()}", "/tmp/report (deleted)")


def test_joblibs_own_files_are_no_inputs(notebook):
    seen = notebook.step(
        "import numpy as np, joblib\njoblib.Parallel(2)(joblib.delayed(np.sum)(np.ones(300_000)) for _ in range(2))"
    )
    notebook.plain("joblib.externals.loky.get_reusable_executor().shutdown()")
    files = [key for key in seen.inputs if not key.startswith("env:")]
    assert (files, seen.wrote, seen.marks, seen.commands) == ([], {}, [], [])


def test_a_librarys_log_and_resumed_download_are_not_marked(notebook):
    library = {"__name__": "hub", "__file__": "/site-packages/hub.py"}
    exec(
        "import os\ndef get(to):\n for end in '.log', '.part': open(to + end, 'a').close()\n os.rename(to + end, to)",
        library,
    )
    notebook.names["get"] = library["get"]
    seen = notebook.step("get('model')")
    assert (seen.marks, seen.inputs, notebook.short(seen.wrote)) == ([], {}, {"model"})
