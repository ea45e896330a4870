import contextlib
import tempfile
from pathlib import Path

import httpx
import pytest
from support.commands import start, until
from support.front_end import Server
from support.lab import LOAD, Lab
from support.object_store import free_ports

TOKEN = "0123456789abcdef"
# Denies the action on the resource that a request names, so one server can try every rule.
CONFIG = """
from jupyter_server.auth import Authorizer

class Obliging(Authorizer):
    def is_authorized(self, handler, user, action, resource):
        return handler.request.headers.get("X-Deny") != f"{action} {resource}"

c.ServerApp.authorizer_class = Obliging
c.ServerApp.jpserver_extensions = dict.fromkeys(
    ["jupyterlab", "notebook", "notebook_shim", "jupyter_lsp", "jupyter_server_terminals"], False
)
"""


@contextlib.contextmanager
def serving(lab, *, unix=False):
    """A real server, which finds the extension by the file that installing the package left."""
    (config := lab.root / "server.py").write_text(CONFIG)
    port, socket = free_ports(1)[0], str(lab.root / "server.sock")
    where = [f"--sock={socket}"] if unix else ["--ip=127.0.0.1", f"--port={port}", "--port-retries=0"]
    words = [f"--config={config}", "--allow-root", "--no-browser", "--ServerApp.base_url=/user/a/", *where]
    env = {"JUPYTER_TOKEN": TOKEN, "JUPYTER_RUNTIME_DIR": lab.root / "run", "JUPYTER_CONFIG_DIR": lab.root / "config"}
    process = start(lab, *words, "--log-level=CRITICAL", program="jupyter-server", **env)
    client = httpx.Client(
        base_url=f"http://127.0.0.1:{port}/user/a/nb-durable/v1",
        transport=httpx.HTTPTransport(uds=socket if unix else None),
        headers={"Authorization": f"Bearer {TOKEN}"},
        timeout=90,
        trust_env=False,
    )

    def answers():
        assert process.poll() is None, process.communicate()
        with contextlib.suppress(httpx.TransportError):
            return client.get("/runs").raise_for_status()

    try:
        until(answers)
        yield client
    finally:
        client.close()
        process.kill()
        process.wait()


@pytest.fixture
def serve(lab):
    return lambda **options: serving(lab, **options)


@pytest.fixture(scope="module")
def shared():
    """One server for the tests that start no run."""
    with tempfile.TemporaryDirectory(prefix="lab") as root, serving(lab := Lab(Path(root).resolve())) as client:
        yield lab, client


@pytest.fixture
def server(shared):
    return Server(*shared)


@pytest.fixture
def cells(server):
    declare = f"@durable.write\ndef send(text):\n    witness.ran('sent {server.folder}')"
    return [LOAD, declare, f"%%step announce\nwitness.ran('step {server.folder}')\nsend('hello')"]
