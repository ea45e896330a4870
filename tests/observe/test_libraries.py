import os
import pickle
import sqlite3
import subprocess
import sys
import warnings

import pytest

from nb_durable.observe import Observer, file_version, same_version

SET_UP = """
import duckdb, h5py, numpy as np, pandas as pd, polars as pl, pyarrow as pa, sqlalchemy, sqlite3, os
import pyarrow.csv, pyarrow.dataset as ds, pyarrow.feather as feather, pyarrow.parquet as pq
from pathlib import Path
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import save_file
from safetensors.torch import load_file, save_model
from scipy import io as sio
from tokenizers import Tokenizer
from tokenizers.models import BPE, WordPiece
n = 1
def frame(): return pd.DataFrame({"x": [n], "k": ["a"]})
def table(): return pa.table({"x": [n]})
def words(): return WordPiece({"[UNK]": 0, "a" * n: 1})
"""
WEIGHTS = "save_file({'x': np.full(2, n)}, 'd')"
MERGES = "BPE({'a' * n: 0, 'aa' * n: 1}, [('a' * n, 'a' * n)]).save('.')"
CSV, PARQUET = "frame().to_csv('d.csv')", "frame().to_parquet('d.parquet')"
PARTS = "os.makedirs('p', exist_ok=True); [frame().to_parquet(f'p/{i}.parquet') for i in range(n + 2)]"


@pytest.fixture(autouse=True)
def libraries(notebook):
    notebook.plain(SET_UP)


@pytest.mark.parametrize(
    ("write", "read"),
    [
        (CSV, "pd.read_csv('d.csv')"),
        (CSV, "pa.csv.read_csv('d.csv')"),
        (CSV, "duckdb.sql(\"select * from 'd.csv'\").fetchall()"),
        (CSV, "duckdb.sql('select * from d.csv').fetchall()"),
        (CSV, "duckdb.connect().execute('select * from read_csv(?)', ['d.csv']).fetchall()"),
        (CSV, "duckdb.read_csv('d.csv').fetchall()"),
        (PARQUET, "pd.read_parquet('d.parquet')"),
        (PARQUET, "pq.ParquetFile('d.parquet').read()"),
        ("with pa.OSFile('d', 'wb') as f: pq.write_table(table(), f)", "pq.read_table(pa.OSFile('d'))"),
        (PARTS, "pd.read_parquet('p')"),
        (PARTS, "ds.dataset('p').to_table()"),
        (PARTS, "pl.read_parquet('p/*.parquet')"),
        (PARTS, "duckdb.sql(\"from read_parquet(['p/*.parquet'])\").fetchall()"),
        ("frame().to_parquet('p', partition_cols=['k'])", "pq.read_table('p')"),
        ("feather.write_feather(table(), 'd')", "pd.read_feather('d')"),
        ("pl.DataFrame({'x': [n]}).write_csv(Path('d.csv'))", "pl.scan_csv(source='d.csv').collect()"),
        ("pl.LazyFrame({'x': [n]}).sink_parquet('d')", "pl.read_parquet('d')"),
        ("duckdb.sql(f\"copy (select {n}) to 'd.parquet'\")", "pq.read_table('d.parquet')"),
        ("duckdb.sql(f'select {n}').write_csv('d.csv')", "pl.read_csv('d.csv')"),
        ("with h5py.File('d.h5', 'w') as f: f['x'] = n", "with h5py.File('d.h5') as f: f['x'][()]"),
        ("np.full(3, n).tofile('d')", "np.fromfile('d')"),
        ("np.memmap('d', mode='w+', shape=3)[:] = n", "np.memmap('d').sum()"),
        ("np.savetxt('d', [n])", "np.loadtxt('d')"),
        ("np.savez('d', x=n)", "np.load('d.npz')['x']"),
        ("sio.mmwrite('d.mtx', np.eye(n))", "sio.mmread('d.mtx')"),
        ("Image.new('L', (n, n)).save('d.png')", "Image.open('d.png').load()"),
        ("import torch; torch.save(torch.ones(n), 'd.pt')", "torch.load('d.pt')"),
        (WEIGHTS, "with safe_open(Path('d'), 'np') as f: f.get_tensor('x')"),
        (WEIGHTS, "safe_open(framework='np', filename='d')"),
        ("save_model(__import__('torch').nn.Linear(n, n), 'd')", "load_file('d')"),
        ("Tokenizer(words()).save('d')", "Tokenizer.from_file('d')"),
        ("words().save('.')", "WordPiece.from_file('vocab.txt')"),
        ("words().save('.')", "WordPiece(vocab='vocab.txt')"),
        (MERGES, "BPE({'a': 0, 'aa': 1}, [('a', 'a')]); BPE('vocab.json', merges='merges.txt')"),
        (MERGES, "BPE.from_file('vocab.json', 'merges.txt')"),
        ("Path('d').write_text('a' * n)", "Tokenizer(BPE()).train(['d'])"),
    ],
)
def test_a_librarys_files_are_seen(notebook, write, read):
    written = notebook.step(write)
    assert {os.path.join(folder, name) for folder, _, names in os.walk(notebook.root) for name in names} <= set(
        written.wrote
    )
    assert all(path.startswith(str(notebook.root)) for path in written.wrote)
    seen = notebook.step(read)
    assert (notebook.changed(written), notebook.changed(seen), seen.wrote, notebook.marks) == (set(), set(), {}, [])
    notebook.plain("n = 2\n" + write)
    assert notebook.changed(seen)


@pytest.mark.parametrize(
    ("write", "lazy", "use"),
    [
        (CSV, "lazy = pl.scan_csv('d.csv').select('x')", "lazy.collect()"),
        (PARTS, "lazy = pl.scan_parquet('p/*.parquet')", "pl.collect_all([lazy])"),
        (PARTS, "lazy = pl.scan_parquet('p')", "lazy.sink_csv('out.csv')"),
        (CSV, "con = duckdb.connect(); con.sql(\"create view v as from 'd.csv'\")", "con.sql('from v').fetchall()"),
        (CSV, "lazy = duckdb.sql(\"from 'd.csv'\")", "lazy.filter('x > 0').df()"),
        (CSV, "lazy = duckdb.read_csv('d.csv')", "duckdb.sql('select x from lazy').fetchall()"),
        (WEIGHTS, "lazy = safe_open('d', 'np')", "lazy.get_tensor('x')"),
    ],
)
def test_a_lazy_scan_from_an_earlier_cell_is_read_where_it_is_used(notebook, write, lazy, use):
    notebook.plain(f"{write}\n{lazy}")
    seen = notebook.step(use)
    assert not notebook.changed(seen)
    notebook.plain("n = 2\n" + write)
    assert notebook.changed(seen)


def test_a_writer_is_seen_through_a_library_that_imported_it_before_the_extension(notebook):
    notebook.observer.close()
    notebook.observer = Observer(notebook.names, ignore=[])
    assert notebook.short(notebook.step(WEIGHTS).wrote) == {"d"}


def test_native_classes_are_as_they_were_once_the_extension_is_unloaded(notebook):
    notebook.step(f"{WEIGHTS}; Tokenizer(words()).save('t'); assert type(safe_open('d', 'np')) is safe_open")
    notebook.observer.close()
    notebook.plain("keys = safe_open('d', 'np').keys(); size = Tokenizer.from_file('t').get_vocab_size()")
    assert (notebook.names["keys"], notebook.names["size"]) == (["x"], 2)
    assert "__init__" not in vars(notebook.names["safe_open"])


def test_a_cache_counts_only_when_the_user_names_the_file(notebook):
    notebook.write({".cache/d.csv": "x\n1\n"})
    assert notebook.short(notebook.step("pd.read_csv('.cache/d.csv')").inputs) == {"file:.cache/d.csv"}


def test_duckdb_still_finds_the_callers_variables(notebook):
    notebook.step("def f():\n    local = frame()\n    return duckdb.sql('select x from local').fetchall()\ngot = f()")
    assert notebook.names["got"] == [(1,)]


def test_wrapped_readers_pickle_and_warn_as_before(notebook):
    notebook.plain("readers = pl.read_csv, pa.csv.read_csv, pq.read_table, duckdb.sql, sqlite3.connect")
    assert pickle.loads(pickle.dumps(notebook.names["readers"])) == notebook.names["readers"]
    notebook.write({"empty": ""})
    with warnings.catch_warnings(record=True, action="always") as caught:
        notebook.step("np.loadtxt('empty')")
    assert [warning.filename for warning in caught] == ["<string>"]


@pytest.mark.parametrize(
    ("connect", "run"),
    [
        ("con = sqlite3.connect('d.db', isolation_level=None)", "con.execute({!r})"),
        ("con = sqlite3.connect('file:d.db?mode=rwc', uri=True, isolation_level=None)", "con.cursor().execute({!r})"),
        ("con = sqlite3.connect('d.db'); con.execute('pragma journal_mode=wal')", "con.executescript({!r})"),
        ("con = duckdb.connect('d.db')", "con.cursor().execute({!r})"),
        ("con = sqlalchemy.create_engine('sqlite:///d.db')", "with con.begin() as c: c.exec_driver_sql({!r})"),
    ],
)
def test_a_database_is_an_input_and_changing_it_is_marked(notebook, connect, run):
    notebook.plain(f"{connect}\n{run.format('create table t (x int)')}")
    query = notebook.step(run.format("/* insert */ select 'delete' from t"))
    assert (query.marks, query.wrote, notebook.changed(query)) == ([], {}, set())
    insert = notebook.step(run.format("insert into t values (1)"))
    assert (insert.marks, notebook.short(insert.wrote)) == (["ran INSERT on d.db"], {"d.db"})
    assert notebook.changed(query) == {"file:d.db"}


@pytest.mark.parametrize("connect", ["sqlite3.connect(':memory:')", "duckdb.connect()", "duckdb"])
def test_a_database_in_memory_is_not_marked(notebook, connect):
    seen = notebook.step(f"{connect}.execute('create table if not exists in_memory (x int)')")
    assert (seen.marks, seen.inputs, seen.wrote) == ([], {}, {})


@pytest.mark.parametrize(
    "connect", ["con = sqlite3.connect('d.db'); con.execute('pragma journal_mode=wal')", "con = duckdb.connect('d.db')"]
)
def test_a_checkpoint_is_no_change(notebook, connect):
    seen = notebook.step(f"{connect}; con.execute('create table t as select 1 as x'); con.commit()")
    assert len(os.listdir()) > 1
    notebook.plain("con.close()")
    assert os.listdir() == ["d.db"]
    assert same_version(seen.wrote[path := os.path.abspath("d.db")], file_version(path))


def test_hashing_a_database_keeps_its_connections_locks(notebook):
    notebook.step("con = sqlite3.connect('d.db'); con.execute('create table t (x)'); con.execute('begin exclusive')")
    rival = "import sqlite3; sqlite3.connect('d.db', timeout=0).execute('insert into t values (1)')"
    assert "locked" in subprocess.run([sys.executable, "-c", rival], capture_output=True, text=True).stderr
    assert isinstance(notebook.names["con"], sqlite3.Connection)
