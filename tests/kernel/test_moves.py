"""Whose run a kernel joins, as other tools save, move and copy its notebook."""

import json
import os
import shlex
import shutil
import tempfile
import time
import uuid
from dataclasses import replace
from pathlib import Path

import pytest
from support.commands import command, refusal, save
from support.lab import LOAD, Kernel

from nb_durable.errors import DurableError
from nb_durable.host import file_ids
from nb_durable.joining import choice as joining
from nb_durable.joining.pruning import prune
from nb_durable.journal import Store
from nb_durable.runs.attempt import Attempt
from nb_durable.runs.rebasing import rebased
from nb_durable.runs.records import Marked, Status
from nb_durable.settings import Settings

SENDING = """
# Declared
@durable.write
def send(text):
    witness.ran("sent")
---
%%step announce
witness.ran("announce")
send("hello")
"""
CELLS = ["%%step load\nrows = fetch('sales')", "%%step announce\nsend(len(rows))"]
UNRELATED = ["%%step fit\nmodel = train()"]


def write(path, cells=CELLS, ids=None):
    """As a tool that replaces the file does. Each time, the cells get new ids."""
    saved = [{"cell_type": "code", "source": cell} for cell in cells]
    saved = saved if ids is False else [{**cell, "id": uuid.uuid4().hex[:8]} for cell in saved]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".tmp").write_text(json.dumps({"cells": saved}))
    return path.with_suffix(".tmp").replace(path)


class Desk:
    """Joins runs as a kernel does, with no kernel."""

    def __init__(self, root):
        self.settings = Settings(root / "state")
        self.store = Store(self.settings)

    def request(self, path, **facts):
        request = joining.Request(path.parent, str(path), False, content=json.loads(path.read_text()))
        return replace(request, **facts)

    def run(self, path, *, wrote=True, status=Status.STOPPED, new=False, **facts):
        archive, choice = joining.take(self.store, self.settings, request := self.request(path, **facts), new=new)
        return self._attempt(archive, request, wrote, status) if archive else f"done by {choice.completed}"

    def run_as_first_release(self, path, name=None):
        """Its runs hold no sighting."""
        journal = self.store.create(path.parent, name or str(path), {}, {"type": "created", "at": 0.0})
        return self._attempt(joining.Archive(journal), self.request(path), True, Status.STOPPED)

    def _attempt(self, archive, request, wrote, status):
        attempt = Attempt(archive, self.store)
        attempt.begin(request.content, [], request.headless)
        if wrote:
            attempt.write(Marked(step="announce", what="sent mail"))
        attempt.end(status)
        return attempt.run.id

    def asks(self, path, **facts):
        with pytest.raises(DurableError, match=r"NBD-0018.*cannot be told"):
            self.run(path, **facts)


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "home/me/project/a.ipynb")


def far(path):
    (folder := path.parents[3] / "far/away").mkdir(parents=True, exist_ok=True)
    return folder / "b.ipynb"


@pytest.mark.parametrize("ids", [None, False])
def test_a_notebook_that_is_regenerated_at_its_path_keeps_its_run(desk, path, ids):
    run = desk.run(write(path, ids=ids))
    assert desk.run(write(path, [*CELLS, "print(rows)"], ids)) == run


def test_a_notebook_that_is_checked_out_again_beside_an_older_copy_keeps_its_run(desk, path):
    shutil.copy(path, path.with_name("backup.ipynb"))
    run, text = desk.run(path), path.read_text()
    path.unlink()
    path.write_text(text)
    assert desk.run(path) == run


def test_a_notebook_keeps_its_run_however_far_it_is_moved(desk, path):
    run = desk.run(path)
    assert desk.run(moved := path.rename(far(path))) == run
    assert [ref.id for ref in desk.store.runs(moved.parent)] == [run] and not desk.store.runs(path.parent)


def test_a_notebook_that_was_replaced_keeps_its_run_when_its_folder_is_moved(desk, path):
    run = desk.run(path)
    write(path)
    assert desk.run(path.parent.rename(far(path).with_name("renamed")) / path.name) == run


def test_a_notebook_keeps_its_run_on_another_file_system(desk, path):
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == path.stat().st_dev:
        pytest.skip("needs a second file system")
    run = desk.run(path)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        assert desk.run(Path(shutil.move(path, folder))) == run


@pytest.mark.parametrize("copy", [shutil.copy, shutil.copy2, os.link])
def test_no_kind_of_copy_takes_the_run(desk, path, copy):
    run = desk.run(path)
    copy(path, path.with_name("copy.ipynb"))
    assert desk.run(path.with_name("copy.ipynb")) != run
    assert desk.run(path) == run


def test_a_copy_of_the_folder_does_not_take_the_run_of_the_renamed_folder(desk, path):
    run = desk.run(path)
    renamed = path.parent.rename(path.parent.with_name("renamed"))
    shutil.copytree(renamed, path.parent)
    assert desk.run(path) != run
    assert desk.run(renamed / path.name) == run


def test_a_copy_that_is_older_than_the_run_does_not_take_it_from_a_deleted_original(desk, path):
    copy = shutil.copy(path, path.with_name("copy.ipynb"))
    run = desk.run(path)
    path.unlink()
    assert desk.run(copy) != run


def test_two_notebooks_that_swap_names_keep_their_runs(desk, path):
    other = write(path.with_name("b.ipynb"))
    runs = desk.run(path), desk.run(other)
    spare = path.rename(path.with_name("spare"))
    other.rename(path), spare.rename(other)
    assert (desk.run(other), desk.run(path)) == runs


@pytest.mark.parametrize("knows_birth", [True, False])
def test_a_new_notebook_in_a_deleted_ones_inode_does_not_take_its_run(desk, path, monkeypatch, knows_birth):
    if not knows_birth:
        monkeypatch.setattr(file_ids, "_statx", lambda: None)
    run = desk.run(path)
    path.unlink()  # ext4 hands its number to the next file
    assert desk.run(write(path, UNRELATED)) != run


def test_a_rename_is_told_from_a_copy_where_the_file_system_keeps_no_birth_time(desk, path, monkeypatch):
    monkeypatch.setattr(file_ids, "_statx", lambda: None)
    run, copy = desk.run(path), shutil.copy(path, path.with_name("copy.ipynb"))
    renamed = path.rename(path.with_name("b.ipynb"))
    assert desk.run(copy) != run and desk.run(renamed) == run


def test_it_asks_where_a_move_cannot_be_told_from_a_copy_and_the_run_wrote(desk, path):
    run = desk.run(path)
    desk.asks(renamed := write(path).rename(path.with_name("b.ipynb")))
    joining.adopt(desk.store, desk.store.find(run), renamed.parent, str(renamed))
    assert desk.run(renamed) == run


def test_it_does_not_ask_about_a_run_that_wrote_nothing(desk, path):
    run = desk.run(path, wrote=False)
    assert desk.run(write(path).rename(path.with_name("b.ipynb"))) == run


def test_it_asks_the_original_whose_run_went_on_with_a_copy_while_it_was_out_of_sight(desk, path):
    desk.run(path)
    shutil.copy(moved := path.rename(far(path)), path)
    desk.run(path)
    desk.asks(moved)


def test_an_adopted_run_comes_before_one_that_the_notebook_started_since(desk, path):
    run = desk.run(path)
    desk.run(renamed := write(path).rename(path.with_name("b.ipynb")), new=True)
    joining.adopt(desk.store, desk.store.find(run), renamed.parent, str(renamed))
    assert desk.run(renamed) == run


def test_a_run_that_was_overtaken_stays_so_after_a_rename(desk, path):
    runs = desk.run(path), desk.run(path, new=True, status=Status.COMPLETED)
    assert desk.run(path.rename(path.with_name("b.ipynb"))) not in runs


def test_a_completed_key_follows_its_notebook_after_its_run_was_pruned(desk, path):
    run = desk.run(path, key="monday", status=Status.COMPLETED)
    desk.run(moved := path.rename(far(path)), key="tuesday")
    desk.store.find(run).remove()
    assert desk.run(moved, key="monday") == f"done by {run}"


def test_a_renamed_notebooks_run_is_not_pruned_for_its_namesakes(desk, path):
    run = desk.run(path)
    renamed = path.rename(path.with_name("b.ipynb"))
    desk.run(write(path))
    prune(Store(settings := replace(desk.settings, keep_runs=0)), settings, gc=True)
    assert desk.run(renamed) == run


def test_a_crash_in_the_middle_of_moving_a_run_loses_nothing(desk, path, monkeypatch):
    run, moved = desk.run(path), path.rename(far(path))
    rename = desk.store._disk.rename

    def dying(source, target):
        if os.path.isdir(source):
            raise KeyboardInterrupt
        rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(desk.store._disk, "rename", dying)
        desk.run(moved)
    assert desk.run(moved) == run


def test_a_first_release_run_goes_to_the_renamed_original_and_never_unasked_to_its_copy(desk, path):
    run = desk.run_as_first_release(path)
    time.sleep(0.02)  # files are stamped by a coarser clock
    copy = shutil.copy(path, path.with_name("copy.ipynb"))
    renamed = path.rename(path.with_name("b.ipynb"))
    desk.asks(copy)
    assert desk.run(renamed) == run and desk.run(copy) != run


def test_a_first_release_run_is_not_taken_by_a_new_notebook_under_its_old_name(desk, path):
    run = desk.run_as_first_release(path)
    renamed = path.rename(path.with_name("b.ipynb"))
    assert desk.run(write(path, UNRELATED)) != run and desk.run(renamed) == run


def test_a_first_release_run_from_remote_vs_code_is_not_passed_over(desk, path):
    desk.run_as_first_release(path, str(path.with_name(f"sales-{uuid.uuid4()}.ipynb")))
    desk.asks(path, notebook="vscode:/Users/me/sales.ipynb", content=None)


def run_in(lab, path, cells):
    with Kernel(path.parent, lab.root / uuid.uuid4().hex[:4], lab.env(NB_DURABLE_NOTEBOOK=path)) as kernel:
        return kernel.run_all(cells)[-1]


def test_files_beside_the_notebooks_folder_move_with_the_project(lab):
    cells = [LOAD, "%%step read\nprint(open('../data.txt').read())"]
    (folder := lab.work / "notebooks").mkdir()
    (lab.work / "data.txt").write_text("one")
    run_in(lab, lab.save(cells, folder / "a.ipynb"), cells)
    moved = lab.work.rename(lab.root / "moved")
    assert "replayed" in run_in(lab, moved / "notebooks/a.ipynb", cells).said
    (moved / "data.txt").write_text("two")
    assert run_in(lab, moved / "notebooks/a.ipynb", cells).stdout == "two\n"


def test_a_step_runs_again_when_its_moved_notebook_has_left_its_file_behind(lab):
    (lab.work / "data.txt").write_text("one")
    cells = [LOAD, "%%step read\nprint(open('data.txt').read())"]
    run_in(lab, lab.save(cells), cells)
    (lab.work / "done").mkdir()
    assert run_in(lab, lab.notebook.rename(lab.work / "done/a.ipynb"), cells).error.startswith("FileNotFoundError")


def test_a_path_that_may_mean_either_of_two_files_after_a_move_must_hold_for_both(tmp_path):
    files = [write(tmp_path / project / "data") for project in ("old", "new")]
    facts = {"root": str(tmp_path / "old/notebooks"), "inputs": {f"file:{files[0]}": "version"}}
    assert rebased(facts, str(tmp_path / "new/notebooks"))["inputs"] == {f"file:{file}": "version" for file in files}


@pytest.mark.slow
def test_the_command_line_asks_and_takes_the_answer(lab):
    save(lab, SENDING + "---\nwitness.fail()")
    command(lab, "run", lab.notebook, code=1)
    lab.restarted()
    shutil.copy(lab.notebook, lab.work / "b c.ipynb")
    lab.notebook.unlink()
    question = refusal(lab, "run", "b c.ipynb")
    command(lab, *shlex.split(question.split("`")[1])[1:])
    command(lab, "run", "b c.ipynb")
    assert lab.counts() == {"announce": 1, "sent": 1}


def test_a_step_that_asked_for_its_folder_runs_again_after_a_move(lab):
    cells = [LOAD, "%%step where\nfrom pathlib import Path\nprint(Path('data').resolve().parent.name)"]
    run_in(lab, lab.save(cells), cells)
    assert "replayed" in run_in(lab, lab.notebook, cells).said
    (lab.work / "done").mkdir()
    assert run_in(lab, lab.notebook.rename(lab.work / "done/a.ipynb"), cells).stdout == "done\n"
