"""Each cloud's login, as its own tools leave it, reaches a server on loopback. No test leaves this machine."""

import hashlib
import json
import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from nb_durable.journal.mirror import credentials

# In a process of its own, since the clients read the home folder and the variables as they are imported.
WRITE = """
import pathlib, sys
from nb_durable.errors import DurableError
from nb_durable.journal.mirror.buckets import open_bucket
from nb_durable.settings import load_settings
try:
    open_bucket(load_settings(pathlib.Path.cwd())).put("name", b"data")
except (DurableError, OSError) as error:
    print(error)
"""
SSO = """
[profile work]
sso_session = company
sso_account_id = 111122223333
sso_role_name = Analyst
region = eu-north-1
[sso-session company]
sso_start_url = https://login.invalid/start
sso_region = eu-north-1
"""


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.server.requests.append((self.command, self.path, self.headers.get("Authorization", "")))
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        role = {"accessKeyId": "FROMSSO", "secretAccessKey": "s", "sessionToken": "t", "expiration": 4 * 10**12}
        body = json.dumps({"roleCredentials": role}).encode() if "/federation/credentials" in self.path else b""
        self.send_response(403 if self.command == "CONNECT" else 200)
        self.send_header("ETag", '"1"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = do_POST = do_CONNECT = answer

    def log_message(self, *args):
        pass


class Machine:
    """An empty home folder, and one server that stands for every service and is the proxy for any other address."""

    def __init__(self, home, server):
        self.home, self.server, self.url = home, server, f"http://127.0.0.1:{server.server_port}"
        self.env = {"HOME": str(home), "PATH": str(home / "bin"), "AWS_EC2_METADATA_DISABLED": "true"}
        self.env |= dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), self.url.removeprefix("http://"))
        self.env |= dict.fromkeys(
            ("AWS_METADATA_ENDPOINT", "AZURE_MSI_ENDPOINT", "HTTP_PROXY", "HTTPS_PROXY"), self.url
        )
        self.env |= {"NO_PROXY": "127.0.0.1", "AWS_ENDPOINT_URL": self.url, "AZURE_STORAGE_ENDPOINT": self.url}
        self.env |= {"AZURE_STORAGE_ACCOUNT_NAME": "account"}

    def has(self, name, text):
        (path := self.home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text if isinstance(text, str) else json.dumps(text))
        path.chmod(0o700)

    def write(self, url, **env):
        """Returns the error."""
        env = {name: value for name, value in {**self.env, "NB_DURABLE_MIRROR": url, **env}.items() if value}
        return subprocess.check_output([sys.executable, "-c", WRITE], env=env, cwd=self.home, text=True)

    @property
    def login(self):
        method, path, authorization = self.server.requests[-1]
        assert method == "PUT" and path.endswith("name")
        return authorization

    def has_sso_token(self, expires):
        name = hashlib.sha1(b"company").hexdigest()
        self.has(".aws/config", SSO)
        self.has(f".aws/sso/cache/{name}.json", {"accessToken": "token", "expiresAt": expires})


@pytest.fixture
def machine(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield Machine(tmp_path, server)
        server.shutdown()


@pytest.mark.parametrize(
    ("url", "remedy"),
    [
        ("s3://runs/a", "aws sso login"),
        ("https://runs.s3.eu-west-1.amazonaws.com/a", "aws sso login"),
        ("az://runs/a", "az login"),
        ("gs://runs/a", "gcloud auth application-default login"),
    ],
)
def test_a_missing_credential_is_named_and_nobody_is_asked(machine, url, remedy):
    error = machine.write(url)
    assert error.startswith("NBD-0001") and "none were found" in error and remedy in error
    assert not machine.server.requests


def test_a_profile_gives_its_key_region_and_endpoint(machine):
    machine.has(".aws/credentials", "[work]\naws_access_key_id = FROMFILE\naws_secret_access_key = secret")
    machine.has(".aws/config", f"[profile work]\nregion = eu-west-3\nendpoint_url = {machine.url}")
    assert not machine.write("s3://runs/a", AWS_PROFILE="work", AWS_ENDPOINT_URL=None)
    assert "Credential=FROMFILE/" in machine.login and "/eu-west-3/s3/" in machine.login


def test_variables_come_before_a_profile_whose_region_still_counts(machine):
    machine.has(".aws/config", "[default]\nregion = eu-west-3\naws_access_key_id = A\naws_secret_access_key = b")
    assert not machine.write("s3://runs/a", AWS_ACCESS_KEY_ID="FROMENV", AWS_SECRET_ACCESS_KEY="secret")
    assert "Credential=FROMENV/" in machine.login and "/eu-west-3/s3/" in machine.login


def test_an_sso_login_is_exchanged_for_a_key(machine):
    machine.has_sso_token("2099-01-01T00:00:00Z")
    assert not machine.write("s3://runs/a", AWS_PROFILE="work")
    assert "Credential=FROMSSO/" in machine.login and "/eu-north-1/s3/" in machine.login


@pytest.mark.parametrize(("profile", "cause"), [("work", "expired"), ("wrok", "wrok")])
def test_a_profile_that_cannot_be_used_says_why(machine, profile, cause):
    machine.has_sso_token("2020-01-01T00:00:00Z")
    error = machine.write("s3://runs/a", AWS_PROFILE=profile)
    assert error.startswith("NBD-0001") and cause in error and "aws sso login" in error
    assert not machine.server.requests


def test_az_login_gives_its_token(machine):
    token = {"accessToken": "from-az", "tokenType": "Bearer", "expiresOn": "2099-01-01 00:00:00.000000"}
    machine.has("bin/az", f"#!/bin/sh\necho '{json.dumps(token | {'expires_on': int(time.time()) + 3600})}'")
    assert not machine.write("az://runs/a")
    assert machine.login == "Bearer from-az"


def test_az_that_is_logged_out_is_quoted(machine):
    machine.has("bin/az", "#!/bin/sh\necho 'Please run az login' >&2; exit 1")
    assert "Please run az login" in machine.write("az://runs/a")
    assert not machine.server.requests


def test_an_azure_key_needs_no_az(machine):
    assert not machine.write("az://runs/a", AZURE_STORAGE_ACCOUNT_KEY="c2VjcmV0")
    assert machine.login.startswith("SharedKey account:")


def test_gclouds_default_credentials_sign_a_request(machine):
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    key = rsa.generate_private_key(65537, 2048).private_bytes(*form).decode()
    account = {"type": "service_account", "private_key": key, "private_key_id": "1", "client_email": "a@b.invalid"}
    machine.has("elsewhere/application_default_credentials.json", account)
    env = {"CLOUDSDK_CONFIG": str(machine.home / "elsewhere"), "GOOGLE_BASE_URL": machine.url}
    assert not machine.write("gs://runs/a", **env)
    assert machine.login.startswith("Bearer ey")


@pytest.mark.parametrize("url", ["s3://runs/a", "az://runs/a", "gs://runs/a"])
def test_a_machines_own_role_is_left_to_obstore_when_asked_for(machine, monkeypatch, url):
    """No store is made, so nothing is sent."""
    monkeypatch.setattr(os, "environ", machine.env)
    assert credentials.for_store(url, machine_identity=True) == {}
