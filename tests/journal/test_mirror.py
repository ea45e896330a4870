import contextlib
import dataclasses
import itertools
import os
import random
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import sweeps
from support.disks import UnsyncedDisk
from support.journals import FIRST, eventually, process, refused

from nb_durable.errors import Refusal
from nb_durable.journal import Fate, Store, open_store
from nb_durable.journal.lock import Owner
from nb_durable.journal.mirror import buckets, lease, writer
from nb_durable.settings import Settings

SECRET = "2f1c9d0b7a6e4f83a5c1d2e3f4a5b6c7"
STEP = {"type": "step"}
LARGE = random.Random(0).randbytes(9 << 20)
folder_only = pytest.mark.parametrize("mirror", ["folder"], indirect=True)


class Machine:
    def __init__(self, folder, mirror, **settings):
        self.workspace = folder / "work"
        self.workspace.mkdir(parents=True)
        self.notebook = str(self.workspace / "train.ipynb")
        self.settings = Settings(folder / "state", mirror=mirror.url, **{"key": SECRET, **settings})
        self.store, self.bucket = open_store(self.settings), buckets.open_bucket(self.settings)

    def create(self, **labels):
        return self.store.create(self.workspace, self.notebook, labels, FIRST)

    def latest(self):
        return self.store.runs(self.workspace)[0]

    def objects(self):
        return {name: self.bucket.get(name) for top in ("runs", "data") for name in self.names(top)}

    def names(self, top):
        return [f"{top}/{name}" for name in self.bucket.names(top)]


@pytest.fixture
def machine(tmp_path, mirror):
    numbers = itertools.count()
    return lambda **settings: Machine(tmp_path / f"machine-{next(numbers)}", mirror, **settings)


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(writer, "PATIENCE", 0)
    monkeypatch.setattr(writer, "FOLLOW", 0.05)


def test_a_run_goes_on_in_another_folder_on_another_machine(machine):
    first, second = machine(), machine()
    with first.create(run="nightly") as journal:
        blob = journal.blobs.put([LARGE])
        journal.log("calls", b"one")
        journal.append({**STEP, "blob": blob})
    shutil.rmtree(first.settings.state_dir)
    ref = second.latest()
    assert (ref.id, ref.meta.notebook, ref.meta.labels) == (journal.ref.id, second.notebook, {"run": "nightly"})
    assert ref.last()["blob"] == blob and ref.owner() is None
    with ref.own() as journal:
        assert journal.blobs.get(blob) == LARGE and list(journal.entries("calls")) == [b"one"]
        journal.append(STEP)
    assert {path.name for path in ref.path.iterdir()} == {
        "journal.ndjson",
        "head.json",
        "key",
        "meta.json",
        "lock",
        "blobs",
    }
    assert len(first.latest().read().records) == 3


def test_a_record_is_mirrored_on_return_and_reading_it_changes_nothing(machine):
    first, second = machine(), machine()
    with first.create() as journal:
        journal.append({**STEP, "blob": journal.blobs.put([b"text " * 9000])})
        with second.latest().read() as reader:
            reader.verify()
            assert reader.blobs.get(reader.records[-1]["blob"]) == b"text " * 9000
        assert second.latest().owner() == os.getpid()
    assert not second.settings.state_dir.exists()


@folder_only
def test_a_reader_overtaken_by_the_owner_looks_again(machine):
    with machine().create() as journal:
        journal.append({"type": "x" * 40_000})
        journal.append(STEP)
        listed_early = machine().latest()
        journal.append({"type": "x" * 90_000})
        journal.append(STEP)
    assert listed_early.read().records == journal.records


def test_side_logs_follow_without_a_record(machine, quick):
    with machine().create() as journal:
        journal.log("calls", b"paid")
        other = machine()
        assert eventually(lambda: list(other.latest().read().entries("calls"))) == [b"paid"]


def test_the_mirror_sees_only_ciphertext(machine):
    first = machine()
    with first.create(run="label-in-clear") as journal:
        journal.append({"type": "record-in-clear", "blob": journal.blobs.put([b"value-in-clear"])})
        journal.append({"type": "x" * 50_000})
    key = (journal.ref.path / "key").read_bytes()
    everything = repr(list(first.objects())).encode() + b"".join(first.objects().values())
    assert not [
        text for text in (b"in-clear", b"train.ipynb", b"xxxxxxxx", key, key.hex().encode()) if text in everything
    ]


def test_a_stale_local_copy_gives_way_to_the_mirror(machine):
    first, second = machine(), machine()
    first.create().close()
    listed_early = first.latest()
    with second.latest().own() as journal:
        journal.append(STEP)
    assert first.latest().last() == STEP
    with listed_early.own() as journal:
        assert journal.records == [FIRST, STEP]


def test_calls_made_elsewhere_without_a_record_are_not_lost(machine):
    first, second = machine(), machine()
    first.create().close()
    with second.latest().own() as journal:
        journal.log("calls", b"paid")
    with first.latest().own() as journal:
        assert list(journal.entries("calls")) == [b"paid"]


def test_two_rivals_give_one_owner(machine):
    machine().create().close()
    refs, start = [machine().latest() for _ in range(6)], threading.Barrier(6)

    def contend(ref):
        start.wait()
        try:
            return ref.own(wait=0)
        except Refusal as error:
            return error.problem.code

    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(contend, refs))
    assert results.count("NBD-0017") == 5
    next(result for result in results if result != "NBD-0017").close()


def test_two_machines_that_both_find_no_run_make_one(machine):
    first, second = machine(), machine()
    with first.store.exclusive(first.workspace), second.store.exclusive(second.workspace):
        assert not first.store.runs(first.workspace) and not second.store.runs(second.workspace)
        with first.create(run="key") as journal, refused("0017"):
            second.create(run="key")
    assert [ref.id for ref in second.store.runs()] == [journal.ref.id]
    with second.store.exclusive(second.workspace):
        second.create(run="key").close()


def test_a_dead_owner_on_this_machine_is_taken_over_at_once(machine, monkeypatch):
    first = machine()
    first.create().close()
    with process(first.settings, "journal = store.runs()[0].own(); journal.append({'type': 'step'}); print()") as owner:
        owner.stdout.readline()
        with refused("0017") as caught:
            machine().latest().own(wait=0)
        assert f"process {owner.pid}" in str(caught.value)
    monkeypatch.setattr(lease, "LAPSE", 10_000)
    with machine().latest().own(wait=0) as journal:
        assert journal.records == [FIRST, STEP]


def test_a_silent_owner_is_waited_out_and_can_then_write_no_more(machine, monkeypatch):
    first, second = machine(), machine()
    first.create().close()
    code = """
        journal = store.runs()[0].own()
        print()
        input()
        for write in (lambda: journal.append({"type": "late"}), lambda: journal.log("calls", b"late")):
            try:
                write()
            except Refusal as error:
                print(error.problem.code, isinstance(error, Exception))
        journal.close()
        print()
    """
    with process(first.settings, code) as owner:
        owner.stdout.readline()
        owner.send_signal(signal.SIGSTOP)
        with monkeypatch.context() as patch:
            patch.setattr(lease, "LAPSE", 1.0)
            patch.setattr(Owner, "is_here", lambda _: False)
            second.store.on_wait = (said := []).append
            patch.setattr(lease.time, "time", lambda: 0.0)  # so that the owner was heard from just now
            journal = second.latest().own()
        assert len(said) == 1 and f"process {owner.pid} on another machine" in said[0]
        with journal:
            journal.append(STEP)
            owner.send_signal(signal.SIGCONT)
            print(file=owner.stdin, flush=True)
            assert [owner.stdout.readline() for _ in "abc"] == ["NBD-0017 False\n", "NBD-0017 False\n", "\n"]
            journal.append(STEP)
    with first.latest().own() as journal:
        assert journal.records == [FIRST, STEP, STEP] and not list(journal.entries("calls"))


@folder_only
def test_removing_a_spoilt_local_copy_brings_back_the_mirrored_one(machine):
    first = machine()
    with first.create() as journal:
        journal.append(STEP)
    (journal.ref.path / "key").unlink()
    assert first.latest().fault
    first.latest().remove()
    with first.latest().own() as journal:
        assert journal.records == [FIRST, STEP]


def test_a_live_owner_on_another_machine_is_reported(machine, monkeypatch):
    monkeypatch.setattr(lease, "BEAT", 0.1)
    monkeypatch.setattr(Owner, "is_here", lambda _: False)
    with machine().create() as journal:
        with refused("0017") as caught:
            machine().latest().own(wait=0)
        assert "on another machine" in str(caught.value)
        journal.append(STEP)


def test_a_short_outage_is_waited_for(machine, mirror, monkeypatch):
    monkeypatch.setattr(writer, "FOLLOW", 0.05)
    with machine().create() as journal, ThreadPoolExecutor(1) as pool:
        with mirror.outage():
            appending = pool.submit(journal.append, STEP)
            eventually(lambda: len(journal.records) == 2)
            assert not appending.done()
        appending.result()
        assert machine().latest().last() == STEP


@folder_only
def test_a_large_upload_on_a_poor_link_sends_no_piece_twice(machine, monkeypatch):
    monkeypatch.setattr(writer, "FOLLOW", 0.01)
    tries, sent, put = itertools.count(), [], buckets.FolderBucket.put

    def unreliable(bucket, name, data):
        if next(tries) % 3 == 2:
            raise ConnectionResetError
        put(bucket, name, data)
        sent.append(len(data))

    with machine().create() as journal:
        monkeypatch.setattr(buckets.FolderBucket, "put", unreliable)
        journal.append({**STEP, "blob": (blob := journal.blobs.put([LARGE]))})
    assert sum(sent) < 1.01 * len(LARGE) and machine().latest().read().blobs.get(blob) == LARGE


def test_a_long_outage_stops_the_run_and_loses_nothing(machine, mirror, quick):
    first = machine()
    journal = first.create()
    with mirror.outage():
        journal.log("calls", b"paid")
        blob = journal.blobs.put([LARGE[:50_000]])
        with refused("0026"):
            journal.append({**STEP, "blob": blob})
        with refused("0026"):
            journal.log("calls", b"never made")
        with refused("0026"):
            first.latest()
        journal.close()
    first.latest().own().close()
    with machine().latest().own() as journal:
        assert journal.blobs.get(journal.records[-1]["blob"]) == LARGE[:50_000]
        assert list(journal.entries("calls")) == [b"paid"]


def flipped(data):
    return data[:-1] + bytes([data[-1] ^ 1])


@pytest.mark.parametrize("kind", ["state-", "data/"])
@pytest.mark.parametrize("change", ["flip", "swap"])
def test_an_altered_object_is_refused(machine, kind, change):
    first, second = machine(), machine()
    with first.create() as journal:
        journal.append({**STEP, "blobs": [journal.blobs.put([LARGE[at : at + (5 << 20)]]) for at in (0, 99)]})
    objects = first.objects()
    name, other = next(name for name in objects if kind in name), list(objects)[-1]
    first.bucket.put(name, flipped(objects[name]) if change == "flip" else objects[other])
    assert second.latest().meta.notebook == second.notebook
    with refused("0021"):
        second.latest().own()
    assert not second.latest().path.exists()


def test_a_missing_piece_is_refused(machine):
    first = machine()
    with first.create() as journal:
        journal.append({**STEP, "blob": journal.blobs.put([LARGE[:50_000]])})
    first.bucket.delete(first.names("data"))
    with refused("0020"):
        machine().latest().own()


@folder_only
def test_a_wrong_secret_is_refused_until_a_new_run_is_asked_for(machine):
    machine().create().close()
    other = machine(key="a typo")
    with refused("0021"):
        other.latest()
    with other.create() as journal:
        assert other.latest().id == journal.ref.id


@folder_only
def test_a_mirror_needs_a_secret(machine):
    with refused("0024"):
        machine(key=None).create()


def test_a_folder_on_a_drive_that_is_not_mounted_is_no_empty_mirror(settings, workspace, tmp_path):
    with refused("0026", tmp_path):
        open_store(dataclasses.replace(settings, mirror=str(tmp_path / "drive" / "runs"), key=SECRET)).runs(workspace)


def test_a_url_that_names_no_store_is_a_usage_error(settings):
    with refused("0001"):
        open_store(dataclasses.replace(settings, mirror="nonsense://runs", key=SECRET)).runs()


@folder_only
def test_a_store_that_ignores_conditional_writes_is_refused(machine, monkeypatch):
    monkeypatch.setattr(buckets.FolderBucket, "create", lambda bucket, name, data: bucket.put(name, data) or True)
    first = machine()
    with refused("0026") as caught:
        first.create()
    assert "conditional writes" in str(caught.value) and not first.store.runs()


def test_a_refusal_by_the_caller_leaves_the_mirror_as_it_was(machine):
    first, second = machine(), machine()
    first.create().close()
    before = first.objects()
    with pytest.raises(ZeroDivisionError):
        second.latest().own(accept=lambda reader: 1 / 0)
    assert first.objects() == before and not second.settings.state_dir.exists()


def test_a_completed_key_is_known_on_every_machine(machine):
    first, second = machine(), machine()
    first.store.complete_key(first.workspace, first.notebook, "monday", "the-run")
    assert second.store.completed_key(second.workspace, second.notebook, "monday") == "the-run"
    assert second.store.completed_key(second.workspace, second.notebook, "tuesday") is None


@folder_only
def test_a_namesake_in_another_folder_of_one_machine_is_another_notebook(machine, workspace):
    first = machine()
    first.create().close()
    first.store.complete_key(first.workspace, first.notebook, "monday", "the-run")
    assert first.store.runs(workspace) == []
    assert first.store.completed_key(workspace, str(workspace / "train.ipynb"), "monday") is None


@folder_only
def test_a_run_found_by_id_comes_to_the_folder_that_has_its_notebook(machine, monkeypatch):
    first, second = machine(), machine()
    journal = first.create()
    journal.close()
    monkeypatch.chdir(second.workspace)
    assert second.store.find(journal.ref.id[:6]).meta.workspace == first.workspace
    (second.workspace / "train.ipynb").touch()
    assert second.store.find(journal.ref.id[:6]).meta.notebook == second.notebook


@folder_only
def test_a_run_from_before_the_mirror_was_set_is_mirrored_when_it_is_next_owned(machine):
    first = machine()
    Store(Settings(first.settings.state_dir)).create(first.workspace, first.notebook, {}, FIRST).close()
    first.latest().own().close()
    assert machine().latest().last() == FIRST


def test_retention_and_compaction_give_space_back_on_the_mirror(machine):
    first = machine(keep_runs=0)
    with first.create() as journal:
        for size in range(1, 4):
            live = journal.blobs.put([LARGE[size : size + 500_000]])
            journal.append({**STEP, "blob": live})
            journal.compact([live])
        assert not first.store.prune(lambda ref: Fate.OTHER)
    assert 500_000 < sum(map(len, first.objects().values())) < 510_000
    assert len(first.store.prune(lambda ref: Fate.OTHER)) == 1
    assert not first.objects() and not first.store.runs()


@folder_only
def test_many_records_leave_few_objects_and_are_uploaded_only_a_few_times(machine, monkeypatch):
    first, sent, put = machine(), [], buckets.FolderBucket.put
    monkeypatch.setattr(buckets.FolderBucket, "put", lambda *args: sent.append(len(args[2])) or put(*args))
    with first.create() as journal:
        blobs = [LARGE[at : at + 100_000] for at in range(100)]
        for blob in blobs:
            journal.append({**STEP, "blob": journal.blobs.put([blob]), "text": "x" * 1000})
    assert len(first.objects()) < 15 and sum(sent) < 6 * journal.ref.size()
    with machine().latest().own() as journal:
        assert [journal.blobs.get(record["blob"]) for record in journal.records[1:]] == blobs


@folder_only
@pytest.mark.parametrize("lands", [False, True], ids=["lost", "landed-unanswered"])
@pytest.mark.slow
def test_a_machine_lost_at_any_request_leaves_all_that_it_acknowledged(mirror, monkeypatch, quick, lands):
    """The scripted run of the sweeps, with the network cut for good at each change to the mirror in turn."""
    monkeypatch.setattr(writer, "FOLLOW", 1000)
    monkeypatch.setattr("nb_durable.journal.mirror.snapshot._TAIL_SIZE", 300)
    monkeypatch.setattr(buckets, "Disk", UnsyncedDisk)

    def cut_at(hook, real):
        def call(*args):
            if lands and not hook.failed:
                result = real(*args)
                hook()
                return result
            hook()
            return real(*args)

        return call

    for number in itertools.count():
        hook = sweeps.failing(number, 0, for_good=True)
        with sweeps.miniature(), sweeps.scratch() as folder:
            shared = {"mirror": str(folder / "mirror"), "key": SECRET}
            script = sweeps.Script(sweeps.store_in(folder / "lost", **shared), number)
            with monkeypatch.context() as patch, contextlib.suppress(Refusal):
                for name in ("put", "create", "delete"):
                    patch.setattr(buckets.FolderBucket, name, cut_at(hook, getattr(buckets.FolderBucket, name)))
                script.run()
            script.check(sweeps.store_in(folder / "fresh", **shared), script.durable)
        if not hook.failed:
            break
    assert number > 30
