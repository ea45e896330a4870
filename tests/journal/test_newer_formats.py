"""What this release does with a later one's runs, and what it leaves for an earlier one."""

import dataclasses
import zipfile

import pytest

from nb_durable.errors import DurableError
from nb_durable.journal import open_store, signed


@pytest.fixture
def machine(settings, tmp_path):
    shared = dataclasses.replace(settings, mirror=str(tmp_path / "mirror"), key="a secret for this test")
    return lambda name: open_store(dataclasses.replace(shared, state_dir=tmp_path / name))


def test_a_later_format_on_a_mirror_stops_only_its_own_run(machine, workspace, monkeypatch):
    machine("first").create(workspace, "a.ipynb", {}, {"type": "created"}).close()
    with monkeypatch.context() as later:
        later.setattr(signed, "FORMAT", signed.FORMAT + 1)
        machine("later").create(workspace, "b.ipynb", {}, {"type": "created"}).close()
    runs = {ref.meta.notebook: ref for ref in machine("fresh").runs(workspace)}
    runs["a.ipynb"].own().close()
    with pytest.raises(DurableError, match="NBD-0027"):
        runs["b.ipynb"].own()


def test_reading_a_run_that_the_mirror_has_spoilt_names_that_fault(machine, workspace, tmp_path):
    with machine("first").create(workspace, "a.ipynb", {}, {"type": "created"}) as journal:
        run_id = journal.ref.id
    for state in (tmp_path / "mirror").glob("runs/*/state-*"):
        state.write_bytes(state.read_bytes()[:-1])
    with pytest.raises(DurableError, match="NBD-0021"):
        machine("fresh").find(run_id).read()


def test_an_export_declares_the_format_of_its_lines(machine, workspace, tmp_path):
    store = machine("first")
    store.create(workspace, "a.ipynb", {}, {"type": "created"}).close()
    store.export(store.runs()[0], tmp_path / "run.zip")
    with zipfile.ZipFile(tmp_path / "run.zip") as archive:
        assert archive.read("snapshot").startswith(b"NBD" + bytes([signed.FORMAT]))
