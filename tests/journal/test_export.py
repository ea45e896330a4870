import dataclasses
import random

import pytest
from support.journals import FIRST, refused

from nb_durable.journal import Store
from nb_durable.settings import Settings

VALUE = random.Random(0).randbytes(9 << 20)


@pytest.fixture
def settings(tmp_path):
    return Settings(tmp_path / "state", key="a secret that both machines have")


@pytest.fixture
def elsewhere(tmp_path, settings):
    return dataclasses.replace(settings, state_dir=tmp_path / "elsewhere")


@pytest.fixture
def file(tmp_path, store, journal):
    journal.append({"type": "step", "blob": journal.blobs.put([VALUE])})
    journal.log("calls", b"paid")
    store.export(journal.ref, tmp_path / "run.nbd")
    return tmp_path / "run.nbd"


def test_an_exported_run_goes_on_after_import(file, journal, elsewhere):
    with Store(elsewhere).import_(file).own() as imported:
        assert (imported.ref.id, imported.records, imported.notes) == (journal.ref.id, journal.records, [])
        assert imported.blobs.get(imported.records[-1]["blob"]) == VALUE
        assert list(imported.entries("calls")) == [b"paid"]
    assert b"a.ipynb" not in file.read_bytes() and (journal.ref.path / "key").read_bytes() not in file.read_bytes()


def test_a_run_whose_folder_is_not_on_this_machine_comes_to_the_working_folder(
    store, workspace, elsewhere, monkeypatch
):
    with store.create(workspace, str(workspace / "a.ipynb"), {}, FIRST) as journal:
        store.export(journal.ref, file := workspace.parent / "run.nbd")
    monkeypatch.chdir(moved := workspace.rename(workspace.with_name("moved")))
    Store(elsewhere).import_(file)
    assert [ref.meta.notebook for ref in Store(elsewhere).runs(moved)] == [str(moved / "a.ipynb")]


def test_import_moves_a_run_forward_but_never_back_or_sideways(file, store, journal, elsewhere):
    other, later = Store(elsewhere), file.with_name("later.nbd")
    other.import_(file)
    journal.append({"type": "later"})
    store.export(journal.ref, later)
    assert other.import_(later).last() == {"type": "later"}
    with other.import_(file).own() as imported:
        assert imported.records[-1] == {"type": "later"}
        imported.append({"type": "there"})
    journal.append({"type": "here"})
    store.export(journal.ref, later)
    with refused("0028", elsewhere.state_dir):
        other.import_(later)


@pytest.mark.parametrize(("key", "code"), [("another secret", "0021"), (None, "0024")])
def test_import_needs_the_secret(file, elsewhere, key, code):
    with refused(code, elsewhere.state_dir):
        Store(dataclasses.replace(elsewhere, key=key)).import_(file)


def test_an_altered_file_is_refused(file, elsewhere):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    with refused("0021"):
        Store(elsewhere).import_(file)
    assert Store(elsewhere).runs() == []


@pytest.mark.parametrize("keep", [0, 5000, None])
def test_a_cut_or_missing_file_is_a_usage_error(file, elsewhere, keep):
    file.unlink() if keep is None else file.write_bytes(file.read_bytes()[:keep])
    with refused("0001", elsewhere.state_dir):
        Store(elsewhere).import_(file)


def test_a_target_that_cannot_be_written_is_a_usage_error(store, journal, workspace):
    with refused("0001", workspace.parent):
        store.export(journal.ref, workspace)
