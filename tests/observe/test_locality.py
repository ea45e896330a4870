import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import nb_durable
from nb_durable.locality import is_local_file, where_installed


@pytest.mark.parametrize(
    "path",
    [
        os.__file__,
        nb_durable.__file__,
        os.path.join(sysconfig.get_path("scripts"), "tool.py"),
        "/usr/lib/python3/dist-packages",
        "/another/env/site-packages/library.py",
        "/usr/lib/python{}{}.zip".format(*sys.version_info),
    ],
)
def test_what_is_installed(path):
    assert not is_local_file(path)


@pytest.mark.parametrize(
    "path",
    ["/home/me/site-packages-notes/helper.py", "/home/me/fast.so", os.path.join(sys.base_prefix, "src/app/own.zip")],
)
def test_what_is_the_users_own(path):
    assert is_local_file(path)


def test_a_link_to_an_installed_package_is_installed_where_it_points(tmp_path):
    (package := tmp_path.resolve() / "site-packages" / "library").mkdir(parents=True)
    (tmp_path / "library").symlink_to(package)
    assert where_installed(str(tmp_path / "library")) == str(package)


def test_a_module_beside_a_packages_example_notebook_is_local(tmp_path):
    (examples := tmp_path / "site-packages" / "library" / "examples").mkdir(parents=True)
    code = "from nb_durable.locality import is_local_file as local; print(local('helper.py'), local('../core.py'))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=examples, text=True) == "True False\n"


def test_a_file_named_to_a_local_module_counts_though_the_standard_library_has_that_name(notebook, monkeypatch):
    notebook.write({"a.bin": "1", "wave.py": "import io\ndef load(path):\n    io.FileIO(path).close()"})
    monkeypatch.delitem(sys.modules, "wave", raising=False)
    code = "import wave; wave.load('a.bin')"
    assert f"file:{Path('a.bin').absolute()}" in notebook.step(f"watch.add_source({code!r}); {code}").inputs
