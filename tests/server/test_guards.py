"""Who may ask, for which files, and what bad requests get."""

import subprocess
import sys

import pytest
from support.commands import save

from nb_durable.journal import Store
from nb_durable.settings import Settings


def stopped_run(lab, folder):
    journal = Store(Settings(lab.state)).create(folder, str(folder / "n.ipynb"), {}, {"type": "created", "at": 1.0})
    journal.close()
    return journal.ref.id


def test_no_route_answers_without_authentication_or_the_authorizers_leave(shared):
    lab, api = shared
    run = stopped_run(lab, lab.work)
    paths = api.get("/openapi.json").json()["paths"]
    routes = [(method, path.replace("{id}", run)) for path, methods in paths.items() for method in methods]
    assert len(routes) == 7
    for method, path in [*routes, ("get", "/openapi.json"), ("get", "/nothing"), ("options", "/runs")]:
        for credentials in ("", "Bearer wrong"):
            api.cookies.clear()  # the server logs in whoever has once shown the token
            reply = api.request(method, path, headers={"Authorization": credentials})
            assert (reply.status_code, reply.json()["code"]) == (401, "NBD-0028"), path
        denied = {"X-Deny": f"{'execute' if method == 'post' else 'read'} nb_durable"}
        reply = api.request(method, path, headers=denied)
        assert (reply.status_code, reply.json()["code"]) == (403, "NBD-0028"), path
    for denied in ("execute kernels", "write contents"):
        reply = api.post("/runs", json={"notebook": "n.ipynb", "output": "o.ipynb"}, headers={"X-Deny": denied})
        assert reply.status_code == 403


def test_only_what_lies_under_the_root_is_run_or_shown(shared):
    lab, api = shared
    outside = save(lab, "witness.ran('outside')", lab.root / "outside.ipynb")
    save(lab, "witness.ran('hidden')", lab.work / ".hidden.ipynb")
    save(lab, "witness.ran('inside')", lab.work / "inside.ipynb")
    (lab.work / "link.ipynb").symlink_to(outside)
    bodies = [{"notebook": name} for name in ("../outside.ipynb", "link.ipynb", ".hidden.ipynb")]
    for body in [*bodies, {"notebook": "inside.ipynb", "output": "../outside.ipynb"}]:
        assert api.post("/runs", json=body).status_code == 403
    assert api.post("/runs", json={"notebook": str(outside)}).status_code == 400
    (lab.root / "elsewhere").mkdir()
    run = stopped_run(lab, lab.root / "elsewhere")
    assert run not in api.get("/runs").text
    assert {api.get(f"/runs/{run}").status_code, api.post(f"/runs/{run}/resume").status_code} == {403}
    assert not lab.counts()


@pytest.mark.parametrize(
    ("body", "field"),
    [
        (b"", "notebook"),
        (b"{", "body"),
        (b'{"notebook": "absent.ipynb"}', "notebook"),
        (b'{"notebook": "text.ipynb"}', "notebook"),
        (b'{"notebook": "text.ipynb", "restarts": -1}', "restarts"),
        (b'{"notebook": "text.ipynb", "typo": 1}', "typo"),
    ],
)
def test_a_bad_request_names_its_field(shared, body, field):
    lab, api = shared
    (lab.work / "text.ipynb").write_text("no notebook")
    reply = api.post("/runs", content=body)
    assert (reply.status_code, reply.json()["code"], list(reply.json()["fields"])) == (400, "NBD-0001", [field])


def test_an_unknown_run_and_a_strange_position_are_refused(shared):
    _, api = shared
    reply = api.post("/runs/zzz/stop")
    assert (reply.status_code, reply.json()["code"]) == (404, "NBD-0002")
    assert api.get("/events", headers={"Last-Event-ID": "yesterday"}).status_code == 400


def test_a_journal_that_cannot_be_written_is_the_servers_fault(shared):
    lab, api = shared
    save(lab, "pass", lab.work / "fine.ipynb")
    lab.state.mkdir(exist_ok=True)
    (lab.state / "locks").touch()
    reply = api.post("/runs", json={"notebook": "fine.ipynb"})
    (lab.state / "locks").unlink()
    assert (reply.status_code, reply.json()["code"]) == (500, "NBD-0026")


@pytest.mark.slow
def test_schemathesis_finds_no_fault(shared, tmp_path):
    lab, api = shared
    stopped_run(lab, lab.work)
    base = str(api.base_url).rstrip("/")
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = ["--checks", f"{checks},negative_data_rejection", "--max-examples", "25", "--seed", "1"]
    # The event stream never ends.
    options += ["--exclude-path", "/events", "--phases", "coverage,fuzzing", "--url", base]
    argv = [sys.executable, "-m", "schemathesis.cli", "run", f"{base}/openapi.json", *options]
    argv += ["--header", f"Authorization: {api.headers['Authorization']}"]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "Tested: 6" in done.stdout, done.stdout + done.stderr
