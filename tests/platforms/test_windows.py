"""What differs on Windows. `make test-wine` runs these."""

import ctypes
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from support import commands, sweeps
from support.journals import refused

from nb_durable.journal import Fate, disk
from nb_durable.observe import Observer, holds
from nb_durable.session.deadline import deadline

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows, or Wine")


def digest(data):
    return data.hex()


def watched(code):
    """What it read, and its marks."""
    names, marks = {"__name__": "__main__"}, []
    observer = Observer(names, ignore=[])
    try:
        watch = observer.watch(digest=digest, on_mark=marks.append)
        exec(f"import os, shutil, subprocess\n{code}", names)
        return watch.stop().inputs, marks
    finally:
        observer.close()


def changed(inputs):
    return {key.rpartition("\\")[2] for key, token in inputs.items() if not holds(key, token, digest, ())}


@pytest.fixture
def project(monkeypatch):
    """Under `C:\\dev`, with its data beside it."""
    os.makedirs(r"C:\dev", exist_ok=True)
    monkeypatch.chdir(r"C:\dev")
    with tempfile.TemporaryDirectory(dir=r"C:\dev", ignore_cleanup_errors=True) as root:
        for folder in ("work/scripts", "data"):
            os.makedirs(f"{root}/{folder}")
        monkeypatch.chdir(f"{root}/work")
        Path("../data/rows.csv").write_text("1")
        yield


@pytest.mark.parametrize(
    "code",
    [
        r"open(r'..\data\rows.csv').close()",
        r"os.system(r'type ..\data\rows.csv >nul')",
        r"subprocess.run(['type', r'..\data\rows.csv'], shell=True)",
        r"subprocess.run(r'cmd /c type ..\data\rows.csv')",
    ],
)
def test_a_file_under_dev_is_an_input(project, code):
    inputs, marks = watched(code)
    assert not changed(inputs)
    Path("../data/rows.csv").write_text("2")
    assert changed(inputs) == {"rows.csv"}
    assert not marks or "cmd" in code


@pytest.mark.parametrize("check", ["isfile", "exists", "lexists"])
def test_a_check_for_a_file_is_an_input(project, check):
    inputs, _ = watched(f"os.path.{check}('done')")
    Path("done").touch()
    assert changed(inputs) == {"done"}


def test_what_copy2_copies_is_an_input(project, monkeypatch):
    # Wine 8 lacks CopyFile2. Its forerunner is just as native.
    monkeypatch.setattr("_winapi.CopyFile2", lambda a, b, flags: ctypes.windll.kernel32.CopyFileW(a, b, 0))
    inputs, _ = watched(r"shutil.copy2(r'..\data\rows.csv', 'copy.csv')")
    Path("../data/rows.csv").write_text("2")
    assert changed(inputs) == {"rows.csv"}


def test_a_script_that_a_command_names_is_an_input(project):
    Path("scripts/train.py").write_text("rate = 1")
    inputs, marks = watched(rf"subprocess.run(r'{sys.executable} scripts\train.py', shell=True, check=True)")
    Path("scripts/train.py").write_text("rate = 20")
    assert changed(inputs) and marks


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(project):
    os.utime(path := Path("../data/rows.csv"), (1e9, 1e9))
    time.sleep(0.1)  # or the file would be too new for its stamp to be trusted
    inputs, _ = watched(f"open({str(path)!r}).close()")
    path.write_text("2")
    os.utime(path, (1e9, 1e9))
    assert changed(inputs) == {"rows.csv"}


def test_a_time_limit_ends_a_sleep():
    with pytest.raises(TimeoutError), deadline(0.1, "the step"):
        time.sleep(600)


def test_a_run_is_written_locked_and_pruned(tmp_path):
    store = sweeps.store_in(tmp_path, disk.Disk(), keep_runs=0)
    with sweeps.miniature():
        script = sweeps.Script(store, 1).run()
    script.check(store, script.durable)
    with store.runs()[0].own(), refused("0017"):
        store.runs()[0].own(wait=0)
    assert store.prune(lambda ref: Fate.OTHER) and not store.runs()


def test_the_command_resumes_a_run_and_pipes_plain_text_with_no_warning(lab):
    path = commands.save(lab, "%%step one\nwitness.ran('one')\n---\nwitness.crash()")
    argv = [sys.executable, "-m", "nb_durable", "run", path, "--verbose"]
    first = subprocess.run(argv, cwd=lab.work, env=lab.env(), capture_output=True, encoding="utf-8")
    lab.restarted()
    second = subprocess.run(argv, cwd=lab.work, env=lab.env(), capture_output=True, encoding="utf-8")
    assert (first.returncode, second.returncode, lab.counts()) == (1, 0, {"one": 1}), first.stderr + second.stderr
    assert "✓" in second.stdout + second.stderr
    assert "event loop" not in second.stderr
