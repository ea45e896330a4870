"""The macOS and Windows forms, run here against stand-ins for the few calls that only those systems have."""

import errno
import fcntl
import os
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import sweeps
from support.journals import refused

from nb_durable import host
from nb_durable.host import posix
from nb_durable.journal import Fate, disk


@pytest.mark.parametrize(("error", "falls_back"), [(None, False), (errno.ENOTSUP, True), (errno.EIO, False)])
def test_macos_flushes_the_drives_cache_where_the_volume_can(monkeypatch, error, falls_back):
    calls = []

    def control(fd, command):
        calls.append(command)
        if error:
            raise OSError(error, "stand-in")

    monkeypatch.setattr(posix, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(posix, "fcntl", SimpleNamespace(F_FULLFSYNC="full", fcntl=control))
    monkeypatch.setattr(posix, "os", SimpleNamespace(fsync=lambda fd: calls.append("plain")))
    try:
        posix.sync(3)
    except OSError as raised:
        assert raised.errno == errno.EIO
    else:
        assert error != errno.EIO
    assert calls == ["full"] + ["plain"] * falls_back


def test_a_run_works_through_the_windows_form(monkeypatch, tmp_path):
    def locking(fd, mode, size):
        try:
            fcntl.flock(fd, mode)
        except BlockingIOError:
            raise PermissionError from None

    with monkeypatch.context() as patch:
        msvcrt = SimpleNamespace(LK_NBLCK=fcntl.LOCK_EX | fcntl.LOCK_NB, LK_UNLCK=fcntl.LOCK_UN, locking=locking)
        patch.setitem(sys.modules, "msvcrt", msvcrt)
        patch.setattr(sys, "platform", "win32")
        windows = SimpleNamespace(**runpy.run_path(str(Path(posix.__file__).with_name("windows.py"))))
    monkeypatch.setattr(os, "O_BINARY", 0, raising=False)
    for module in (host, disk):
        monkeypatch.setattr(module, "files", windows)
    store = sweeps.store_in(tmp_path, disk.Disk(), keep_runs=0)
    with sweeps.miniature():
        script = sweeps.Script(store, 1).run()
    script.check(store, script.durable)
    with store.runs()[0].own(), refused("0017"):
        store.runs()[0].own(wait=0)
    assert store.prune(lambda ref: Fate.OTHER) and not store.runs()
