"""Real clients of Redis, MongoDB and PostgreSQL, against real servers on loopback."""

import contextlib
import os
import shutil
import signal
import socketserver
import subprocess
import tempfile
import threading
import time

import pytest
from support.lab import DIED
from support.object_store import free_ports

from nb_durable.observe import Observer
from nb_durable.secrets.keyring import keyring
from nb_durable.secrets.known import known

PASSWORD = "only-good-on-loopback-7f3a9c1e"


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


@contextlib.contextmanager
def serving(command, ask, **options):
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    try:
        deadline = time.monotonic() + 90
        while True:
            try:
                ask()
                break
            except Exception:
                assert server.poll() is None and time.monotonic() < deadline, f"{command[0]} did not start"
                time.sleep(0.1)
        yield
    finally:
        server.send_signal(signal.SIGINT)  # PostgreSQL would wait for its clients after SIGTERM
        server.wait()


@pytest.fixture(scope="module")
def redis_url(tmp_path_factory):
    import redis

    (port,) = free_ports(1)
    url = f"redis://:{PASSWORD}@127.0.0.1:{port}/1"
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--requirepass", PASSWORD]
    with redis.from_url(url) as client, serving(command, client.ping, cwd=tmp_path_factory.mktemp("redis")):
        yield url


@pytest.fixture(scope="module")
def mongo_url(tmp_path_factory):
    import pymongo

    def add_user():
        with pymongo.MongoClient("127.0.0.1", port, serverSelectionTimeoutMS=500) as client:
            client.admin.command("createUser", "ada", pwd=PASSWORD, roles=["root"])

    (port,) = free_ports(1)
    command = [program("mongod"), "--bind_ip=127.0.0.1", f"--port={port}", "--nounixsocket", "--dbpath=."]
    with serving(command, add_user, cwd=tmp_path_factory.mktemp("mongo")):
        yield f"mongodb://ada:{PASSWORD}@127.0.0.1:{port}"


@pytest.fixture(scope="module")
def postgres_url():
    import psycopg

    def prepare():
        with psycopg.connect(url) as connection:
            connection.execute("create table jobs (n int)")
            connection.execute("create function pay(n int) returns void language sql as 'insert into jobs values (n)'")

    (port,) = free_ports(1)
    url = f"postgresql://ada:{PASSWORD}@127.0.0.1:{port}/postgres"
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder}
        if os.geteuid() == 0:  # which PostgreSQL refuses
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        subprocess.run([program("initdb"), "-N", "-A", "trust", "-U", "ada", "data"], check=True, **options)
        with serving([program("postgres"), "-D", "data", "-h", "127.0.0.1", f"-p{port}", "-k", ""], prepare, **options):
            yield url


# The server's fixture, and how the client connects, reads, writes and counts what was written.
CLIENTS = {
    "redis": (
        "redis_url",
        "import redis; client = redis.from_url(url)",
        "client.get('a'), client.hgetall('b'), list(client.scan_iter()), client.pipeline().mget('a', 'c').execute()",
        "client.rpush('jobs', 1)",
        "client.llen('jobs')",
    ),
    "pymongo": (
        "mongo_url",
        "import pymongo; client = pymongo.MongoClient(url)",
        "client.db.jobs.find_one(), list(client.db.jobs.aggregate([{'$limit': 1}])), client.db.list_collection_names()",
        "client.db.jobs.insert_one({'n': 1})",
        "client.db.jobs.count_documents({})",
    ),
    "psycopg": (
        "postgres_url",
        "import psycopg; client = psycopg.connect(url, autocommit=True)",
        "client.execute('select max(n) from jobs').fetchall()",
        "client.execute('insert into jobs values (%s)', [1])",
        "client.execute('select * from jobs').rowcount",
    ),
    "psycopg2": (
        "postgres_url",
        "import psycopg2; client = psycopg2.connect(url); client.autocommit = True",
        "client.cursor().execute('select max(n) from jobs')",
        "client.cursor().execute('select pay(%s)', [1])",
        "(lambda cursor: cursor.execute('select * from jobs') or cursor.rowcount)(client.cursor())",
    ),
}


@pytest.fixture(params=CLIENTS)
def client(request):
    server, connect, *uses = CLIENTS[request.param]
    return f"import os; url = os.environ['SERVER_URL']\n{connect}", *uses, request.getfixturevalue(server)


def test_a_step_that_only_read_resumes_after_a_crash_with_no_question(lab, client):
    connect, read, _, _, url = client
    notebook = f"%%step load\n{connect}\n{read}\nwitness.crash()"
    assert lab.run(notebook, SERVER_URL=url)[-1].error == DIED
    assert not lab.run(notebook, SERVER_URL=url)[-1].error


def test_a_step_that_wrote_asks_after_a_crash(lab, client):
    connect, _, write, count, url = client
    notebook = f"{connect}\n---\nprint({count})\n---\n%%step push\n{write}\nwitness.crash()"
    first, second = (lab.run(notebook, SERVER_URL=url) for _ in range(2))
    assert "NBD-0014" in second[-1].error
    assert int(second[-2].stdout) == int(first[-2].stdout) + 1


def test_a_step_replays_with_a_client_from_a_plain_cell(lab, client):
    connect, _, _, count, url = client
    notebook = f"{connect}\n---\n%%step load\nwitness.ran('load')\nn = {count}\n---\nprint(n)"
    first, second = (lab.run(notebook, SERVER_URL=url) for _ in range(2))
    assert first[-1].stdout == second[-1].stdout != ""
    assert lab.counts()["load"] == 1, second[-2].said


@pytest.mark.parametrize("header", ["", "%%step choose\n"], ids=["in a plain cell", "in a step"])
@pytest.mark.parametrize(
    ("connect", "execute"),
    [
        ("import psycopg; db = psycopg.connect(url)", "db.execute"),
        (
            "import psycopg2; db = psycopg2.connect(url); cursor = db.cursor()",
            "(lambda sql: cursor.execute(sql) or cursor)",
        ),
        ("import sqlalchemy; db = sqlalchemy.create_engine(url).connect()", "db.exec_driver_sql"),
        (
            "import sqlalchemy; db = sqlalchemy.create_engine(url, isolation_level='AUTOCOMMIT')\n"
            "def execute(sql):\n    with db.connect() as line: return line.exec_driver_sql(sql)",
            "execute",
        ),
    ],
    ids=["psycopg", "psycopg2", "sqlalchemy", "pooled"],
)
def test_what_is_set_on_a_connection_holds_for_the_steps_below(lab, postgres_url, connect, execute, header):
    for zone, query in (("UTC", "show timezone"), ("Asia/Tokyo", "show timezone"), ("Asia/Tokyo", "SHOW timezone")):
        cells = (
            f"import os; url = os.environ['SERVER_URL']\n{connect}",
            f"""{header}{execute}("set timezone = '{zone}'");""",
        )
        notebook = "\n---\n".join([*cells, f"%%step load\nzone = {execute}({query!r}).fetchone()[0]", "print(zone)"])
        assert lab.run(notebook, SERVER_URL=postgres_url)[-1].stdout == f"{zone}\n"


@pytest.mark.parametrize(
    ("cells", "edit"),
    [
        (
            "import psycopg; db = psycopg.connect(url)\n---\ndb.row_factory = psycopg.rows.tuple_row\n---\n"
            "%%step load\nrow = db.execute('select 1 as n').fetchone()",
            ("tuple_row", "dict_row"),
        ),
        (
            "from sqlalchemy import *; db = create_engine(url, connect_args={'options': '-c timezone=UTC'})\n---\n"
            "%%step load\nwith db.connect() as line: row = line.scalar(text('show timezone'))",
            ("UTC", "Asia/Tokyo"),
        ),
        (
            "from sqlalchemy import *; db = create_engine(url, isolation_level='AUTOCOMMIT')\n---\n"
            "@event.listens_for(db, 'connect')\ndef prepare(raw, record): raw.execute('set timezone = \"UTC\"')\n---\n"
            "%%step load\nwith db.connect() as line: row = line.scalar(text('show timezone'))",
            ('UTC"', 'Asia/Tokyo"'),
        ),
    ],
    ids=["row factory", "connect_args", "listener"],
)
def test_an_option_that_the_url_does_not_show_is_an_input(lab, postgres_url, cells, edit):
    notebook = f"import os; url = os.environ['SERVER_URL']\n{cells}\n---\nprint(row)"
    texts = notebook, notebook, notebook.replace(*edit)
    first, same, edited = (lab.run(text, SERVER_URL=postgres_url) for text in texts)
    assert "replayed from" in same[-2].said
    assert first[-1].stdout != edited[-1].stdout != ""


class FolderServer(socketserver.StreamRequestHandler):
    """As much of FTP as it takes to log in and change folder."""

    def handle(self):
        folder = ""
        self.wfile.write(b"220 ready\r\n")
        with contextlib.suppress(ConnectionError):
            for line in self.rfile:
                folder += f"/{line[4:-2].decode()}" * line.startswith(b"CWD")
                self.wfile.write(f'257 "{folder}"\r\n'.encode())


def test_the_folder_that_a_step_chose_on_an_ftp_server_holds_below(lab):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), FolderServer) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        connect = f"import ftplib; ftp = ftplib.FTP(); ftp.connect(*{server.server_address}); ftp.login();"
        for year in ("2026", "2026", "2027"):
            steps = f"%%step go\nftp.cwd('{year}');", "%%step look\nwitness.ran('look'); seen = ftp.pwd()"
            shown = lab.run("\n---\n".join([connect, *steps, "print(seen, ftp.pwd())"]))
            assert shown[-1].stdout == f"/{year} /{year}\n"
        server.shutdown()
    assert lab.counts()["look"] == 2


@pytest.fixture
def marks_of():
    """Executes code in this process, and gives its marks."""
    names = {"__name__": "__main__"}
    observer = Observer(names, ignore=[])

    def execute(code, **more):
        names.update(more)
        watch = observer.watch(digest=None, on_mark=lambda what: None)
        exec(code, names)
        seen = watch.stop()
        assert not seen.fault
        return seen.marks

    yield execute
    observer.close()


def test_the_password_of_a_server_is_a_credential(marks_of, client, monkeypatch):
    connect, read, _, _, url = client
    monkeypatch.setenv("SERVER_URL", url)
    monkeypatch.setattr(known, "uses", {})
    marks_of(f"{connect}\n{read}\nclient.close()")
    assert keyring().is_credential("SERVER_URL")


def test_an_async_redis_client_is_judged_by_its_commands(marks_of, redis_url):
    code = """
import asyncio, redis.asyncio
async def main():
    async with redis.asyncio.from_url(url) as client:
        await client.pipeline().get("a").set("large", bytes(3_000_000)).get("large").delete("large").execute()
asyncio.run(main())
"""
    assert marks_of(code, url=redis_url) == ["sent SET to Redis", "sent DEL to Redis"]


@pytest.mark.parametrize("options", ["", "/?compressors=zlib"])
def test_a_mongo_pipeline_is_marked_if_it_stores_its_result(marks_of, mongo_url, options):
    code = "import pymongo\nwith pymongo.MongoClient(url) as client: client.db.jobs.aggregate([stage])"
    assert marks_of(code, url=mongo_url + options, stage={"$limit": 1}) == []
    assert marks_of(code, stage={"$out": "copy"}) == ["sent aggregate to MongoDB"]


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2", "pg8000"])
def test_sqlalchemy_and_pandas_are_marked_only_when_they_write(marks_of, postgres_url, driver):
    pytest.importorskip(driver)
    url = postgres_url.replace("postgresql", f"postgresql+{driver}")
    connect = "import pandas, sqlalchemy\nengine = sqlalchemy.create_engine(url)\n"
    assert marks_of(f"{connect}frame = pandas.read_sql('jobs', engine)", url=url) == []
    assert "ran CREATE on a database server" in marks_of(f"frame.to_sql('{driver}', engine); engine.dispose()")


def test_a_statement_that_an_earlier_cell_prepared_is_marked_when_it_executes(marks_of, postgres_url):
    pytest.importorskip("asyncpg")
    prepare = """
import asyncio, asyncpg
run = (loop := asyncio.new_event_loop()).run_until_complete
connection = run(asyncpg.connect(url))
run(connection.fetch("select array_agg(n) from jobs"))
insert = run(connection.prepare("insert into jobs values ($1)"))
"""
    assert marks_of(prepare, url=postgres_url) == []
    assert marks_of("run(insert.fetch(1)); run(connection.close()); loop.close()") == [
        "ran INSERT on a database server"
    ]
