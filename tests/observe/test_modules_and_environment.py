import os
from types import SimpleNamespace

import pytest

from nb_durable.inputs import InputKind
from nb_durable.observe import Observer, narrow_modules
from nb_durable.validity.check import Evidence, Present, first_difference

FILES = {
    "helpers.py": "import json, pkg.a\ndef f():\n    import late\n",
    "late.py": "X = 1\n",
    "pkg/__init__.py": "",
    "pkg/a.py": "from . import b\nfrom .sub.c import K\n",
    "pkg/b.py": "import helpers\n",
    "pkg/sub/c.py": "K = 1\n",
}


def test_a_local_module_counts_with_all_that_it_imports(notebook):
    notebook.write(FILES | {"unused.py": ""})
    seen = notebook.step("watch.add_imports(['helpers', 'json', 'pytest', 'missing'])")
    assert notebook.short(seen.inputs) == {f"module:{name}" for name in FILES}
    notebook.write({"late.py": "# a comment\r\nX = (\r\n  1)\r\n"})
    assert notebook.changed(seen) == set()
    notebook.write({"pkg/sub/c.py": "K = 2\n"})
    assert notebook.changed(seen) == {"module:pkg/sub/c.py"}


def test_a_module_is_judged_by_the_code_that_is_loaded(notebook):
    notebook.write({"late.py": "X = 1\n"})
    notebook.plain("import importlib, late")
    notebook.write({"late.py": "X = 22\n"})
    seen = notebook.step("watch.add_module(late.__file__)")
    assert notebook.changed(seen) == set()
    notebook.plain("importlib.reload(late)")
    assert notebook.changed(seen) == {"module:late.py"}


def test_a_step_that_loads_a_module_depends_on_its_file(notebook):
    notebook.write({"late.py": "X = 1\n"})
    seen = notebook.step("__import__('la' + 'te')")
    assert notebook.changed(seen) == set()
    notebook.write({"late.py": "X = 22\n"})
    assert notebook.changed(seen) == {"module:late.py"}


@pytest.mark.parametrize(
    "code",
    [
        "os.environ['SIZE']",
        "os.getenv('SIZE')",
        "os.environb[b'SIZE']",
        "os.path.expandvars('$SIZE')",
        "dict(os.environ)",
        "os.system('echo $SIZE')",
    ],
)
def test_a_variable_that_was_read_is_an_input_kept_as_a_digest(notebook, monkeypatch, code):
    monkeypatch.setenv("SIZE", "thirteen")
    seen = notebook.step(f"import os; {code}")
    monkeypatch.setenv("JPY_PARENT_PID", "77")
    assert notebook.changed(seen) == set() and "thirteen" not in str(seen.inputs)
    monkeypatch.setenv("SIZE", "12")
    assert notebook.changed(seen) == {"env:SIZE"}


def test_what_a_library_copies_or_the_step_set_is_no_input(notebook, monkeypatch):
    monkeypatch.setenv("SIZE", "1")
    seen = notebook.step(
        "import os, urllib.request as r; r.getproxies_environment(); os.environ['SIZE'] = '2'; os.environ['SIZE']"
    )
    assert "env:SIZE" not in seen.inputs and os.environ["SIZE"] == "2"


@pytest.mark.parametrize(
    "look",
    [
        "os.environ.copy().get('MAP_REGION')",
        "[value for name, value in os.environ.items() if name.startswith(prefix)]",
        "{name.lower(): value for name, value in os.environ.items()}.get('map_region')",
    ],
)
def test_what_a_library_seeks_in_a_copy_of_the_environment_is_an_input(notebook, monkeypatch, look):
    library = {"__name__": "cloud", "__file__": "/site-packages/cloud.py"}
    exec(f"import os\ndef region(prefix=''): return {look}", library)
    notebook.names["region"] = library["region"]
    monkeypatch.setenv("MAP_REGION", "north")
    seen = notebook.step("region('MAP_')")
    monkeypatch.setenv("UNRELATED", "1")
    assert notebook.changed(seen) == set()
    monkeypatch.setenv("MAP_REGION", "south")
    monkeypatch.setenv("CLOUD_ZONE", "b")
    assert notebook.changed(seen) == {"env:MAP_REGION", "env:CLOUD_*"}


def test_a_function_that_a_settings_file_names_is_among_the_parts_used(notebook):
    tools = "def fit(): return 1\ndef draw(): return 2\ndef other(): return 3\n"
    notebook.write({"tools.py": tools, "job.yaml": "target: tools.draw"})
    seen = notebook.step("watch.add_imports(['tools']); open('job.yaml').read()")
    seen.inputs |= narrow_modules(seen.inputs, [], ["tools"], ["fit"])
    notebook.write({"tools.py": tools.replace("3", "4")})
    assert notebook.changed(seen) == set()
    notebook.write({"tools.py": tools.replace("2", "4")})
    assert notebook.changed(seen) == {"module:tools.py"}


def why_it_runs_again(token):
    key = "env:API_TOKEN"
    files = SimpleNamespace(workspace="/work", changed=lambda inputs, seq: [key])
    return str(first_difference(Evidence("code", 0, 1, {key: token}), Present(files, "code")))


def test_a_secret_that_the_first_release_recorded_as_present_is_not_said_to_have_changed(monkeypatch):
    monkeypatch.setenv("API_TOKEN", "first-7f3a9c1e5b2d4f60")
    assert why_it_runs_again("present") == "an earlier release fingerprinted $API_TOKEN in a way since corrected"
    assert why_it_runs_again("0123abcd") == "$API_TOKEN changed"


def test_a_secret_that_was_present_and_is_now_unset_has_changed(monkeypatch):
    monkeypatch.delenv("API_TOKEN", raising=False)
    assert why_it_runs_again("present") == "$API_TOKEN changed"


def test_what_a_library_looked_up_before_the_hooks_were_there_is_an_input(notebook, monkeypatch):
    notebook.observer.close()
    notebook.write({"site-packages/cloud.py": "import os\nREGION = os.environ.get('MAP_REGION')"})
    monkeypatch.syspath_prepend(notebook.root / "site-packages")
    notebook.plain("import cloud")
    notebook.observer = Observer(notebook.names, ignore=[])
    seen = notebook.step("cloud.REGION")
    seen.inputs |= seen.variables.remembered({InputKind.LIBRARY.key("cloud"): "1"})
    assert notebook.changed(seen) == set()
    monkeypatch.setenv("MAP_REGION", "south")
    assert notebook.changed(seen) == {"env:MAP_REGION"}
