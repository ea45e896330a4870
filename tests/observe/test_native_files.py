"""Files that no hook sees: native code's and child processes'."""

import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from nb_durable.errors import DurableError, Problem
from nb_durable.host import notifications
from nb_durable.observe import file_version, same_version
from nb_durable.observe.native import monitor

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of reads")

LIBRARY = """
import ctypes, os, pathlib, subprocess, sys
libc = ctypes.CDLL(None)
libc.opendir.restype = libc.mmap.restype = ctypes.c_void_p
def read(path):
    descriptor = libc.open(os.fsencode(path), os.O_RDONLY)
    libc.read(descriptor, ctypes.create_string_buffer(9), 9), libc.close(descriptor)
def write(path):
    descriptor = libc.open(os.fsencode(path), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    libc.write(descriptor, b"new", 3), libc.close(descriptor)
def list_folder(path):
    folder = ctypes.c_void_p(libc.opendir(os.fsencode(path)))
    libc.readdir(folder), libc.closedir(folder)
"""
HIDDEN = "bytes([100, 47, 97]).decode()"  # "d/a", which nothing names


@pytest.fixture(autouse=True)
def workspace(notebook):
    notebook.write({"d/a": "1", "d/b": "2", "map.shp": "3", "map.dbf": "4", "../far/x.nc": "5", "../far/y.nc": "6"})
    notebook.plain(LIBRARY)
    time.sleep(0.02)  # a survey goes by the files' times, which are coarse


@pytest.fixture
def no_witness(monkeypatch):
    """As in a container that forbids fanotify."""
    monkeypatch.setattr(notifications._Witness, "add", lambda self, folder: None)


@pytest.fixture(params=["witness", "no witness"])
def either(request):
    if request.param == "no witness":
        request.getfixturevalue("no_witness")


@pytest.fixture
def witness():
    if (descriptor := ctypes.CDLL(None).fanotify_init(0xC00, 0)) < 0:
        pytest.skip("fanotify is forbidden here")
    os.close(descriptor)


@pytest.fixture
def stranger(notebook):
    """Has a shell that is no child of this process carry out a line."""
    (orders, to_shell), (answers, to_us) = os.pipe(), os.pipe()
    loop = f'(while read -r line; do eval "$line"; echo; done < /dev/fd/{orders}) &'
    subprocess.run(loop, shell=True, pass_fds=[orders], stdout=to_us, check=True)

    def order(line):
        os.write(to_shell, line.encode() + b"\n")
        os.read(answers, 1)

    notebook.names["stranger"] = order
    order(":")
    yield order
    for descriptor in (orders, to_shell, answers, to_us):
        os.close(descriptor)


def step(notebook, code, *variables, **options):
    return notebook.step(f"watch.add_source({code!r}); watch.add_values([{', '.join(variables)}])\n{code}", **options)


def files(notebook, seen):
    return notebook.short(seen.inputs), notebook.short(seen.wrote)


def test_a_native_read_is_an_input_although_nothing_names_the_file(notebook, either):
    seen = step(notebook, f"read({HIDDEN})")
    assert files(notebook, seen) == ({"file:d/a"}, set())
    notebook.write({"d/a": "9"})
    assert notebook.changed(seen)


@pytest.mark.parametrize(
    ("before", "code"),
    [
        ("v = '../far'", "read(v + '/x.nc')"),
        ("v = {'paths': [pathlib.Path('../far').resolve()]}", "read(v['paths'][0] / 'x.nc')"),
        ("v = 0", "for n in 'x': read(f'../far/{n}.nc')"),
        ("def v(n): read(f'../far/{n}.nc')", "v('x')"),
        ("v = 0", "read(pathlib.Path.cwd().parent / 'far' / 'x.nc')"),
        ("v = 0", "read(os.environ['FAR_AWAY'] + '/x.nc')"),
    ],
)
def test_a_folder_outside_the_workspace_is_watched_once_the_code_names_it(notebook, monkeypatch, before, code):
    monkeypatch.setenv("FAR_AWAY", os.path.abspath("../far"))
    notebook.plain(before)
    seen = step(notebook, code, "v")
    assert [key for key in seen.inputs if key.startswith("file:")] == [f"file:{os.path.abspath('../far/x.nc')}"]


@pytest.mark.parametrize(("target", "other", "path"), [("../far", "d", "link/x.nc"), ("../far/x.nc", "d/a", "link")])
def test_a_file_behind_a_symlink_changes_when_the_link_does(notebook, target, other, path):
    os.symlink(target, "link")
    seen = notebook.step(f"read({path!r})")
    assert (notebook.short(seen.inputs), notebook.changed(seen)) == ({f"file:{path}"}, set())
    os.remove("link")
    os.symlink(other, "link")
    assert notebook.changed(seen)


def test_a_folder_that_was_renamed_is_known_by_its_new_name(notebook):
    notebook.step("pass")
    os.rename("d", "e")
    assert notebook.short(notebook.step("read('e/a')").inputs) == {"file:e/a"}


def test_native_writes_are_outputs_also_in_folders_made_meanwhile(notebook, either):
    seen = step(notebook, "libc.mkdir(b'o', 0o700); libc.mkdir(b'o/p', 0o700); write('o/p/f'); read('o/p/f')")
    assert files(notebook, seen) == (set(), {"o", "o/p", "o/p/f"})


def test_reading_back_what_it_overwrote_is_no_input(notebook, either):
    assert files(notebook, step(notebook, "write('d/a'); read('d/a')")) == (set(), {"d/a"})


@pytest.mark.parametrize("overwrite", ["write('map.shp')", "open('map.shp', 'w').close()"])
def test_a_file_read_natively_and_then_overwritten_has_both_versions(notebook, witness, overwrite):
    before = file_version(path := os.path.abspath("map.shp"))
    seen = step(notebook, f"read('map.shp'); {overwrite}")
    assert same_version(seen.inputs[f"file:{path}"], before)
    assert same_version(seen.wrote[path], file_version(path))


@pytest.mark.parametrize("name", ["run.log", "notes.md"])
def test_a_log_or_a_text_that_is_only_read_is_an_input(notebook, either, name):
    notebook.write({f"d/{name}": "1"})
    assert files(notebook, step(notebook, f"read('D/{name.upper()}'.lower())")) == ({f"file:d/{name}"}, set())


def test_a_computed_name_that_was_not_there_is_a_change_once_it_is(notebook):
    found, missed = (step(notebook, f"for n in {names}: read(f'{{n}}.shp')") for names in (["map"], ["new"]))
    notebook.write({"new.shp": "1"})
    assert (notebook.changed(found), notebook.changed(missed)) == (set(), {"folder:*.shp"})


def test_a_librarys_own_look_for_a_file_counts(notebook):
    library = {"__name__": "loader", "__file__": "/site-packages/loader.py"}
    exec("import os\ndef load(): os.path.exists('loader.ini'), os.path.exists('d/a')", library)
    notebook.names["load"] = library["load"]
    seen = notebook.step("load()")
    notebook.write({"loader.ini": "", "d/a": "9"})
    assert notebook.changed(seen) == {"exists:loader.ini"}


def test_a_native_listing_is_an_input(notebook, either):
    seen = step(notebook, "list_folder('d')")
    assert not notebook.changed(seen)
    notebook.write({"d/c": ""})
    assert notebook.changed(seen) == {"folder:d"}


def test_a_native_listing_of_the_workspace_counts_for_the_kinds_of_file_that_were_read(notebook):
    seen = notebook.step("list_folder('.'); read('map.shp')")
    notebook.write({"notes.txt": ""})
    assert not notebook.changed(seen)
    notebook.write({"more.shp": ""})
    assert notebook.changed(seen) == {"folder:*.shp"}


def test_a_file_that_native_code_did_not_find_is_an_input(notebook):
    notebook.plain("year = 2026")
    seen = step(notebook, "read(f'd/{year}.nc')")
    notebook.write({"d/2027.nc": ""})
    assert not notebook.changed(seen)
    notebook.write({"d/2026.nc": ""})
    assert notebook.changed(seen) == {"exists:d/2026.nc"}


def test_reading_through_an_older_descriptor_is_seen(notebook):
    notebook.plain("held = libc.open(b'd/a', os.O_RDONLY)")
    seen = notebook.step("libc.read(held, ctypes.create_string_buffer(1), 1)")
    os.close(notebook.names["held"])
    assert notebook.short(seen.inputs) == {"file:d/a"}


def test_a_mapped_file_counts_for_code_that_reaches_a_native_object(notebook):
    notebook.plain("import mmap\nwith open('d/a', 'r+') as f: held = mmap.mmap(f.fileno(), 0)")
    with notebook.names["held"]:
        assert not notebook.step("pass").inputs
        assert "file:d/a" in notebook.short(notebook.step("watch.add_handles([held]); held[0]").inputs)


def test_each_call_has_the_files_that_it_read(notebook, either):
    notebook.names.update(call=lambda: notebook.observer.call(notebook.digest), found=[])
    notebook.step("for name in 'aba':\n with call() as inner: read('d/' + name); found.append(inner.peek().inputs)")
    assert list(map(notebook.short, notebook.names["found"])) == [{"file:d/a"}, {"file:d/b"}, {"file:d/a"}]


def test_a_plain_cells_native_read_of_a_steps_file_is_seen(notebook):
    seen = notebook.step("read('d/a'); read('d/b')", only={os.path.abspath("d/a")}, digest=None)
    assert notebook.short(seen.inputs) == {"file:d/a"}


def test_a_native_read_that_would_have_been_refused_is_refused_afterwards(notebook):
    def refuse(path):
        raise DurableError(Problem.NOT_ALLOWED, path)

    with pytest.raises(DurableError, match="d/a"):
        notebook.step("read('d/a')", on_read=refuse)


def test_a_log_that_was_open_already_is_no_output(notebook, either):
    with open("d/b", "a", buffering=1) as notebook.names["log"]:
        assert files(notebook, notebook.step("print(1, file=log)")) == (set(), set())


def test_a_strangers_reads_and_writes_are_nothing_to_the_step(notebook, witness, stranger, monkeypatch):
    def no_children(*args):  # other tests leave idle ones
        raise ChildProcessError

    monkeypatch.setattr(os, "waitid", no_children)
    seen = step(notebook, "'d', stranger('cat d/a > d/c; echo 9 > d/b')")
    assert files(notebook, seen) == (set(), set())


@pytest.mark.parametrize("edit", ["echo 9 > d/a", "echo 9 > t; mv t d/a"])
@pytest.mark.parametrize("use", ["read('d/a')", "open('d/a').read()", "os.system('cat d/$(echo a) | sh -n')"])
def test_an_edit_to_a_file_that_the_step_has_read_is_never_its_own(notebook, either, stranger, use, edit):
    seen = step(notebook, f"{use}; stranger({edit!r})")
    assert not seen.wrote and "file:d/a" in notebook.changed(seen)


def test_an_edit_to_a_running_commands_input_is_not_its_work(notebook, stranger):
    notebook.write({"job.sh": "cat d/$1; read go"})
    seen = notebook.step(
        "with subprocess.Popen(['sh', 'job.sh', 'a'], stdin=-1, stdout=-1) as job:\n"
        "    job.stdout.read(1); stranger('echo 9 > d/a')"
    )
    assert (seen.wrote, notebook.changed(seen)) == ({}, {"file:d/a"})


def test_with_no_witness_a_change_to_an_unnamed_file_only_has_to_leave_it_there(notebook, no_witness):
    assert files(notebook, step(notebook, f"write({HIDDEN})")) == ({"exists:d/a"}, set())


def test_an_autosave_is_nothing_to_the_step(notebook, no_witness, stranger):
    notebook.write({"n.ipynb": "", "util.py": ""})
    line = "for f in n.ipynb util.py; do cp $f .~$f; echo 1 > $f; rm .~$f; done"
    assert files(notebook, notebook.step(f"stranger({line!r})")) == (set(), set())


def test_after_a_full_queue_all_that_was_watched_counts_as_read(notebook, monkeypatch):
    monkeypatch.setattr(monitor.FolderMonitor, "listen", lambda self: None)
    most = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    seen = step(notebook, f"for _ in range({most}): read('d/b')\nread({HIDDEN}); write('late.bin')")
    assert "file:d/a" in notebook.short(seen.inputs) and notebook.short(seen.wrote) == {"late.bin"}
    assert notebook.short(notebook.step("read('d/b')").inputs) == {"file:d/b"}


def test_a_huge_workspace_is_watched_nearest_first_and_where_the_code_points(notebook, monkeypatch):
    monkeypatch.setattr(monitor, "_MOST_FOLDERS", 3)
    notebook.write({f"{name}/x/f": "" for name in "pqrs"} | {".venv/f": "", "node_modules/f": ""})
    assert notebook.short(step(notebook, f"read('s/x/f'); read({HIDDEN})").inputs) == {"file:s/x/f", "file:d/a"}


@pytest.fixture(params=["no notifications", "no more watches", "a silent file system"])
def blind(request, monkeypatch):
    def refuse(self):
        raise OSError

    name, stand_in = {
        "no notifications": ("__init__", refuse),
        "no more watches": ("add", lambda self, folder: False),
        "a silent file system": ("has_events", lambda self: False),
    }[request.param]
    monkeypatch.setattr(notifications.Notifier, name, stand_in)


@pytest.mark.parametrize(
    ("code", "inputs", "wrote"),
    [
        ("read('map.shp')", {"file:map.shp", "file:map.dbf"}, set()),
        ("for n in 'a': read(f'd/{n}')", {"file:d/a", "file:d/b"}, set()),
        ("list_folder('d')", {"folder:d", "file:d/a", "file:d/b"}, set()),
        ("open(os.path.join('d', 'a')).read()", {"file:d/a"}, set()),
        ("{'d': 1}['d']", set(), set()),
        ("libc.usleep(20_000); write('out.bin')", set(), {"out.bin"}),
        ("os.system('sleep 0.02; sh -c \"touch $((1 + 1))\"')", set(), {"2"}),
    ],
)
def test_without_notifications_the_paths_that_the_code_names_count(notebook, blind, code, inputs, wrote):
    assert files(notebook, step(notebook, code)) == (inputs, wrote)
