import compileall
import tempfile
from pathlib import Path

import pytest
from support.forking import stop_parents
from support.lab import LOAD, WINDOWS, Kernel, Lab

from nb_durable.secrets import keyring


def pytest_addoption(parser):
    parser.addoption("--real-kernels", action="store_true", help="start each kernel from nothing, as Jupyter does")


def pytest_configure(config):
    pytest.register_assert_rewrite("support.cases")
    Kernel.forked = not (config.getoption("--real-kernels") or WINDOWS)
    # The labs' processes write no bytecode, so each would compile the whole package again.
    compileall.compile_dir(config.rootpath / "src", quiet=2)


def pytest_unconfigure():
    stop_parents()


@pytest.fixture(autouse=True)
def own_keyring(monkeypatch):
    """A test that joins a run in this process must not leave that run's keyring to the next."""
    monkeypatch.setattr(keyring, "_joined", keyring.Keyring(keyring.keyring()._digest))


@pytest.fixture
def lab():
    # pytest's own folders are too long for the path of a Unix socket.
    with tempfile.TemporaryDirectory(prefix="lab", ignore_cleanup_errors=True) as root:
        made = Lab(Path(root).resolve())
        yield made
        made.close()


@pytest.fixture
def kernel(lab):
    """The lab's first kernel, with the extension loaded."""
    started = lab.kernel()
    assert not started.execute(LOAD, "load").error
    return started
