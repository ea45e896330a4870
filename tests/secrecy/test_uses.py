"""What makes a secret a credential, seen with real clients and a real server on loopback."""

import hashlib
import http.server
import threading

import pytest

from nb_durable.observe import Observer, holds
from nb_durable.secrets.keyring import keyring
from nb_durable.secrets.known import known

OLD, NEW = "first-7f3a9c1e5b2d4f60", "second-1b8e6d2a9c4f7e35"
HEADER = "requests.get(url, headers={'Authorization': 'Bearer ' + token})\n"
# As an installed driver would: it proves the password, and never sends it.
DRIVER = """
import hmac, os, socket
def connect(port, password):
    with socket.create_connection(("127.0.0.1", port)) as link:
        link.sendall(hmac.digest(password.encode(), b"nonce", "sha256").hex().encode() + b"\\r\\n")
def setting(name):
    return os.environ[name]
def has(name):
    return name in os.environ
def everything():
    return dict(os.environ)
"""


class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(204)
        self.end_headers()

    do_GET = do_POST = answer

    def log_message(self, *args):
        pass


def digest(data):
    return hashlib.sha256(data).hexdigest()


@pytest.fixture(scope="module")
def port():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture
def changed(monkeypatch, port):
    """Executes a step, changes the variable, and gives the inputs that no longer hold."""
    library = {"__name__": "driver", "__file__": "/site-packages/driver.py"}
    exec(DRIVER, library)
    names = {"__name__": "__main__", "url": f"http://127.0.0.1:{port}/", "port": port, "driver": library}
    exec("import asyncio, hmac, os, urllib.request, httpx, requests", names)
    observer = Observer(names, ignore=[])

    def step(code, name="API_TOKEN", old=OLD, new=NEW):
        with observer.quiet():
            monkeypatch.setenv(name, old)
        known.secrets()  # as a kernel does before each cell
        watch = observer.watch(digest=digest, on_mark=lambda what: None)
        exec(code, names)
        inputs = watch.stop().inputs
        with observer.quiet():
            monkeypatch.setenv(name, new)
        return [key for key, token in inputs.items() if key.startswith("env:") and not holds(key, token, digest)]

    yield step
    observer.close()


@pytest.mark.parametrize(
    "code",
    [
        HEADER,
        "urllib.request.urlopen(urllib.request.Request(url, headers={'X-Api-Key': token})).close()",
        "requests.get(url, auth=('ada', token))",
        "requests.post(url, data={'grant_type': 'client_credentials', 'client_secret': token})",
        "httpx.get(url, auth=(token, ''))",
        "asyncio.run(httpx.AsyncClient().get(url, headers={'PRIVATE-TOKEN': token}))",
        "driver['connect'](port, token)",
    ],
)
def test_a_token_that_is_only_sent_to_log_in_may_be_rotated(changed, code):
    assert changed(f"token = os.environ['API_TOKEN']\n{code}") == []


@pytest.mark.parametrize(
    "code",
    [
        "",
        "requests.get(url, headers={'X-Account': token})",
        HEADER + "requests.get(url, params={'of': token})",
        HEADER + "requests.post(url, json={'padding': 'x' * 3_000_000, 'token': token})",
        HEADER + "hmac.new(token.encode(), b'ada', 'sha256')",
        HEADER + "hmac.digest(b'salt', token.encode(), 'sha256')",
    ],
)
def test_a_token_with_any_other_use_is_an_input(changed, code):
    assert changed(f"token = os.environ['API_TOKEN']\n{code}") == ["env:API_TOKEN"]


def test_a_token_that_only_a_library_reads_may_be_rotated(changed):
    assert changed("driver['setting']('API_TOKEN')") == []


def test_an_address_that_a_library_reads_for_a_query_is_an_input(changed):
    code = "requests.get(url, params={'of': driver['setting']('TOKEN_ADDRESS')})"
    assert changed(code, "TOKEN_ADDRESS") == ["env:TOKEN_ADDRESS"]


@pytest.mark.parametrize("code", ["driver['everything']()", "driver['has']('API_TOKEN')"])
def test_a_library_that_does_not_ask_for_the_value_makes_no_credential(changed, code):
    assert changed(code) == [] and not keyring().is_credential("API_TOKEN")


@pytest.mark.parametrize(("login", "inputs"), [(f"ada:{NEW}", []), (f"bob:{OLD}", ["env:DB_URL"])])
def test_of_a_url_only_the_password_is_a_credential(changed, login, inputs):
    code = "driver['connect'](port, urllib.parse.urlsplit(os.environ['DB_URL']).password)"
    assert changed(code, "DB_URL", f"db://ada:{OLD}@db", f"db://{login}@db") == inputs


@pytest.mark.parametrize("name", ["KERNEL_SIZE", "JPY_PARENT_PID", "COLUMNS", "SLURM_JOB_ID", "USE_AUTH"])
def test_a_variable_that_the_user_asks_for_is_an_input_whatever_it_is_called(changed, name):
    assert changed(f"os.getenv({name!r})", name, "1", "2") == [f"env:{name}"]


def test_a_setting_in_a_copy_of_the_environment_is_an_input(changed):
    assert changed("dict(os.environ)['TERM_MONTHS']", "TERM_MONTHS", "1", "2") == ["env:TERM_MONTHS"]
