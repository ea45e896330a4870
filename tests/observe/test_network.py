import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from nb_durable.errors import DurableError
from nb_durable.observe.statements import change_made_by


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(self.server.status)
        for name, value in self.server.reply_headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(self.server.body)))
        self.end_headers()
        self.wfile.write(self.server.body)

    do_POST = do_DELETE = do_GET

    def log_message(self, *args):
        pass


@pytest.fixture
def server(notebook, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.reply_headers, server.body = 200, {}, b"one"
        notebook.names["url"] = f"http://127.0.0.1:{server.server_port}"
        notebook.plain("import asyncio, httpx, requests, smtplib, urllib.request, urllib3, tornado.httpclient")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    "code",
    [
        "requests.request(method, url + '/hook/secret')",
        "urllib.request.urlopen(urllib.request.Request(url, method=method)).close()",
        "urllib3.request(method, url)",
        "httpx.request(method, url)",
        "asyncio.run(httpx.AsyncClient().request(method, url))",
        "tornado.httpclient.HTTPClient().fetch(url, method=method)",
    ],
)
def test_a_request_other_than_a_get_is_marked(notebook, server, code):
    seen = notebook.step(f"method = 'GET'; {code}")
    assert seen.remote and not seen.marks and not notebook.step("pass").remote
    seen = notebook.step(f"method = 'DELETE'; {code}")
    assert (seen.marks, seen.inputs) == (["sent DELETE to 127.0.0.1"], {})
    with notebook.observer.declared():
        assert notebook.step(code).marks == []


def test_a_model_clients_request_is_not_marked(notebook, server):
    client = {"__name__": "openai._base_client", "__file__": "/site-packages/openai/_base_client.py"}
    exec("import httpx\ndef ask(url): httpx.post(url)", client)
    notebook.names["ask"] = client["ask"]
    assert notebook.step("ask(url); requests.post(url + '/v1/chat/completions')").marks == []


def test_mail_is_marked_before_it_is_sent(notebook, server):
    seen = notebook.step("try: smtplib.SMTP(local_hostname='x').mail('me')\nexcept smtplib.SMTPException: pass")
    assert seen.marks == ["sent mail"]


@pytest.mark.parametrize(
    ("sql", "verb"),
    [
        ("select * from t for update", None),
        ("-- drop\n(SELECT 'insert; delete', \"update\")", None),
        ("begin; set x = 1; create temp table t (x); commit", None),
        ("with a as (select 1) select replace(x, 'a', 'b') from a", None),
        ("with a as (delete from t returning *) select * from a", "DELETE"),
        ("select * into copy_of_t from t", "INTO"),
        ("select 1; drop table t", "DROP"),
        ("copy t from stdin", "COPY"),
        ("call pay()", "CALL"),
    ],
)
def test_sql_other_than_a_query_is_known(sql, verb):
    assert change_made_by(sql) == verb


@pytest.mark.parametrize("header", ["ETag", "Last-Modified", "X-Nothing"])
def test_a_watched_url_goes_by_its_validator_or_else_its_content(notebook, server, header):
    server.reply_headers = {header: "1"}
    seen = notebook.step("watch.add_watched(url)")
    assert not notebook.changed(seen)
    server.body = b"two"
    assert bool(notebook.changed(seen)) == (header == "X-Nothing")
    server.reply_headers = {header: "2"}
    assert notebook.changed(seen)
    server.status = 503
    with pytest.raises(DurableError, match="cannot tell whether"):
        notebook.changed(seen)


@pytest.mark.parametrize("spec", ["d/e/a.csv", "d", "d/**/*.csv"])
def test_a_watched_path_goes_by_content(notebook, spec):
    missing = notebook.step(f"watch.add_watched({spec!r})")
    notebook.write({"d/e/a.csv": "1"})
    seen = notebook.step(f"watch.add_watched({spec!r})")
    os.utime("d/e/a.csv", (1, 1))
    assert notebook.changed(missing) and not notebook.changed(seen)
    notebook.write({"d/e/a.csv": "2"})
    assert notebook.changed(seen) == {f"watch:{spec}"}
