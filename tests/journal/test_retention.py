import dataclasses

import pytest
from support.disks import UnsyncedDisk
from support.journals import refused

from nb_durable.journal import Fate, Store


@pytest.fixture
def make(settings, workspace):
    def make(fate=Fate.OTHER, notebook="a.ipynb", workspace=workspace):
        with Store(settings, UnsyncedDisk()).create(workspace, notebook, {}, {"type": fate.name}) as journal:
            return journal.ref

    return make


@pytest.fixture
def prune(settings):
    def prune(gc=False, **limits):
        store = Store(dataclasses.replace(settings, **limits))
        removed = {ref.id for ref in store.prune(lambda ref: Fate[ref.last()["type"]], gc=gc)}
        assert not removed & {ref.id for ref in store.runs()}
        return removed

    return prune


def test_each_notebook_keeps_its_joinable_runs_and_the_twenty_newest_others(make, prune):
    make(Fate.JOINABLE)
    make(notebook="b.ipynb")
    others = [make() for _ in range(22)]
    assert prune() == {ref.id for ref in others[:2]}


def test_a_recent_failure_goes_only_by_gc_and_only_past_the_limits(make, prune):
    failure = make(Fate.RECENT_FAILURE)
    assert prune(keep_runs=0) == prune(gc=True) == set()
    assert prune(keep_runs=0, gc=True) == {failure.id}


def test_an_owned_run_is_never_pruned(make, prune):
    with make().own():
        assert prune(keep_runs=0, gc=True) == set()


def test_a_project_that_keeps_more_runs_is_not_pruned_by_another(make, prune, workspace, tmp_path):
    (workspace / "pyproject.toml").write_text("[tool.nb_durable]\nkeep_runs = 50")
    make()
    other = make(workspace=tmp_path / "other")
    assert prune(keep_runs=0) == {other.id}


def test_a_run_is_not_removed_through_a_symlink(make, store, tmp_path):
    folder = make().path.parent
    folder.symlink_to(folder.rename(tmp_path / "elsewhere"))
    with refused("0020", tmp_path / "elsewhere"):
        store.runs()[0].remove()


def test_a_run_that_does_not_authenticate_neither_goes_nor_pushes_another_out(make, prune):
    make()
    path = make().path / "meta.json"
    path.write_bytes(path.read_bytes().replace(b'"created":1', b'"created":9'))
    assert prune(keep_runs=1, gc=True) == set()


def test_a_completed_key_outlives_its_run(make, prune, store, workspace):
    store.complete_key(workspace, "a.ipynb", "../monday", run_id := make().id)
    assert prune(keep_runs=0) == {run_id}
    assert store.completed_key(workspace, "a.ipynb", "../monday") == run_id
    assert store.completed_key(workspace, "b.ipynb", "../monday") is None


def test_a_renamed_run_is_listed_under_its_new_name(journal, store):
    journal.rename("b.ipynb")
    assert [(ref.meta.notebook, ref.fault) for ref in store.runs()] == [("b.ipynb", None)]
