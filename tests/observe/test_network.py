import gzip
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from nb_durable.errors import DurableError


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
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
        notebook.plain("import asyncio, httpx, requests, urllib.request, urllib3, tornado.httpclient")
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
    assert seen.marks == ["sent DELETE to 127.0.0.1"]
    with notebook.observer.declared():
        assert notebook.step(code).marks == []


@pytest.fixture
def model_client(notebook, server):
    server.reply_headers, server.body = {"Content-Type": "application/json"}, b'{"data": [{"embedding": [1]}]}'
    notebook.plain("import openai\nclient = openai.OpenAI(base_url=url, api_key='none')")


@pytest.mark.parametrize(
    "code",
    [
        "client.chat.completions.create(model='m', messages=[])",
        "client.embeddings.create(model='m', input='a')",
        "client.responses.with_raw_response.create(model='m', input='a')",
        "client.responses.input_tokens.count(model='m', input='a')",
        "client.post('/v1/messages?beta=true', cast_to=object)",
        "client.post('/api/generate', cast_to=object)",
        "asyncio.run(openai.AsyncOpenAI(base_url=url, api_key='none').moderations.create(input='a'))",
        "requests.post(url + '/v1/chat/completions')",
        "requests.post(url + '/v1beta/models/m:generateContent')",
    ],
)
def test_asking_a_model_for_an_answer_is_not_marked(notebook, model_client, code):
    assert notebook.step(code).marks == []


@pytest.mark.parametrize(
    "code",
    [
        "client.fine_tuning.jobs.create(model='m', training_file='f')",
        "client.batches.create(completion_window='24h', endpoint='/v1/chat/completions', input_file_id='f')",
        "client.files.create(file=b'1', purpose='batch')",
        "client.chat.completions.update('id', metadata={})",
        "client.delete('/responses', cast_to=object)",
        "client.post('/threads/1/messages', cast_to=object)",
        "client.post('/v1/messages/batches', cast_to=object)",
        "client.post('/v1beta/models/m:batchGenerateContent', cast_to=object)",
        "client.post('/something/new', cast_to=object)",
        "requests.post(url + '/v1/messages')",
    ],
)
def test_any_other_request_is_marked_even_through_a_models_client(notebook, model_client, code):
    assert len(notebook.step(code).marks) == 1


def marks_of_post(notebook, path, **options):
    notebook.names["options"] = options
    return notebook.step(f"requests.post(url + {path!r}, **options)").marks


BIGQUERY = "/bigquery/v2/projects/p"


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/graphql", {"query": "{ viewer { login } }"}),
        ("/api", {"query": 'query Q($a: In = {b: "} mutation"}) { mutation { ...F } } fragment F on T { x }'}),
        ("/graphql", [{"query": "query { a }", "variables": {}}, {"query": "# mutation\n{ b }"}]),
        ("/books/_search?scroll=1m", {"query": {"match_all": {}}}),
        (f"{BIGQUERY}/queries", {"query": "select my.udf(x) from `p.d.t`"}),
        (f"{BIGQUERY}/jobs?prettyPrint=false", {"configuration": {"query": {"query": "select 1"}}}),
        ("/session/v1/login-request?request_id=1", {"data": {}}),
        ("/queries/v1/query-request?requestId=1", {"sqlText": "select 1"}),
    ],
)
def test_a_query_that_travels_as_a_post_is_not_marked(notebook, server, path, body):
    assert marks_of_post(notebook, path, json=body) == []


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/graphql", {"query": "mutation { pay }"}),
        ("/graphql", {"query": "query A { a } mutation B { pay }", "operationName": "B"}),
        ("/graphql", [{"query": "{ a }"}, {"query": "mutation { pay }"}]),
        ("/saved-searches", {"query": "query planning"}),
        ("/saved-searches", {"query": "{ a }", "name": "mine"}),
        ("/books/_delete_by_query", {"query": {"match_all": {}}}),
        (f"{BIGQUERY}/queries", {"query": "delete from t where true"}),
        (f"{BIGQUERY}/jobs", {"configuration": {"query": {"query": "select 1", "destinationTable": {}}}}),
        (f"{BIGQUERY}/jobs", {"configuration": {"load": {}}}),
        ("/queries/v1/query-request", {"sqlText": "insert into t values (1)"}),
        ("/session", {"user": "ada"}),
        ("/orders", []),
    ],
)
def test_a_post_that_only_looks_like_a_query_is_marked(notebook, server, path, body):
    assert marks_of_post(notebook, path, json=body) == ["sent POST to 127.0.0.1"]


def test_a_compressed_query_is_not_marked(notebook, server):
    body, headers = gzip.compress(b'{"sqlText": "select 1"}'), {"Content-Encoding": "gzip"}
    assert marks_of_post(notebook, "/queries/v1/query-request", data=body, headers=headers) == []


@pytest.mark.parametrize(
    ("service", "call", "marked"),
    [
        ("dynamodb", "get_item(TableName='books', Key={'id': {'S': '1'}})", False),
        ("dynamodb", "scan(TableName='books')", False),
        ("dynamodb", "execute_statement(Statement='select * from books')", False),
        ("dynamodb", "execute_statement(Statement='delete from books')", True),
        ("dynamodb", "put_item(TableName='books', Item={'id': {'S': '1'}})", True),
        ("athena", "start_query_execution(QueryString='select 1')", False),
        ("athena", "start_query_execution(QueryString='drop table t')", True),
        ("sns", "list_topics()", False),
        ("sns", "publish(TopicArn='t', Message='Action=GetThing')", True),
    ],
)
def test_a_call_to_aws_is_marked_by_its_operation(notebook, server, monkeypatch, service, call, marked):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server.body = b"<R><ListTopicsResult/><PublishResult/></R>" if service == "sns" else b"{}"
    login = "aws_access_key_id='dummy', aws_secret_access_key='dummy'"
    notebook.plain(f"import boto3\nclient = boto3.client({service!r}, 'us-east-1', endpoint_url=url, {login})")
    assert bool(notebook.step(f"client.{call}").marks) == marked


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
