"""What a replay restores and what makes a step run again, against the state layer alone."""

import logging
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest
from support.bare import Disk, Session, assert_resumes, cells_of


def notebook(*cells):
    return "\n---\n".join(textwrap.dedent(cell).strip() for cell in cells)


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes the local module `helpers`, and returns what makes a process forget it."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(source):
        (tmp_path / "helpers.py").write_text(textwrap.dedent(source))
        return lambda: sys.modules.pop("helpers", None)

    yield write
    sys.modules.pop("helpers", None)


def each(kind):
    cases = tomllib.loads(Path(__file__).with_name("replays.toml").read_text())[kind]
    return pytest.mark.parametrize("case", cases.values(), ids=cases)


@each("restores")
def test_a_replay_restores(case):
    session = assert_resumes(case["cells"])
    assert not any(session.live.values()) and not any(session.obstacle.values())


@each("unsaveable")
def test_every_holder_of_what_cannot_be_saved_is_named(case):
    session = assert_resumes(case["cells"], reruns=["a"])
    assert (sorted(session.live["a"]), bool(session.obstacle["a"])) == (case["live"], "obstacle" in case)


@each("inputs")
def test_a_step_runs_again_after_a_change_to(case):
    assert_resumes(case["cells"], edit=case["edit"], reruns=["a"])


def test_a_client_stands_for_what_its_cell_read():
    cells = "port = 1", "import http.client; c = http.client.HTTPConnection('localhost', port)", "#step a\nn = c.port"
    assert_resumes(notebook(*cells, "print(n)"), edit=("port = 1", "port = 2"), reruns=["a"])
    assert_resumes(notebook(*cells, "print(n)"), edit=("#step", "repr(c)\n---\n#step"))


def test_a_frame_with_the_same_values_in_another_layout_is_no_change():
    made = "#step a\nimport pandas as pd; df = pd.DataFrame({'x': [1.0, 2], 'y': [3.0, 4], 's': ['a', 'b']})"
    edit = ", 'y': [3.0, 4], 's': ['a', 'b']})", "}); df['y'] = df.x + 2; df['s'] = ['a', 'b']"
    assert_resumes(notebook(made, "#step b\nn = df.y.sum()", "print(n)"), edit=edit, reruns=["a"])


def test_merely_looking_at_a_frame_is_no_change():
    made = (
        "import pandas as pd; df = pd.DataFrame({'x': [1, 2], 's': ['a', 'b']}, index=pd.date_range('2020', periods=2))"
    )
    look = "df.describe(); repr(df); df.loc['2020']; df.s.str.len(); df.values; df.groupby('s').sum(); df.T\n---\n#step"
    assert_resumes(notebook(made, "#step a\ndf['y'] = 1", "print(df)"), edit=("#step", look))


def test_a_lazy_copy_made_since_the_record_is_not_written_to():
    made = "import pandas as pd; df = pd.DataFrame({'x': range(999), 's': 'a', 'c': pd.Categorical(list('abc') * 333)})"
    copies = "kept = df.copy(deep=False), df.rename(columns=str.upper), df.x, df.set_index('x')"
    step = "#step a\ndf.loc[0, 'x'] = 7; df.loc[0, 's'] = 'z'; df.loc[0, 'c'] = 'b'"
    assert_resumes(notebook(made, "kept = ()", step, "print(df, kept)"), edit=("kept = ()", copies))


def test_the_command_line_is_an_input_and_is_restored(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["program"])
    cells = notebook("import sys; sys.argv[1:] = ['one']", "#step a\nsys.argv.append(sys.argv[1])", "print(sys.argv)")
    assert_resumes(cells, edit=("one", "two"), reruns=["a"])


HELPERS = """
    import http.client, time
    seen, level, started, _client = [], 1, time.time(), None
    def client():
        global _client
        _client = _client or http.client.HTTPConnection("localhost")
        return _client
    class Tally:
        count = 0
    def note(x, log=seen):
        global level
        level += 1
        Tally.count += 1
        log.append(x)
        return Tally()
"""


@pytest.mark.parametrize("first", ["pass", "import helpers", "from helpers import note"])
def test_a_local_module_has_the_state_that_the_step_left(module, first):
    step = "#step a\nfrom helpers import note, seen\nt = note(1)"
    last = "import helpers; note(2)\n"
    last += "print(helpers.level, seen, seen is helpers.seen, t.count, type(t) is helpers.Tally)"
    assert_resumes(notebook(first, step, last), between=module(HELPERS))


def test_the_state_of_a_local_module_is_an_input(module):
    cells = notebook("pass", "#step a\nimport helpers; n = helpers.level", "print(n)")
    assert_resumes(cells, edit=("pass", "import helpers; helpers.level = 5"), reruns=["a"], between=module(HELPERS))


def test_what_a_step_cannot_name_in_a_local_module_and_a_lazy_client_cost_it_nothing(module):
    steps = "#step a\nhost = helpers.client().host; helpers.level = 2", "#step b\nport = helpers.client().port"
    assert_resumes(notebook("import helpers", *steps, "print(host, port, helpers.level)"), between=module(HELPERS))


@pytest.mark.parametrize("use", ["getattr(helpers, 'lev' + 'el')", "(lambda m: vars(m)[name])(helpers)"])
def test_a_local_module_that_is_searched_is_an_input_as_a_whole(module, use):
    cells = notebook("import helpers; helpers.level = 2; name = 'level'", f"#step a\nn = {use}", "print(n)")
    assert_resumes(cells, edit=("= 2", "= 3"), reruns=["a"], between=module("level = 1"))


def test_a_step_that_imports_a_local_module_replays_in_the_same_process(module):
    module(HELPERS)
    with Session(Disk()) as session:
        for _ in range(2):
            session.run(cells_of("#step a\nimport helpers; n = helpers.level"))
    assert session.executed == ["a"]


@pytest.mark.parametrize("first", ["pass", "import html.entities"])
def test_a_librarys_table_has_what_the_step_put_in_it(first, monkeypatch):
    def forget():
        monkeypatch.setattr("html.entities.name2codepoint", {})

    forget()
    step = "#step a\n" + "import html.entities\n" * (first == "pass") + "html.entities.name2codepoint['x'] = 1"
    assert_resumes(notebook(first, step, "print(html.entities.name2codepoint)"), between=forget)


def test_the_options_of_csv_and_dask_are_restored():
    import csv

    import dask

    def forget():
        csv.field_size_limit(1 << 17)
        csv.unregister_dialect("bars")
        dask.config.pop("sample")

    step = "#step a\ncsv.field_size_limit(9); csv.register_dialect('bars', delimiter='|'); dask.config.set(sample=1)"
    last = "print(csv.field_size_limit(), csv.get_dialect('bars').delimiter, dask.config.get('sample'))"
    assert_resumes(notebook("import csv, dask", step, last), between=forget)
    forget()


def test_a_query_does_not_change_a_tree_of_neighbours():
    made = "from sklearn.neighbors import KDTree; tree = KDTree([[0], [1]])"
    cells = notebook(made, "pass", "#step a\nnear = tree.query([[0]])", "print(near)")
    assert_resumes(cells, edit=("pass", "tree.query([[1]])"))


def test_a_file_name_or_a_label_for_its_own_result_is_no_input():
    step = "#step a\npath = 'data/train.csv'; y = {'y': 1}.pop('y')"
    assert_resumes(notebook("data = train = y = 0", step, "print(path, y)"), edit=("data = train = y = 0", "pass"))


def test_a_handler_deletes_a_name_that_was_added_since():
    step = "#step a\ntry: 1 / 0\nexcept ZeroDivisionError as e: pass"
    assert_resumes(f"other = 1\n---\n{step}\n---\nprint('e' in dir())", edit=("other", "e"))


def test_a_computed_name_is_bound_although_it_held_that_value():
    cells = "a, b = 'x', 'y'; xy = 1\n---\n#step a\nglobals()[a + b] = 1\n---\nprint(xy)"
    assert_resumes(cells, edit=("xy = 1", "xy = 2"))


@pytest.mark.parametrize(("body", "reruns"), [("warn('low')", ["a"]), ("n = 1", [])])
def test_lines_that_a_library_logs_in_memory_are_not_lost(body, reruns, tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "talker.py").write_text("import logging\ndef warn(text): logging.getLogger('talker').warning(text)")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(logging.getLogger("talker"), "handlers", [])
    set_up = "import io, logging; from talker import warn; log = io.StringIO()"
    set_up += "\nlogging.getLogger('talker').handlers[:] = [logging.StreamHandler(log)]"
    assert_resumes(f"{set_up}\n---\n#step a\nx = 1; {body}\n---\nprint(repr(log.getvalue()))", reruns=reruns)
