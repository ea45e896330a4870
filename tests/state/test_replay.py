"""What a replay restores and what makes a step run again, against the state layer alone."""

import sys
import textwrap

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


REPLAYS = {
    "an element of a long list changes under a holder that the step does not read": (
        "rows = [{'n': i, 'l': []} for i in range(5000)]; first, inner = rows[0], rows[4999]['l']",
        "#step a\nfor row in rows: row['l'].append(1); row['n'] += 1",
        "print(first, inner, first is rows[0], inner is rows[-1]['l'] is row['l'])",
    ),
    "an object is changed and then dropped from its container": (
        "rows = [[i] for i in range(200)]; last = rows[-1]",
        "#step a\nrows.pop().append('seen')",
        "print(last, len(rows))",
    ),
    "a selection shares its rows with the whole": (
        "class Row:\n    def __init__(self, n): self.n = n\nrows = [Row(i) for i in range(300)]",
        "#step a\nodd = [row for row in rows if row.n % 2]",
        "#step b\nodd[0].n = -1; rows.reverse()",
        "print(rows[-2].n, odd[0] is rows[-2], type(odd[5]) is Row)",
    ),
    "an equal element takes another's place": (
        "rows = [[] for _ in range(5000)]; first = rows[0]",
        "#step a\nrows[0], rows[1] = rows[1], rows[0]",
        "print(rows[1] is first)",
    ),
    "a sentinel keeps its identity": (
        "MISSING = object()",
        "#step a\nfound = {MISSING: [MISSING]}",
        "print(found[MISSING][0] is MISSING)",
    ),
    "a cache gives the very result that the step had": (
        "import functools\ncalls = []\n@functools.lru_cache(2, typed=True)\ndef load(n, k=0):\n    calls.append(n)\n    return [n]",
        "#step a\nload(0); x = load(1); load(2, k=1).append('more')",
        "print(load(1) is x, load(2, k=1), load(0), calls)",
    ),
    "a frame that shares a column is copied on write": (
        "import pandas as pd; df = pd.DataFrame({'a': range(20_000), 'b': 1.5})",
        "#step a\nmore = df.assign(c=1); column = df['a']",
        "more.loc[0, 'a'] = 7; df.loc[1, 'a'] = 9; print(df.a.sum(), more.a.sum(), column.sum())",
    ),
    "an index renamed in place": (
        "import pandas as pd; df = pd.DataFrame({'a': [1]}, index=['x'])",
        "#step a\ndf.index.name = 'key'",
        "print(df)",
    ),
    "nesting a hundred thousand deep": (
        "#step a\ndeep = []\nfor i in range(100_000): deep = [deep]\nother = 1",
        "n = 0\nwhile deep: deep, n = deep[0], n + 1\nprint(n, other)",
    ),
    "a tuple in a cycle": (
        "#step a\nring = ([],); ring[0].append(ring)",
        "print(ring[0][0] is ring)",
    ),
    "a library's own table is not copied": (
        "#step a\nfrom mimetypes import suffix_map",
        "import mimetypes; print(suffix_map is mimetypes.suffix_map)",
    ),
    "a patch to a library": (
        "import colorsys; vars(colorsys).pop('twice', None)",
        "#step a\ncolorsys.twice = lambda x: 2 * x",
        "print(colorsys.twice(2))",
    ),
    "a cursor from a plain cell": (
        "import sqlite3; db = sqlite3.connect(':memory:'); db.row_factory = sqlite3.Row; cursor = db.cursor()",
        "#step a\nrows = cursor.execute('select 1 as one').fetchall(); other = db.cursor()",
        "print(dict(rows[0]), cursor.description[0][0], other.connection is db)",
    ),
    "a query in DuckDB": (
        "import duckdb; db = duckdb.connect(); db.execute('create table t as select 1 as x')",
        "#step a\nrows = db.execute('select * from t').fetchall()",
        "print(rows)",
    ),
    "a query through SQLAlchemy": (
        "import sqlalchemy as sa; engine = sa.create_engine('sqlite://')\nwith engine.begin() as c: c.execute(sa.text('create table t (x)'))",
        "#step a\nwith engine.connect() as c:\n    result = c.execute(sa.text('select count(*) from t')); rows = result.all()",
        "print(rows)",
    ),
    "clients and pools from a plain cell": (
        "import concurrent.futures as cf, httpx, requests\nsession, client, pool = requests.Session(), httpx.Client(), cf.ThreadPoolExecutor(1)",
        "#step a\nsession.headers['a'] = client.headers['a'] = pool.submit(str, 1).result(); client.cookies.set('c', 'd')",
        "print(session.headers['a'], client.headers['a'], client.cookies['c']); pool.shutdown()",
    ),
    "a figure that pyplot still has open": (
        "import matplotlib; matplotlib.use('agg'); import matplotlib.pyplot as plt; plt.close('all'); plt.figure(3)",
        "#step a\nplt.plot([1, 2]); plt.figure(7); plt.title('second')",
        "print(plt.get_fignums(), plt.gca().get_title(), len(plt.figure(3).gca().lines)); plt.close('all')",
    ),
    "a star import": (
        "from math import pi",
        "#step a\nfrom math import *",
        "print(pi, tau)",
    ),
}


@pytest.mark.parametrize("cells", REPLAYS.values(), ids=REPLAYS)
def test_a_replay_restores(cells):
    assert not any(assert_resumes(notebook(*cells)).live.values())


LIVE = {
    "a generator": ("g = (n for n in range(3)); alias = {'g': g}", "next(g)", "print(next(alias['g']))", {"g", "alias"}),
    "a generator's loop": ("def f():\n    for _ in {0: 0, 1: 0, 2: 0}.values(): yield 1\ng = f(); next(g)", "next(g)", "print(list(g))", {"g"}),
    "a new one in an older object": ("box = {}; outer = [box]", "box['g'] = (n for n in 'ab')", "print(list(box['g']))", {"box", "outer"}),
    "a hash": ("import hashlib; h = hashlib.md5()", "h.update(b'a')", "print(h.hexdigest())", {"h"}),
    "a file being read": ("open('f', 'w').write('a\\nb'); f = open('f')", "f.readline()", "print(f.read())", {"f"}),
    "rows yet to fetch": ("import sqlite3; c = sqlite3.connect(':memory:').cursor()", "c.execute('select 1')", "print(c.fetchall())", {"c"}),
    "a function in a database": ("import sqlite3; db = sqlite3.connect(':memory:')", "db.create_function('f', 0, int)", "print(db.execute('select f()').fetchall())", {"db"}),
    "rows in DuckDB": ("import duckdb; db = duckdb.connect(); db.execute('create table t as select 1 as x')", "db.execute('update t set x = 2')", "print(db.sql('from t').fetchall())", {"db"}),
    "DuckDB's own database": ("import duckdb; duckdb.sql('drop table if exists t')", "duckdb.sql('create table t as select 1')", "print(duckdb.sql('from t').fetchall()); duckdb.sql('drop table t')", {""}),
    "a graph for backward": ("import torch; w = torch.ones(1, requires_grad=True)", "loss = (w * w).sum()", "loss.backward(); print(w.grad)", {"loss"}),
    "a client's settings": ("import http.client; c = http.client.HTTPConnection('localhost')", "c.timeout = 3", "print(c.timeout)", {"c"}),
}  # fmt: skip


@pytest.mark.parametrize(("before", "body", "after", "names"), LIVE.values(), ids=LIVE)
def test_every_holder_of_what_cannot_be_saved_is_named(before, body, after, names):
    first = assert_resumes(notebook(before, f"#step a\n{body}", after), reruns=["a"])
    assert first.live["a"].keys() == names


EDITS = {
    "an alias becomes a copy": ("a = [1]; b = a", "same = a is b", ("b = a", "b = a[:]")),
    "a row is no longer shared": ("a = [[i] for i in range(200)]; b = a[7]", "b.append(1); same = a[7]", ("b = a[7]", "b = [7]")),
    "the order of a dict": ("a = dict(x=1, y=2)", "same = list(a)", ("x=1, y=2", "y=2, x=1")),
    "the sign of a zero": ("a = [0.0] * 200", "same = repr(a[0])", ("[0.0]", "[-0.0]")),
    "a default": ("def f(n=1): return n", "same = f()", ("n=1", "n=2")),
    "a base class": ("class A:\n    k = 1\nclass B(A): pass\nb = B()", "same = b.k", ("k = 1", "k = 2")),
    "a name that is worked out": ("k = 1; name = 'k'", "same = globals()[name]", ("k = 1", "k = 2")),
    "a name that may be assigned": ("same = 2; n = 3", "for same in range(n): pass", ("same = 2", "same = 5")),
    "rows in memory": ("import sqlite3; db = sqlite3.connect(':memory:'); db.execute('create table t as select 1')", "same = db.execute('select * from t').fetchall()", ("select 1", "select 2")),
    "a patch": ("import colorsys; colorsys.get = lambda: 1", "same = colorsys.get()", (": 1", ": 2")),
    "a frame's column": ("import pandas as pd; df = pd.DataFrame({'a': [1], 'b': ['x']})", "same = df.b[0]", ("'x'", "'y'")),
    "a table named in SQL": ("import duckdb, pandas as pd; df = pd.DataFrame({'a': [1]}); q = 'from df'", "same = len(duckdb.sql(q).df())", ("[1]", "[1, 2]")),
}  # fmt: skip


@pytest.mark.parametrize(("before", "body", "edit"), EDITS.values(), ids=EDITS)
def test_a_step_runs_again_after_a_change_to(before, body, edit):
    assert_resumes(notebook(before, f"#step a\n{body}", "print(same)"), edit=edit, reruns=["a"])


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


HELPERS = """
    seen, level = [], 1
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
    last = "import helpers; note(2); print(helpers.level, helpers.seen, seen is helpers.seen, t.count, type(t) is helpers.Tally)"
    assert_resumes(notebook(first, step, last), between=module(HELPERS))


def test_the_state_of_a_local_module_is_an_input(module):
    cells = notebook("pass", "#step a\nimport helpers; n = helpers.level", "print(n)")
    assert_resumes(cells, edit=("pass", "import helpers; helpers.level = 5"), reruns=["a"], between=module(HELPERS))


def test_a_step_that_imports_a_local_module_replays_in_the_same_process(module):
    module(HELPERS)
    with Session(Disk()) as session:
        for _ in range(2):
            session.run(cells_of("#step a\nimport helpers; n = helpers.level"))
    assert session.executed == ["a"]
