import os
import shutil
import subprocess
from dataclasses import replace

import pytest

from nb_durable.errors import DurableError
from nb_durable.observe import sandboxed
from nb_durable.settings import Settings


@pytest.fixture
def settings(notebook):
    notebook.write({"../home/state/key": "the key"})
    return Settings(notebook.root.parent / "home" / "state")


@pytest.fixture
def working(settings):
    if sandboxed(["true"], settings) == ["true"]:
        pytest.skip("bubblewrap does not work here")
    return settings


@pytest.mark.parametrize("script", ["cat $S/key", "echo x > $S/key", "rm $S/key", "mv ../home ../moved"])
def test_a_sandboxed_command_cannot_use_the_state_dir(working, script):
    done = subprocess.run(sandboxed(["sh", "-c", f"S={working.state_dir}; {script}"], working), capture_output=True)
    assert done.returncode and not done.stdout
    assert (working.state_dir / "key").read_text() == "the key"


def test_a_sandboxed_command_uses_the_workspace_and_is_known_as_sandboxed(notebook, working, monkeypatch):
    monkeypatch.setenv("NB_DURABLE_KEY", "secret")
    notebook.names["argv"] = sandboxed(["sh", "-c", "echo key=$NB_DURABLE_KEY > out"], working)
    seen = notebook.step("import subprocess; subprocess.run(argv, check=True)")
    assert (notebook.root / "out").read_text() == "key=\n"
    assert [(command.sandboxed, command.text[:5]) for command in seen.commands] == [(True, "sh -c")]
    assert notebook.short(seen.wrote) == {"out"}


def test_without_bubblewrap_only_strict_refuses(settings, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert sandboxed(["ls"], settings) == sandboxed(["ls"], replace(settings, sandbox="off")) == ["ls"]
    with pytest.raises(DurableError, match=r"NBD-0028.*not installed"):
        sandboxed(["ls"], replace(settings, sandbox="strict"))
    with pytest.raises(DurableError, match="list of words"):
        sandboxed("ls -l", settings)


def test_once_it_has_worked_a_sandbox_that_fails_is_an_error(notebook, working, monkeypatch):
    os.symlink(shutil.which("false"), "bwrap")
    monkeypatch.setenv("PATH", str(notebook.root))
    with pytest.raises(DurableError, match="cannot start"):
        sandboxed(["ls"], working)
