"""The macOS form of a sync, run here against a stand-in for the call that only that system has."""

import errno
from types import SimpleNamespace

import pytest

from nb_durable.host import posix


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
