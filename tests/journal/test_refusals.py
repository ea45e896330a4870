import dataclasses
import json
import os
import shutil
import stat
import uuid

import pytest
from support.disks import contents
from support.journals import FIRST, refused

from nb_durable.journal import Store
from nb_durable.journal.chain import MAX_RECORD
from nb_durable.journal.signed import FORMAT

RECORDS = [FIRST, *({"type": "step", "number": number} for number in range(3))]


@pytest.fixture
def run(journal):
    journal.blobs.put([os.urandom(50_000)])
    journal.log("calls", b"paid")
    for record in RECORDS[1:]:
        journal.append(record)
    journal.close()
    return journal.ref.path


def edit(name, change):
    def apply(run):
        (path,) = run.glob(name)
        path.write_bytes(change(path.read_bytes()))

    return apply


def lines(change):
    return edit("journal.ndjson", lambda data: b"".join(change(data.splitlines(keepends=True))))


def delete(name):
    return lambda run: next(run.glob(name)).unlink()


def replace_with(name, make):
    def apply(run):
        (path,) = run.glob(name)
        make(path, path.rename(run.parents[3] / "moved"))

    return apply


def cut_with_its_last_line_as_head(run):
    lines(lambda them: them[:2])(run)
    (run / "head.json").write_bytes((run / "journal.ndjson").read_bytes().splitlines()[-1])


TAMPERING = {
    "a middle line is not JSON": ("0020", lines(lambda them: [them[0], b"{oops\n", *them[2:]])),
    "a line is edited": ("0021", edit("journal.ndjson", lambda data: data.replace(b'"number":1', b'"number":7'))),
    "the last line is edited": (
        "0021",
        edit("journal.ndjson", lambda data: data.replace(b'"number":2', b'"number":7')),
    ),
    "lines are swapped": ("0021", lines(lambda them: [them[0], them[2], them[1], them[3]])),
    "a middle line is gone": ("0021", lines(lambda them: [them[0], *them[2:]])),
    "a line is added": ("0021", lines(lambda them: [*them, b'{"type": "step"}\n'])),
    "a line nests without end": ("0020", lines(lambda them: [b"[" * 200_000 + b"\n", *them])),
    "two lines are cut": ("0022", lines(lambda them: them[:-2])),
    "the journal is emptied": ("0022", lines(lambda them: [])),
    "a last line poses as the head": ("0022", cut_with_its_last_line_as_head),
    "the journal is gone": ("0020", delete("journal.ndjson")),
    "the head is gone": ("0022", delete("head.json")),
    "the head is edited": ("0022", edit("head.json", lambda data: data.replace(b'"seq":3', b'"seq":2'))),
    "the head is not JSON": ("0022", edit("head.json", lambda data: data[:40])),
    "the key is gone": ("0024", delete("key")),
    "the key is another": ("0021", edit("key", lambda data: os.urandom(32))),
    "the key is padded": ("0021", edit("key", lambda data: data + b"\0")),
    "meta is gone": ("0020", delete("meta.json")),
    "meta names another notebook": ("0021", edit("meta.json", lambda data: data.replace(b"a.ipynb", b"b.ipynb"))),
    "the side log is edited": ("0021", edit("blobs/*.log", lambda data: data[:-1] + bytes([data[-1] ^ 1]))),
    "the side log is cut": ("0020", edit("blobs/*.log", lambda data: data[:-1])),
    "a pack is cut": ("0020", edit("blobs/*.pack", lambda data: data[:-1])),
    "the last line is null": ("0021", edit("journal.ndjson", lambda data: data + b"null\n")),
    "a pack is gone": ("0020", delete("blobs/*.pack")),
    "a newer format": ("0027", lines(lambda them: [*them, b'{"v":%d,"anything":[]}\n' % (FORMAT + 1)])),
    "a newer meta": (
        "0027",
        edit("meta.json", lambda data: data.replace(b'"v":%d' % FORMAT, b'"v":%d' % (FORMAT + 1))),
    ),
    "the journal is a FIFO": ("0020", replace_with("journal.ndjson", lambda path, _: os.mkfifo(path))),
    **{
        f"{name} is a symlink": ("0020", replace_with(name, lambda path, moved: path.symlink_to(moved)))
        for name in ("journal.ndjson", "head.json", "key", "meta.json", "blobs", "blobs/*.log", "blobs/*.pack")
    },
}


@pytest.mark.parametrize("case", TAMPERING)
def test_tampering_is_refused_and_changes_no_byte(case, run, store, workspace):
    code, tamper = TAMPERING[case]
    tamper(run)
    (ref,) = store.runs(workspace)
    assert ref.meta.notebook == "a.ipynb"
    for attempt in (ref.read, ref.own):
        with refused(code, run) as caught:
            attempt()
    assert "--new" in str(caught.value)
    store.create(workspace, "a.ipynb", {}, FIRST).close()


def test_an_edited_chunk_is_refused_before_the_run_is_touched(run, store):
    edit("blobs/*.pack", lambda data: data[:50] + bytes(8) + data[58:])(run)
    with refused("0021", run):
        store.runs()[0].own()


@pytest.mark.parametrize(
    ("damage", "notes"),
    [
        (edit("journal.ndjson", lambda data: data + b'{"v":1,"se'), ["dropped"]),
        (edit("journal.ndjson", lambda data: data[:-30]), ["dropped", "restored"]),
        (lines(lambda them: them[:-1]), ["restored"]),
        (edit("journal.ndjson", lambda data: data[:-1]), []),
        (edit("blobs/*.log", lambda data: data + data[:70]), ["side log"]),
        (delete("lock"), []),
    ],
)
def test_what_a_crash_leaves_is_read_as_it_is_and_repaired_by_the_owner(damage, notes, run, store):
    whole = contents(run)
    damage(run)
    damaged = contents(run)
    with store.runs()[0].read() as reader:
        assert reader.records == RECORDS and contents(run) == damaged
    with store.runs()[0].own() as journal:
        assert journal.records == RECORDS
        assert all(word in note for word, note in zip(notes, journal.notes, strict=True))
    assert contents(run) == whole


def test_an_older_head_is_a_rollback(run, store):
    old = (run / "head.json").read_bytes()
    with store.runs()[0].own() as journal:
        journal.append(FIRST)
    (run / "head.json").write_bytes(old)
    with refused("0022", run):
        store.runs()[0].own()


def test_a_refusal_by_the_caller_comes_before_any_repair(run, store):
    lines(lambda them: them[:-1])(run)
    (run / "lock").unlink()
    before = contents(run)
    with pytest.raises(ZeroDivisionError):
        store.runs()[0].own(accept=lambda reader: 1 / 0)
    assert contents(run) == before


def test_a_run_copied_under_another_id_or_workspace_fails_authentication(run, store):
    shutil.copytree(run, run.with_name(str(uuid.uuid4())))
    shutil.copytree(run, run.parent.with_name("0" * 16) / (other := run.name))
    shutil.rmtree(run)
    assert [ref.fault.problem.code for ref in store.runs()] == ["NBD-0021"] * 2
    with refused("0021"):
        store.find(other).last()


def test_another_users_run_is_not_loaded(run, store, monkeypatch):
    if os.geteuid() == 0:
        os.chown(run, 4242, 4242)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: 4242)
    with refused("0028"):
        store.runs()[0].read()


@pytest.mark.parametrize("linked", [False, True])
def test_the_state_dir_may_not_lie_in_the_workspace(settings, workspace, tmp_path, linked):
    (tmp_path / "link").symlink_to(workspace)
    inside = dataclasses.replace(settings, state_dir=(tmp_path / "link" if linked else workspace) / "deep" / "state")
    with refused("0025", workspace):
        Store(inside).create(workspace, "a.ipynb", {}, FIRST)
    Store(dataclasses.replace(inside, state_dir_is_default=True)).create(workspace, "a.ipynb", {}, FIRST).close()
    with refused("0025", workspace):
        Store(inside).runs(workspace)[0].own()


@pytest.mark.parametrize("level", [0, 1, 2])
def test_a_folder_that_is_a_symlink_into_the_workspace_is_refused(run, store, workspace, level):
    folder = [run, *run.parents][level]
    folder.symlink_to(folder.rename(workspace / "planted"))
    with refused("0025", workspace):
        store.runs(workspace)[0].own()


def test_an_unwritable_state_dir_stops_the_run(settings, store, workspace):
    settings.state_dir.write_text("a file")
    assert store.runs(workspace) == [] and store.completed_key(workspace, "a.ipynb", "key") is None
    with refused("0026") as caught:
        store.create(workspace, "a.ipynb", {}, FIRST)
    assert not isinstance(caught.value, Exception)


def test_a_state_dir_deleted_under_a_live_run_stops_it(journal, settings):
    shutil.rmtree(settings.state_dir)
    with refused("0026"):
        journal.append(FIRST)
    with refused("0026"):
        journal.log("calls", b"")


def test_a_record_over_the_limit_is_refused_and_the_run_goes_on(journal):
    with refused("0026"):
        journal.append({"type": "x" * MAX_RECORD})
    journal.append({"type": "odd text", "text": "\u2028\n\ud800é"})
    assert journal.ref.read().records == journal.records and len(journal.records) == 2


def test_the_folder_is_private_and_has_only_its_own_names(run, settings):
    assert {path.name for path in run.iterdir()} == {"journal.ndjson", "head.json", "key", "meta.json", "lock", "blobs"}
    for path in [settings.state_dir, *settings.state_dir.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)
    assert [json.loads(line)["seq"] for line in (run / "journal.ndjson").read_text().splitlines()] == [0, 1, 2, 3]


def test_any_unique_prefix_names_a_run(store, workspace):
    for _ in range(17):
        store.create(workspace, "a.ipynb", {}, FIRST).close()
    ids = [ref.id for ref in store.runs()]
    assert store.find(ids[0][:12].upper()).id == ids[0]
    with refused("0003"):
        store.find(max((run_id[0] for run_id in ids), key=[run_id[0] for run_id in ids].count))
    for nothing in ("", "zz", "../runs"):
        with refused("0002"):
            store.find(nothing)
