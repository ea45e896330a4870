import copy
import io
import os
import pickle
import threading
import traceback
from pathlib import Path

import pytest

from nb_durable.errors import DurableError, Problem
from nb_durable.observe import ABSENT, current, file_version, holds, same_version
from nb_durable.observe.files import log

IMPORTS = "import glob, gzip, io, logging, os, shutil, tarfile, tempfile, threading\nfrom pathlib import Path\n"


@pytest.fixture(autouse=True)
def workspace(notebook):
    notebook.write({"a.txt": "1", "parts/x.csv": "2", "parts/deep/y.csv": "3"})
    notebook.plain(IMPORTS)


@pytest.mark.parametrize(
    "code",
    [
        "open('a.txt').read()",
        "open(file=b'a.txt', mode='rb').read()",
        "Path('parts/../a.txt').read_text()",
        "os.close(os.open('a.txt', os.O_RDONLY))",
        "shutil.copy('a.txt', 'b.txt')",
        "os.rename('a.txt', 'b.txt')",
        "open('a.txt', 'r+').close()",
        "t = tarfile.open('t.tar', 'w'); t.add('a.txt'); t.close()",
        "t = threading.Thread(target=Path('a.txt').read_text); t.start(); t.join()",
    ],
)
def test_a_file_that_was_read_is_an_input(notebook, code):
    seen = notebook.step(code)
    notebook.write({"a.txt": "1"})
    assert notebook.changed(seen) == set()
    notebook.write({"a.txt": "2"})
    assert notebook.changed(seen) == {"file:a.txt"}


def test_an_edit_that_keeps_size_and_mtime_is_a_change(notebook):
    Path("big").write_bytes(b"a" * 2_000_000)
    seen, before = notebook.step("open('big').read()"), os.stat("big")
    Path("big").write_bytes(b"a" * 1_999_999 + b"b")
    os.utime("big", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert notebook.changed(seen) == {"file:big"}


def test_a_file_changed_while_the_step_ran_never_holds(notebook):
    notebook.names["quiet"] = notebook.observer.quiet
    seen = notebook.step("open('a.txt').read()\nwith quiet(): Path('a.txt').write_text('22')")
    assert notebook.changed(seen) == {"file:a.txt"}


def test_a_file_past_the_allowance_is_judged_by_its_stamp(notebook, monkeypatch):
    monkeypatch.setattr(log, "HASH_ALLOWANCE", -(10**12))
    Path("big").write_bytes(bytes(2_000_000))
    seen = notebook.step("open('big').read(1)")
    assert notebook.changed(seen) == set()
    os.utime("big", (1, 1))
    assert notebook.changed(seen) == {"file:big"}


def test_a_file_read_and_then_rewritten_has_both_versions(notebook):
    before = file_version(path := os.path.abspath("a.txt"))
    seen = notebook.step("Path('a.txt').write_text(open('a.txt').read() + '!')")
    assert same_version(seen.inputs[f"file:{path}"], before)
    assert same_version(seen.wrote[path], file_version(path))
    assert not same_version(before, seen.wrote[path])


@pytest.mark.parametrize(
    ("code", "inputs", "wrote"),
    [
        ("Path('b').write_text('1'); open('b').read()", [], ["b"]),
        ("if not os.path.exists('b'): Path('b').write_text('1')", [], ["b"]),
        ("try: open('b')\nexcept OSError: Path('b').write_text('1')", [], ["b"]),
        ("Path('t').write_text('1'); os.replace('t', 'b')", [], ["b"]),
        ("Path('t').write_text('1'); os.remove('t')", [], []),
        ("os.makedirs('p/q')", [], ["p", "p/q"]),
        ("os.makedirs('parts', exist_ok=True)", [], ["parts"]),
        ("shutil.rmtree('parts/deep')", [], ["parts/deep", "parts/deep/y.csv"]),
        ("with tempfile.TemporaryDirectory() as d: open(d + '/x', 'a').write('1'); os.listdir(d)", [], []),
        ("with tempfile.NamedTemporaryFile() as f: f.write(b'1'); open(f.name).read()", [], []),
        ("h = logging.FileHandler('run.txt'); h.close()", [], []),
        ("open(os.devnull, 'a').write(open(os.__file__).read())", [], []),
        ("import mimetypes; mimetypes.init()", [], []),
        ("os.makedirs('../state'); open('../state/x', 'a').close()", [], []),
    ],
)
def test_own_work_scratch_files_and_logs_are_no_inputs(notebook, code, inputs, wrote):
    seen = notebook.step(code)
    assert notebook.short(key for key in seen.inputs if key != f"exists:{notebook.root.parent}") == set(inputs)
    assert notebook.short(seen.wrote) == set(wrote)
    assert seen.marks == []


def test_a_removed_file_is_left_absent(notebook):
    assert list(notebook.step("Path('a.txt').unlink()").wrote.values()) == [ABSENT]


@pytest.mark.parametrize(
    ("code", "matters", "does_not"),
    [
        ("glob.glob('parts/*.csv')", "parts/z.csv", "parts/z.txt"),
        ("glob.glob('**/*.csv', recursive=True)", "new/z.csv", "new/z.txt"),
        ("glob.glob('*.csv', root_dir='parts')", "parts/z.csv", "z.csv"),
        ("list(Path('parts').glob('*.csv'))", "parts/.z.csv", "parts/deep/z.csv"),
        ("list(Path().rglob('*.csv'))", "parts/deep/z.csv", "z.txt"),
        ("os.listdir()", "z", "__pycache__/z.pyc"),
        ("list(Path('parts').iterdir())", "parts/z", "parts/deep/z"),
        ("list(os.walk('parts'))", "parts/deep/z", "z"),
        ("os.path.exists('z')", "z", "y"),
        ("Path('z').is_file()", "z", "y"),
        ("os.path.isfile('a.txt') and os.path.getsize('parts/x.csv')", "parts/x.csv", "a.txt"),
        ("Path('a.txt').stat().st_mtime", "a.txt", "y"),
        ("try: open('z')\nexcept OSError: pass", "z", "y"),
    ],
)
def test_what_a_step_looked_at_is_an_input(notebook, code, matters, does_not):
    seen = notebook.step(code)
    notebook.write({does_not: "other"})
    assert notebook.changed(seen) == set()
    notebook.write({matters: "other"})
    assert len(notebook.changed(seen)) == 1
    assert all(holds(key, current(key, notebook.digest), notebook.digest) for key in seen.inputs)


def test_the_runs_own_files_do_not_change_a_listing(notebook):
    seen = notebook.step("for name in glob.glob('*.txt'): Path('out-' + name).write_text('1')")
    assert notebook.changed(seen) == set()
    notebook.write({"later.txt": ""})
    assert notebook.changed(seen, later=[os.path.abspath("later.txt")]) == set()
    assert notebook.changed(seen) == {"folder:*.txt"}


@pytest.mark.parametrize(
    ("code", "marked"),
    [
        ("open('a.txt', 'a').close()", True),
        ("gzip.open('a.txt', 'ab').close()", True),
        ("os.close(os.open('a.txt', os.O_WRONLY | os.O_APPEND))", True),
        ("if not os.path.exists('b'): open('b', 'w').close()\nopen('b', 'a').close()", True),
        ("os.makedirs('new', exist_ok=True); open('new/b', 'a').close()", True),
        ("open('a.txt', 'w').close(); open('a.txt', 'a').close()", False),
        ("Path('a.txt').write_text('2')", False),
    ],
)
def test_an_append_is_marked_unless_it_starts_afresh(notebook, code, marked):
    assert bool(notebook.step(code).marks) == bool(notebook.marks) == marked


def test_a_callback_that_refuses_prevents_the_act(notebook):
    def refuse(text):
        raise DurableError(Problem.NOT_ALLOWED, text)

    with pytest.raises(DurableError, match="appended to b"):
        notebook.step("open('b', 'a')", on_mark=refuse)
    assert not os.path.exists("b")
    with pytest.raises(DurableError, match=r"a\.txt"):
        notebook.step("open('a.txt')", on_read=refuse)


def test_a_call_sees_its_own_thread_and_marks_nothing(notebook):
    notebook.names["call"] = notebook.observer.call(notebook.digest)
    seen = notebook.step(
        "with call as inner:\n"
        "    open('a.txt').read(); open('b', 'a').close()\n"
        "    t = threading.Thread(target=Path('parts/x.csv').read_text); t.start(); t.join()"
    )
    assert notebook.short(notebook.names["inner"].peek().inputs) == {"file:a.txt"}
    assert notebook.short(seen.inputs) == {"file:a.txt", "file:parts/x.csv"}
    assert seen.marks == []


def test_a_file_that_a_call_changes_is_not_its_input(notebook):
    with notebook.observer.call(notebook.digest) as watch:
        notebook.plain("with open('a.txt', 'a') as file: file.write('1')")
    assert (watch.peek().inputs, notebook.short(watch.peek().wrote)) == ({}, {"a.txt"})


def test_a_plain_cell_tracks_only_the_given_paths(notebook):
    code = "open('a.txt').read(); os.remove('a.txt'); os.listdir(); open('parts/x.csv', 'a').write('1')"
    seen = notebook.step(code, only={os.path.abspath("a.txt")}, digest=None)
    assert (notebook.short(seen.inputs), notebook.short(seen.wrote)) == ({"file:a.txt"}, {"a.txt"})
    assert seen.marks == ["appended to parts/x.csv"]


def test_wrapped_functions_look_like_themselves(notebook):
    class Holder:
        opener = open

    Holder().opener("a.txt").close()
    assert open is io.open and repr(open) == "<built-in function open>"
    assert os.stat in os.supports_fd
    for function in (open, os.listdir, Path.glob, threading.Thread.start):
        assert pickle.loads(pickle.dumps(function)) is copy.deepcopy(function) is function
    assert pickle.loads(pickle.dumps([open.__wrapped__, len])) == [open, len]
    with pytest.raises(FileNotFoundError) as raised:
        notebook.step("open('missing')")
    assert not any("nb_durable" in frame.filename for frame in traceback.extract_tb(raised.tb))


def test_names_bound_earlier_are_seen_and_close_undoes_everything(notebook):
    notebook.observer.close()
    real = (open, os.listdir, Path.glob)
    notebook.plain("from os import listdir")
    notebook.observer = type(notebook.observer)(notebook.names, ignore=[])
    assert notebook.short(notebook.step("listdir('parts'); from os import scandir").inputs) == {"folder:parts"}
    notebook.observer.close()
    assert all(now is then for now, then in zip((open, os.listdir, Path.glob), real, strict=True))
    assert notebook.names["listdir"] is os.listdir and notebook.names["scandir"] is os.scandir
    assert type(os.scandir) is type(len)


@pytest.mark.skipif(os.name == "nt", reason="Windows does not tell a descriptor's file")
@pytest.mark.parametrize("write", ["os.write(out, b'x')", "os.writev(out, [b'x'])", "open(os.dup(out), 'a').close()"])
def test_an_append_through_a_descriptor_from_an_earlier_cell_is_marked(notebook, write):
    notebook.plain("import os; out = os.open('sent', os.O_WRONLY | os.O_APPEND | os.O_CREAT)")
    assert notebook.step(f"{write}; os.close(out)").marks == ["appended to sent"]
