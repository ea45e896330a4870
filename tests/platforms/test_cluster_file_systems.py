"""NFS and Lustre as their manuals describe them. The mount table, the errors and the other machine are stand-ins."""

import errno
import fcntl
import json
import os
from pathlib import Path

import pytest
from support.journals import FIRST, refused

from nb_durable.host import mounts
from nb_durable.host.mounts import Sharing
from nb_durable.journal import Store
from nb_durable.settings import Settings

ELSEWHERE = json.dumps({"pid": 77, "started": 1.0, "machine": "another"})


@pytest.fixture
def mount(tmp_path, monkeypatch):
    def mounted(kind, options, point=tmp_path):
        escaped = str(point).replace(" ", "\\040")
        lines = ["/dev/sda / ext4 rw", f"auto {escaped} autofs rw", f"host:/ {escaped} {kind} {options}"]
        table.write_text("".join(f"{line} 0 0\n" for line in lines))
        mounts.sharing.cache_clear()

    monkeypatch.setattr(mounts, "TABLE", table := tmp_path / "mounts")
    yield mounted
    mounts.sharing.cache_clear()


def create(tmp_path):
    (tmp_path / "work").mkdir()
    return Store(Settings(tmp_path / "state")).create(tmp_path / "work", "a.ipynb", {}, FIRST)


def left_by_another_machine(tmp_path):
    with create(tmp_path) as journal:
        ref = journal.ref
    Path(ref.file("lock")).write_text(ELSEWHERE)
    return ref


@pytest.mark.parametrize(
    ("kind", "options", "sharing"),
    [
        ("nfs4", "rw,vers=4.2,local_lock=none", Sharing.WITH_LOCKS),
        ("nfs", "rw,vers=3,nolock,local_lock=all", Sharing.WITHOUT_LOCKS),
        ("lustre", "rw,flock", Sharing.WITH_LOCKS),
        ("lustre", "rw,localflock", Sharing.WITHOUT_LOCKS),
        ("xfs", "rw", Sharing.NONE),
    ],
)
def test_the_mount_says_how_far_a_lock_reaches(mount, kind, options, sharing):
    mount(kind, options, "/my home")
    assert (mounts.sharing("/my home/me"), mounts.sharing("/my homework")) == (sharing, Sharing.NONE)


def test_a_dead_machines_run_is_taken_over_where_locks_reach_it(mount, tmp_path):
    mount("nfs4", "rw")
    with left_by_another_machine(tmp_path).own(wait=0) as journal:
        journal.append({"type": "went on"})
    assert journal.ref.read().records == [FIRST, {"type": "went on"}]


def test_a_local_lock_does_not_take_a_run_from_another_machine(mount, tmp_path):
    mount("lustre", "rw,localflock")
    ref = left_by_another_machine(tmp_path)
    assert ref.owner() == 77
    with refused("0017") as caught:
        ref.own(wait=0)
    assert f"delete {ref.file('lock')}" in str(caught.value)
    os.remove(ref.file("lock"))
    ref.own(wait=0).close()


def test_an_owner_whose_lock_was_given_away_writes_no_more(mount, tmp_path):
    mount("nfs4", "rw")
    with create(tmp_path) as journal:
        (lock := Path(journal.ref.file("lock"))).write_text(ELSEWHERE)
        with refused("0026"):
            journal.append({"type": "late"})
    assert lock.read_text() == ELSEWHERE
    assert journal.ref.read().records == [FIRST]


@pytest.mark.parametrize(("error", "code", "advice"), [("ENOSYS", "0026", "MIRROR"), ("EACCES", "0017", "in use")])
def test_a_lock_that_fails_says_what_to_do(tmp_path, monkeypatch, error, code, advice):
    def flock(descriptor, operation):
        raise OSError(getattr(errno, error), "stand-in")

    ref = left_by_another_machine(tmp_path)
    monkeypatch.setattr(fcntl, "flock", flock)
    with refused(code) as caught:
        ref.own(wait=0)
    assert advice in str(caught.value)
