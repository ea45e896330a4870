import pytest

from nb_durable.observe import Observer, file_version, same_version
from nb_durable.observe.databases.statements import change_made_by, change_on_server


@pytest.mark.parametrize(
    "sql",
    [
        "select * from t for update",
        "select * from t for no key update of t skip locked",
        "-- drop\n(SELECT 'insert; delete', \"update\", `drop`, [merge], $$it's; delete from t$$)",
        "select grant, max(backup), t.drop as kill, truncate(x, 2), sum(x) restore from t where exec > 1 order by drop",
        "with a as (select 1) select replace(x, 'a', 'b') from a",
        r"select * from t where name like '%\_%' escape '\'",
        "select x into #mine from t",
        "begin; set x = 1; create temp table t (x); select 1; commit",
        "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY; SAVEPOINT a; ROLLBACK TO a; RELEASE a; END",
        "begin immediate transaction",
        "start transaction with consistent snapshot",
        "SET NOCOUNT ON DECLARE @n INT = 1 BEGIN TRAN SELECT @n COMMIT",
        "set search_path to a, b; use warehouse small; alter session set timezone = 'UTC'",
        "SELECT pg_advisory_unlock_all(); CLOSE ALL; UNLISTEN *; RESET ALL;",
        "declare c cursor for select 1; fetch 10 from c",
        "show create table t",
        "explain update t set x = 1",
        "explain analyze select 1",
        'copy "a"."b" (x, y) to stdout',
        "copy(select 1)to 'out.csv'",
        'pragma main.table_info("t"); pragma user_version; PRAGMA journal_mode = WAL; pragma foreign_keys=on',
        "install httpfs; load 'httpfs'; attach 'other.db' as other",
        "",
    ],
)
def test_sql_that_is_known_to_change_nothing_has_no_verb(sql):
    assert change_made_by(sql) is None


@pytest.mark.parametrize(
    ("sql", "verb"),
    [
        ("with a as (delete from t returning *) select * from a", "DELETE"),
        ("with a as (select 1) replace into t select * from a", "INTO"),
        ("select * into copy_of_t from t", "INTO"),
        ("select 1; drop table t", "DROP"),
        ("copy t from stdin", "COPY"),
        ("copy (delete from t returning *) to stdout", "DELETE"),
        ("copy t to program 'mail'", "COPY"),
        ("call pay()", "CALL"),
        ("{call pay(?)}", "CALL"),
        ("BEGIN pay(1); END;", "BEGIN"),
        ("begin pay; end;", "BEGIN"),
        ("DECLARE n NUMBER; BEGIN :n := pay(1); END;", "BEGIN"),
        ("do $$ begin perform pay(1); end $$", "DO"),
        ("SET NOCOUNT ON\nINSERT t VALUES (1)", "INSERT"),
        ("SET NOCOUNT ON; INSERT INTO t VALUES (1)", "INSERT"),
        ("USE shop UPDATE [t] SET x = 1", "UPDATE"),
        ("DECLARE @n INT EXEC @n = pay", "EXEC"),
        ("BEGIN TRAN DELETE FROM t COMMIT", "DELETE"),
        ("select 1 exec('drop table t')", "EXEC"),
        ("explain (analyze, buffers) delete from t", "DELETE"),
        ("explain analyze update t set x = 1", "UPDATE"),
        ("set global max_connections = 1", "SET"),
        ("start replica", "START"),
        ("commit prepared 'a'", "COMMIT"),
        ("load data infile 'a' into table t", "LOAD"),
        ("export data options (uri = 'gs://a/*') as select 1", "EXPORT"),
        (r"select 'it\'s'; delete from t where x = 'a'", "DELETE"),
        ("select 1 # it's\n; delete from t where x = 'a'", "DELETE"),
        ("/*!50000 drop table t */", "DROP"),
        ("pragma user_version = 2", "PRAGMA"),
        ("pragma application_id(7)", "PRAGMA"),
        ("frobnicate t", "FROBNICATE"),
    ],
)
def test_any_other_sql_is_a_change(sql, verb):
    assert change_made_by(sql) == verb


@pytest.mark.parametrize(
    "sql",
    [
        "select date_trunc('day', t), count(*) filter (where x in (1, 2)), sum(x) over (order by t) from a group by 1",
        "with recursive a(n) as (values (1)), b (m) as (select 2) select n::numeric(4, 1) from a, (select 1) c(x)",
        "select cast(x as varchar(9)), percentile_cont(0.5) within group (order by x) from unnest(y) as u(x)",
        "select pg_catalog.version(), current_schema(), 'pay(1)' where not exists (select 1) and (a or (b))",
        "copy t (a, b) to stdout with (format csv)",
        "explain (analyze, buffers) select 1",
        "create temp table t (a varchar(3), primary key (a))",
        "set @a = round(1.5)",
    ],
)
def test_a_query_that_calls_built_in_functions_changes_no_server(sql):
    assert change_on_server(sql) is None


@pytest.mark.parametrize(
    "sql",
    [
        "select pay(1)",
        "select * from billing.pay (1)",
        "select coalesce(pay(id), 0) as paid from orders",
        "with a as (select pay(1)) select * from a",
        "SET @a = pay(1)",
    ],
)
def test_a_query_that_calls_any_other_function_may_change_a_server(sql):
    assert change_on_server(sql) == "ran pay() on a database server"


DRIVER = """
paramstyle = "qmark"
class Base:
    def execute(self, command): pass
    def callproc(self, name): pass
class RowsAsDicts(Base):
    def fetchone(self): pass
class RowsAsTuples(Base):
    def fetchone(self): pass
"""


@pytest.mark.parametrize("cursor", ["RowsAsDicts", "RowsAsTuples"])
def test_the_cursor_of_an_unknown_driver_is_seen_whatever_it_is_called(notebook, cursor):
    notebook.write({"warehouse.py": DRIVER})
    notebook.plain(f"import warehouse\ncursor = warehouse.{cursor}()")
    query = notebook.step("cursor.execute('select 1')")
    assert (query.marks, query.remote) == ([], True)
    seen = notebook.step("cursor.execute(command=b'delete from t'); cursor.callproc('pay'); cursor.execute(object())")
    assert seen.marks == [f"ran {verb} on a database server" for verb in ("DELETE", "CALL", "SQL")]


def test_a_driver_that_the_step_imports_is_seen(notebook):
    notebook.write({"warehouse.py": DRIVER})
    seen = notebook.step("import warehouse\nwarehouse.RowsAsDicts().execute('delete from t')")
    assert seen.marks == ["ran DELETE on a database server"]


def test_a_sqlite_cursor_of_the_users_own_class_is_seen(notebook):
    notebook.plain("import sqlite3\nclass Mine(sqlite3.Cursor): pass\ncursor = sqlite3.connect('d.db').cursor(Mine)")
    assert notebook.step("cursor.execute('create table t (x)')").marks == ["ran CREATE on d.db"]
    assert isinstance(notebook.names["cursor"], notebook.names["Mine"])


def test_a_duckdb_setting_is_not_marked(notebook):
    notebook.plain("import duckdb\ncon = duckdb.connect('d.db')")
    assert notebook.step("con.execute(\"pragma default_order='desc'; set global threads = 1\")").marks == []


def test_a_transaction_that_has_reached_the_file_is_no_part_of_its_version(notebook):
    seen = notebook.step(
        "import sqlite3\ncon = sqlite3.connect('d.db')\ncon.execute('pragma cache_size = 5')\n"
        "con.execute('create table t (x)')\ncon.executemany('insert into t values (?)', [['a' * 999]] * 200)\n"
        "con.commit()"
    )
    path = notebook.root / "d.db"
    committed = path.read_bytes()
    notebook.plain("con.execute('update t set x = x || 1234567890 || x')")
    assert path.read_bytes() != committed
    assert same_version(file_version(str(path)), seen.wrote[str(path)])


def test_a_plain_cell_that_only_moves_a_databases_log_into_it_changes_nothing(notebook):
    notebook.plain("import sqlite3, time\ncon = sqlite3.connect('d.db')\ncon.execute('pragma journal_mode = wal')")
    (path,) = notebook.step("con.execute('create table t (x)'); time.sleep(0.05)").wrote
    assert notebook.step("con.execute('pragma wal_checkpoint(truncate)')", only={path}, digest=None).wrote == {}


def test_a_write_to_a_file_attached_to_a_database_in_memory_is_marked(notebook):
    notebook.plain("import sqlite3; db = sqlite3.connect(':memory:'); db.execute('attach ? as shop', ['shop.db'])")
    notebook.plain("db.execute('create table shop.orders (n)')")
    assert not notebook.step("db.execute('create table mine as select * from shop.orders')").marks
    assert notebook.step("db.execute('insert into orders values (1)'); db.close()").marks == ["ran INSERT on shop.db"]
    script = "attach 'shop.db' as shop; delete from orders"
    assert notebook.step(f"sqlite3.connect(':memory:').executescript({script!r})").marks == ["ran DELETE on shop.db"]


def test_a_write_through_a_connection_that_is_older_than_the_hooks_is_marked(notebook):
    notebook.observer.close()
    notebook.plain("import sqlite3; db = sqlite3.connect('shop.db'); cursor = db.execute('create table orders (n)')")
    notebook.observer = Observer(notebook.names, ignore=[])
    assert not notebook.step("db.execute('select * from orders')").marks
    assert notebook.step("cursor.execute('insert into orders values (1)')").marks == ["ran INSERT on shop.db"]
    assert notebook.step("db.execute('delete from orders'); db.close()").marks == ["ran DELETE on shop.db"]
